"""Memberships and the step of fuzzy c-means (see `backends/fuzzy.py`). A tile has a line for each centre."""

import math
from collections.abc import Callable

import numpy as np

from gpuclust.backends.cpu import bounds
from gpuclust.backends.cpu.distances import as_block, distance_tile
from gpuclust.backends.cpu.jit import greater, kernel, lesser
from gpuclust.backends.cpu.rows import RawRows, raw_rows, take
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.fuzzy import Pull, doubt, total_pull
from gpuclust.backends.protocol import Block, Formula, Frame

_TILE_FLOATS, _TILE_ROWS = 1 << 16, (128, 4096)
_SHARES = 64  # of the rows. The number is fixed, so that the order of the additions does not depend on the threads.
_NEGLIGIBLE = {"float32": 1e-18, "float64": 1e-290}  # smaller powers count as zero: subnormal numbers are very slow


def _tile_rows(k: int, d: int) -> int:
    return min(max(min(_TILE_FLOATS // k, 4 * _TILE_FLOATS // d), _TILE_ROWS[0]), _TILE_ROWS[1])


def _squared_distances(block: Block, some: slice, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tile, and the rows' values."""
    values = np.empty((some.stop - some.start, centres.shape[1]))
    take(raw_rows(block), np.arange(some.start, some.stop), values)
    return distance_tile(as_block(centres), as_block(values), Formula.SQEUCLIDEAN), values


def _powers(tile: np.ndarray, m: float) -> tuple[np.ndarray, np.ndarray]:
    """Turns squared distances into r. Returns r^p, and s1."""
    least, real = np.empty_like(tile[0]), tile.dtype.type
    _ratios(tile, least)
    if m == 2:
        return tile.copy(), least
    with np.errstate(divide="ignore"):
        powers = np.log(tile)  # NumPy's is vectorised, and numba's is not
    _stretch(powers.reshape(-1), real(1 / (m - 1)), real(math.log(_NEGLIGIBLE[tile.dtype.name]) - 1))
    return np.exp(powers, out=powers), least


def _pull(tile: np.ndarray, values: np.ndarray, weights: np.ndarray, m: float) -> Pull:
    powers, least = _powers(tile, m)
    totals = powers.sum(axis=0)
    factors = weights * totals.astype(np.float64) ** -m
    _weigh(tile, powers, factors.astype(tile.dtype), tile.dtype.type(_NEGLIGIBLE[tile.dtype.name]))
    return Pull(tile @ values, tile.sum(axis=1), float((factors * totals) @ least))


def _add_up(part: Callable[[slice], Pull], n: int, centres: np.ndarray, workers: Workers) -> Pull:
    step = _tile_rows(*centres.shape)
    span = step * -(-n // (step * _SHARES))

    def share(first: int) -> Pull:
        return total_pull(part(slice(at, min(at + step, n))) for at in range(first, min(first + span, n), step))

    if n <= step:
        return share(0)
    return total_pull(pull for _, pull in workers.in_order(share, range(0, n, span), workers.count))


def fuzzy_pull(block: Block, weights: np.ndarray, centres: np.ndarray, m: float, workers: Workers) -> Pull:
    return _add_up(
        lambda some: _pull(*_squared_distances(block, some, centres), weights[some], m), len(weights), centres, workers
    )


def memberships(block: Block, centres: np.ndarray, m: float, out: np.ndarray, workers: Workers) -> None:
    n, step = len(out), _tile_rows(*centres.shape)

    def task(first: int, last: int) -> None:
        for start in range(first * step, last * step, step):
            powers = _powers(_squared_distances(block, some := slice(start, min(start + step, n)), centres)[0], m)[0]
            powers[powers < _NEGLIGIBLE["float64"]] = 0
            np.divide(powers.T, powers.sum(axis=0)[:, None], out=out[some])

    workers.over_ranges(task, -(-n // step), step * (2 * centres.size + 256 * len(centres)))


class CpuRoughSteps:
    def __init__(self, block: Block, weights: np.ndarray, frame: Frame, workers: Workers) -> None:
        self._rows, self._weights, self._workers = raw_rows(block), weights, workers
        self._lens = bounds.lens_for(frame, block.kind)

    def pull(self, centres: np.ndarray, m: float) -> tuple[Pull, np.ndarray]:
        (k, d), lens, (share, floor) = centres.shape, self._lens, doubt(m, self._lens.fog)
        framed, lengths = np.empty((k, d), np.float32), np.empty(k, np.float32)
        bounds.frame_points(centres, lens, framed, lengths)
        framed *= -2
        unsure = np.empty(len(self._weights), bool)

        def part(some: slice) -> Pull:
            count = some.stop - some.start
            values, (squares, least) = np.empty((count, d), np.float32), np.empty((2, count), np.float32)
            _frame_rows(self._rows, some.start, lens, np.empty(d), values, squares)
            tile = framed @ values.T
            _add_lengths(tile, lengths, squares, least)
            unsure[some] = least <= share * (squares + least).astype(np.float64) + floor
            return _pull(tile, values, self._weights[some] * ~unsure[some], m)

        return _add_up(part, len(unsure), centres, self._workers), np.flatnonzero(unsure)


@kernel
def _frame_rows(
    rows: RawRows, start: int, lens: bounds.Lens, value: np.ndarray, out: np.ndarray, squares: np.ndarray
) -> None:
    for t in range(len(out)):
        bounds.frame_row(rows, start + t, lens, value, out[t])
        squares[t] = bounds.squared_length(out[t])


@kernel
def _add_lengths(tile: np.ndarray, lengths: np.ndarray, squares: np.ndarray, least: np.ndarray) -> None:
    least[:] = np.inf
    for c in range(len(tile)):
        line = tile[c]
        for t in range(len(line)):
            line[t] = greater(line[t] + lengths[c] + squares[t], np.float32(0))
            least[t] = lesser(least[t], line[t])


@kernel
def _ratios(tile: np.ndarray, least: np.ndarray) -> None:
    least[:] = np.inf
    for c in range(len(tile)):
        line = tile[c]
        for t in range(len(line)):
            least[t] = lesser(least[t], line[t])
    for c in range(len(tile)):
        line = tile[c]
        for t in range(len(line)):
            line[t] = lesser(least[t] / line[t], np.float32(1))  # 0 / 0 gives 1


@kernel
def _stretch(logarithms: np.ndarray, power: float, lowest: float) -> None:
    for e in range(len(logarithms)):
        logarithms[e] = greater(logarithms[e] * power, lowest)


@kernel
def _weigh(ratios: np.ndarray, powers: np.ndarray, factors: np.ndarray, negligible: float) -> None:
    for c in range(len(ratios)):
        line, own = ratios[c], powers[c]
        for t in range(len(line)):
            weight = line[t] * own[t] * factors[t]
            line[t] = weight if weight > negligible else np.float32(0)
