"""Reads stored rows as float64, and measures them exactly."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.jit import greater, helper, kernel, lesser
from gpuclust.backends.cpu.simd import element, laned_distance
from gpuclust.backends.protocol import SHORT_ROW, Block, Kind

UP, DOWN, UNDERFLOW = 1 + 1e-9, 1 - 1e-9, 1e-150  # these make bounds of the root of an exact distance


class RawRows(NamedTuple):
    """A block as read-only bytes, so that one compiled loop serves every kind."""

    raw: np.ndarray
    kind: int
    scale: np.ndarray


def raw_rows(block: Block) -> RawRows:
    raw = block.values.view(np.uint8)
    raw.flags.writeable = False
    return RawRows(raw, int(block.kind), block.scale)


def read_cost(d: int) -> int:
    """Reading one row, in the units of `threads`."""
    return 16 * d + 256


@helper
def _from_float16(bits: int) -> np.float32:
    exponent, rest = bits & 0x7C00, bits & 0x7FFF
    bias = 224 if exponent == 0x7C00 else 112  # the larger one keeps infinity and NaN what they are
    normal = np.uint32((rest << 13) + (bias << 23)).view(np.float32)
    magnitude = normal if exponent else np.float32(np.int32(rest)) * np.float32(2.0**-24)
    return -magnitude if bits & 0x8000 else magnitude


@kernel
def _read_narrow(raw: np.ndarray, kind: int, scale: float, out: np.ndarray) -> None:
    if kind == Kind.FLOAT16:
        for j in range(len(out)):
            out[j] = _from_float16(element(raw, j, np.uint16)) * scale
    elif kind == Kind.BFLOAT16:
        for j in range(len(out)):
            out[j] = np.uint32(element(raw, j, np.uint16) << 16).view(np.float32) * scale
    elif kind == Kind.INT8:
        for j in range(len(out)):
            out[j] = element(raw, j, np.int8) * scale
    else:
        for j in range(len(out)):
            out[j] = raw[j] * scale


@helper
def read_row(rows: RawRows, i: int, out: np.ndarray) -> None:
    raw, scale = rows.raw[i], rows.scale[i]
    if rows.kind == Kind.FLOAT32:
        for j in range(len(out)):
            out[j] = element(raw, j, np.float32) * scale
    elif rows.kind == Kind.FLOAT64:
        for j in range(len(out)):
            out[j] = element(raw, j, np.float64) * scale
    else:
        _read_narrow(raw, rows.kind, scale, out)


@helper
def exact_distance(a: np.ndarray, b: np.ndarray) -> float:
    if len(a) > SHORT_ROW:
        return laned_distance(a, b)
    total = 0.0
    for j in range(len(a)):
        total += (a[j] - b[j]) * (a[j] - b[j])
    return total


@kernel
def take(rows: RawRows, indices: np.ndarray, out: np.ndarray) -> None:
    for t in range(len(indices)):
        read_row(rows, indices[t], out[t])


@kernel
def own_distances(
    rows: RawRows, start: int, stop: int, centres: np.ndarray, labels: np.ndarray, value: np.ndarray, out: np.ndarray
) -> None:
    for i in range(start, stop):
        read_row(rows, i, value)
        out[i] = exact_distance(value, centres[labels[i]])


@kernel
def extent(rows: RawRows, start: int, stop: int, value: np.ndarray, narrow: np.ndarray, columns: np.ndarray) -> float:
    """Raise `columns` to each column's largest magnitude, and return the faintest row's.

    Magnitudes are compared as their bits, which are ordered as the numbers are, with NaN on top.
    `columns` holds float64 bits. `narrow` starts at zero, and gathers those of unscaled float32 rows.
    """
    faintest = np.inf
    for i in range(start, stop):
        if rows.kind == Kind.FLOAT32 and rows.scale[i] == 1:
            raw, top = rows.raw[i], np.int32(0)
            for j in range(len(value)):
                word = np.int32(element(raw, j, np.int32) & 0x7FFFFFFF)
                narrow[j], top = greater(narrow[j], word), greater(top, word)
            largest = np.float64(np.int32(top).view(np.float32))
        else:
            read_row(rows, i, value)
            most = np.int64(0)
            for j in range(len(value)):
                bits = np.float64(abs(value[j])).view(np.int64)
                columns[j], most = greater(columns[j], bits), greater(most, bits)
            largest = np.int64(most).view(np.float64)
        faintest = lesser(largest, faintest) if largest > 0 else faintest
    for j in range(len(value)):
        columns[j] = greater(columns[j], np.float64(np.int32(narrow[j]).view(np.float32)).view(np.int64))
    return faintest
