"""Sums, maxima and minima of the distances between groups of rows, tile by tile."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from gpuclust.backends.cpu.condensed import row_offsets
from gpuclust.backends.cpu.jit import kernel
from gpuclust.backends.cpu.listed_joins import DenseJoin, DistanceTile
from gpuclust.backends.cpu.reductions import folded, reduce_tile
from gpuclust.backends.protocol import Fold, Reduction
from gpuclust.scans.distances import FORMULAS
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import Neighbours

_CPU_SIDE, _GPU_SIDE, _LEAST_SIDE = 768, 4096, 16
_TILE_BYTES = 32  # for each pair, with the copies that are made on the way
_UFUNCS = {Fold.SUM: np.add, Fold.MAX: np.maximum, Fold.MIN: np.minimum}


class Groups(NamedTuple):
    """Group g is rows[starts[g] : starts[g + 1]], and is not empty."""

    rows: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray) -> Self:
        """From labels that run from 0 with no gaps. Rows labelled -1 are left out."""
        ends = np.cumsum(np.bincount(labels + 1))
        return cls(np.argsort(labels, kind="stable")[ends[0] :], ends - ends[0])

    @classmethod
    def singles(cls, rows: np.ndarray) -> Self:
        return cls(rows, np.arange(len(rows) + 1))

    @property
    def k(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def pick(self, chosen: np.ndarray) -> "Groups":
        sizes = self.starts[chosen + 1] - self.starts[chosen]
        starts = np.append(0, np.cumsum(sizes))
        return Groups(self.rows[np.repeat(self.starts[chosen] - starts[:-1], sizes) + np.arange(starts[-1])], starts)


class Piece(NamedTuple):
    """One side of a tile: some consecutive rows of a `Groups`, in runs of one group each."""

    places: slice  # among all the rows
    groups: slice
    rows: np.ndarray
    starts: np.ndarray

    @property
    def each(self) -> np.ndarray:
        """The starts of runs of one row."""
        return np.arange(len(self.rows) + 1)


def tiles(
    search: Neighbours,
    a: Groups,
    b: Groups,
    wanted: Callable[[Piece, Piece], list[Reduction]],
    stage: str,
    narrow: bool = False,
    cpu_side: int = _CPU_SIDE,
) -> Iterator[tuple[Piece, Piece, list[np.ndarray]]]:
    """The reductions that each tile is asked for, in row-major order. If `b is a`, only from the diagonal on.

    Distances are good to about 1e-12. With `narrow`, those of rows stored in 32 bits or fewer are good to 1e-5.
    """
    rows, metric, workers = search.rows, search.metric, search.workers
    on_gpu = rows is not None and rows.backend.name != "cpu"
    threads = 1 if on_gpu or metric.function else workers.count
    width = 0 if rows is None else rows.d
    side = min(_GPU_SIDE if on_gpu else cpu_side, 2**22 // (width + 1))
    if len(a.rows) * len(b.rows) < (side * threads) ** 2:  # small enough that the threads would run short of tiles
        side = min(side, max(math.isqrt(len(a.rows) * len(b.rows)) // threads, 256))
    if len(a.rows) * len(b.rows) > 1 << 16 or search.budget.left is not None:
        side = min(side, math.isqrt(width**2 + search.budget.spare() // threads // _TILE_BYTES) - width)
    precision = np.dtype(np.float32 if narrow and search.narrows else np.float64)

    def reduce(p: Piece, q: Piece, reductions: list[Reduction]) -> list[np.ndarray]:
        if rows is None or metric.function:
            assert search.measure is not None
            tile = require_addable(search.measure(p.rows, q.rows).distances)
            return [reduce_tile(tile, reduction) for reduction in reductions]
        x, y = rows.block.gather(p.rows), rows.block.gather(q.rows)
        return rows.backend.reduce_distances(x, y, FORMULAS[metric.name], metric.p, precision, reductions)

    down = _pieces(a, max(side, _LEAST_SIDE))
    across, done = down if b is a else _pieces(b, max(side, _LEAST_SIDE)), search.progress.shares(stage)
    jobs = ((p, q, asked) for i, p in enumerate(down) for q in across[i * (b is a) :] if (asked := wanted(p, q)))
    for (p, q, _), results in workers.in_order(lambda job: reduce(*job), jobs, threads):
        share = p.places.start / len(a.rows)
        done(share * (2 - share) if b is a else share)
        yield p, q, results


def require_addable(distances: np.ndarray, to_square: bool = False) -> np.ndarray:
    """Valid rows keep the Euclidean family's small enough, but a user's own may stand for infinity."""
    if not (largest := distances.max(initial=0)) <= (most := 1e145 if to_square else 1e290):
        raise ValueError(f"a distance of {largest:.3g} is too large to add up: keep them under {most:g}")
    return distances


def _pieces(groups: Groups, side: int) -> list[Piece]:
    pieces, total = [], len(groups.rows)
    count = -(-total // side)
    for first, last in ((total * t // count, total * (t + 1) // count) for t in range(count)):
        low, high = np.searchsorted(groups.starts, first, "right") - 1, np.searchsorted(groups.starts, last)
        starts = groups.starts[low : high + 1].clip(first, last) - first
        pieces.append(Piece(slice(first, last), slice(low, high), groups.rows[first:last], starts))
    return pieces


def _by_group(*folds: Fold) -> Callable[[Piece, Piece], list[Reduction]]:
    return lambda p, q: [Reduction(fold, p.starts, q.starts) for fold in folds]


def between(search: Neighbours, a: Groups, b: Groups, *folds: Fold) -> list[np.ndarray]:
    """For each fold, a matrix with a row for each group of a and a column for each of b, which may be a."""
    totals = [np.full((a.k, b.k), np.inf if fold == Fold.MIN else 0.0) for fold in folds]
    for p, q, parts in tiles(search, a, b, _by_group(*folds), "distances"):
        for fold, total, part in zip(folds, totals, parts, strict=True):
            _UFUNCS[fold](total[p.groups, q.groups], part, out=total[p.groups, q.groups])
            if b is a and p is not q:
                _UFUNCS[fold](total[q.groups, p.groups], part.T, out=total[q.groups, p.groups])
    return totals


def within(search: Neighbours, groups: Groups) -> tuple[np.ndarray, np.ndarray]:
    """Each group's diameter, and the mean distance between two of its rows. Both are zero for one row."""
    sizes, both = groups.sizes, _by_group(Fold.MAX, Fold.SUM)
    diameters, sums = np.zeros((2, groups.k))

    def wanted(p: Piece, q: Piece) -> list[Reduction]:
        return both(p, q) if q.groups.start < p.groups.stop else []

    # Most of a tile that is much larger than the groups would lie between them.
    side = int(np.clip(np.average(sizes, weights=sizes) / 2, _CPU_SIDE // 4, _CPU_SIDE))
    for p, q, (most, total) in tiles(search, groups, groups, wanted, "distances", cpu_side=side):
        shared = slice(q.groups.start, p.groups.stop)
        most, total = (part.diagonal() if p is q else part[-1, 0] for part in (most, total))
        diameters[shared] = np.maximum(diameters[shared], most)
        sums[shared] += total * (1 if p is q else 2)
    return diameters, sums / np.maximum(sizes * (sizes - 1.0), 1)


def condensed(search: Neighbours, groups: Groups, fold: Fold) -> np.ndarray:
    """The greatest distance between each two groups, or for `Fold.SUM` the mean, in the order of SciPy's `pdist`."""
    values, offsets = np.zeros(groups.k * (groups.k - 1) // 2), row_offsets(groups.k)
    shares = 1 / groups.sizes if fold == Fold.SUM else np.ones(groups.k)
    for p, q, (part,) in tiles(search, groups, groups, _by_group(fold), "distances"):
        _fold_into(values, offsets, int(fold), part, p.groups.start, q.groups.start, shares)
    return values


@kernel
def _fold_into(
    values: np.ndarray, offsets: np.ndarray, fold: int, part: np.ndarray, top: int, left: int, shares: np.ndarray
) -> None:
    for r in range(len(part)):
        first = max(left, top + r + 1)
        source, weights, own = part[r][first - left :], shares[first:], shares[top + r]
        target = values[offsets[top + r] + first :]
        for c in range(len(source)):
            target[c] = folded(fold, target[c], source[c] * (own * weights[c]))


def group_neighbours(search: Neighbours, groups: Groups, fold: Fold) -> Neighbours:
    """Scans among the groups, by the distances that `condensed` gives. Memory is O(groups)."""

    def measure(rows: np.ndarray, columns: np.ndarray) -> DistanceTile:
        a = groups.pick(rows)
        b = a if columns is rows else groups.pick(columns)
        (totals,) = between(quiet, a, b, fold)
        return DistanceTile(totals / np.outer(a.sizes, b.sizes) if fold == Fold.SUM else totals)

    quiet, shape, metric = search.quietly(), (groups.k, groups.k), Metric("precomputed")
    return Neighbours(
        DenseJoin(measure), shape, True, metric, search.budget, search.progress, None, measure, search.workers
    )
