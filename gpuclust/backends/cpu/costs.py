"""What a scan would cost under each coding, from a probe of a few rows. Nothing here affects an answer.

Costs are for one row, in the units of `threads`, and were fitted on text embeddings, images and noise.
"""

from collections.abc import Callable

import numpy as np

from gpuclust.backends.cpu.bounds import slack
from gpuclust.backends.cpu.codes import LEVELS, MOST_LENGTH, Coding
from gpuclust.backends.cpu.heads import WIDTHS
from gpuclust.backends.cpu.multiply import WORD_COSTS
from gpuclust.backends.cpu.rows import read_cost
from gpuclust.backends.cpu.simd import GROUP

_ENCODE = 12  # rounding one coordinate
_STORE = 100  # writing one word to a fresh page
_RECHECK, _RECHECK_OVERHEAD = 6, 1500  # one coordinate of a direct difference, and the rest of it
_ROW_OVERHEAD = 6000  # turning to a row that has any survivor
_MARGIN = 1.7  # contested rows for each needless survivor, as a winner must clear the errors of both ends


def product_cost(coding: Coding, k: int) -> float:
    return (k + -k % GROUP) * coding.words * WORD_COSTS[coding.depth]


def fetch_cost(coding: Coding, d: int, stored: bool) -> float:
    """Bringing a row into a tile."""
    return read_cost(coding.words // 2) if stored else read_cost(d) + _ENCODE * d * (coding.depth > 1)


def storing_cost(coding: Coding, d: int) -> float:
    return 2 * read_cost(d) + (_ENCODE + d * (coding.width < d)) * coding.width + _STORE * coding.words


def recheck_cost(survivors: float, coding: Coding, d: int, nearest: bool) -> float:
    """All the coordinates may settle the `nearest` centre with the row unread, but only by a wider margin."""
    if nearest:
        survivors = _MARGIN * survivors if coding.width == d else survivors + 1
    return survivors * (_RECHECK * d + _RECHECK_OVERHEAD) + min(survivors, 1) * (2 * read_cost(d) + _ROW_OVERHEAD)


def needless_survivors(
    probe: np.ndarray, centres: np.ndarray, axes: np.ndarray, reach: Callable[[np.ndarray], np.ndarray]
) -> dict[Coding, float]:
    """For each coding, the share of the probe rows' pairs that are out of reach, and that its bound lets through.

    `reach` maps the probe rows' squared distances to the squared distance that each row must search.
    """
    d, sides = probe.shape[1], (probe, centres)
    squares = [np.einsum("ij,ij->i", side, side) for side in sides]
    both, products = squares[0][:, None] + squares[1], probe @ centres.T
    gaps = np.maximum(both - 2 * products, 0)
    limits = np.minimum(reach(gaps), 2.0**120).astype(np.float32)[:, None]
    needed, lengths, shares = np.count_nonzero(gaps <= limits), np.sqrt(np.concatenate(squares)), {}

    def count(width: int, bounds: np.ndarray, errors: dict[int, np.ndarray]) -> None:
        """From upper bounds on y.c."""
        shortfall = (both * np.float32(1 - slack(d, width)) - limits) / 2 - bounds
        for depth, error in errors.items():
            shares[Coding(depth, width)] = max(np.count_nonzero(error >= shortfall) - needed, 0) / both.size

    count(d, products, {1: np.zeros(1, np.float32)} | _errors(probe, centres, lengths))
    if axes.size:
        heads, done = [side @ axes for side in sides], 0
        errors, products = _errors(heads[0], heads[1], lengths), np.zeros_like(products)
        for width in WIDTHS[: WIDTHS.index(axes.shape[1]) + 1]:
            p, q = parts = [head[:, done:width] for head in heads]
            squares = [np.maximum(s - np.einsum("ij,ij->i", x, x), 0) for s, x in zip(squares, parts, strict=True)]
            products += p @ q.T
            count(width, products + np.outer(*map(np.sqrt, squares)), errors)
            done = width
    return shares


def _errors(a: np.ndarray, b: np.ndarray, lengths: np.ndarray) -> dict[int, np.ndarray]:
    """The E of `bounds` for each pair at each depth, with rounding errors of their usual size."""
    largest, n, errors = np.concatenate([np.maximum(x.max(axis=1), -x.min(axis=1)) for x in (a, b)]), len(a), {}
    for depth in WORD_COSTS.keys() & LEVELS:
        e = np.maximum(largest / LEVELS[depth], lengths / MOST_LENGTH) * (a.shape[1] / 12) ** 0.5
        errors[depth] = np.column_stack([e[:n], lengths[:n]]) @ np.stack([lengths[n:], e[n:]])
    return errors
