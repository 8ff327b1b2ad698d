"""Vectors as the words and terms that `multiply` takes. `bounds` says what the terms pay for."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.bounds import squared_length
from gpuclust.backends.cpu.jit import greater, helper, inner, kernel, unordered_helper
from gpuclust.backends.cpu.multiply import ERROR, LENGTH, REST, SQUARE, STEP
from gpuclust.backends.cpu.simd import element, set_element

_INT8, _INT16 = 127, 32767
LEVELS = {2: _INT16, 4: _INT8}  # the largest code at each depth
MOST_LENGTH = 40_000  # of a vector of codes, so that a product fits int32
_LEAST_STEP = 2.0**-60  # two of them multiply to a normal number


class Coding(NamedTuple):
    depth: int  # see `multiply`
    width: int  # the coordinates that are kept: all as they are, or fewer along the principal axes

    @property
    def words(self) -> int:
        return -(-self.width // self.depth)


class Codes(NamedTuple):
    words: np.ndarray  # int32
    terms: np.ndarray  # float32: STEP, LENGTH, ERROR and REST


def empty_codes(n: int, words: int) -> Codes:
    return Codes(np.empty((n, words), np.int32), np.empty((n, SQUARE), np.float32))


@unordered_helper
def _round(coordinates: np.ndarray, step: np.float32, depth: int, words: np.ndarray) -> np.float32:
    """Returns the squared length of the rounding error."""
    inverse, total = np.float32(1) / step, np.float32(0)
    for j in range(len(coordinates) if depth == 4 else 0):
        code = np.rint(coordinates[j] * inverse)
        set_element(words, j, np.int8(np.int32(code)))
        total += (coordinates[j] - code * step) ** 2
    for j in range(len(coordinates) if depth == 2 else 0):
        code = np.rint(coordinates[j] * inverse)
        set_element(words, j, np.int16(np.int32(code)))
        total += (coordinates[j] - code * step) ** 2
    return total


@helper
def _largest(coordinates: np.ndarray) -> np.float32:
    """Magnitudes are ordered as their bits are, and integers vectorise."""
    top = np.int32(0)
    for j in range(len(coordinates)):
        top = greater(top, np.int32(element(coordinates, j, np.int32) & 0x7FFFFFFF))
    return np.int32(top).view(np.float32)


@inner
def encode(
    coordinates: np.ndarray, square: float, whole: bool, depth: int, slack: float, words: np.ndarray, terms: np.ndarray
) -> None:
    """A vector of squared length `square`, from all its coordinates or its leading ones. Floats are always `whole`."""
    terms[STEP], terms[LENGTH], terms[ERROR], terms[REST] = 1.0, 0.0, 0.0, 0.0
    if depth == 1:
        for j in range(len(coordinates)):
            set_element(words, j, coordinates[j])
        return
    widened = square * (1 + slack)
    length, levels = np.sqrt(widened), _INT8 if depth == 4 else _INT16
    step = np.float32(greater(greater(_largest(coordinates) / levels, length / MOST_LENGTH), _LEAST_STEP))
    words[-1] = 0
    terms[STEP], terms[LENGTH], terms[ERROR] = step, length, np.sqrt(_round(coordinates, step, depth, words))
    if not whole:
        terms[REST] = np.sqrt(greater(widened - squared_length(coordinates), 0.0))


@kernel
def encode_heads(heads: np.ndarray, squares: np.ndarray, depth: int, slack: float, first: int, codes: Codes) -> None:
    for t in range(len(heads)):
        encode(heads[t], squares[t], False, depth, slack, codes.words[first + t], codes.terms[first + t])
