"""`protocol.Backend` on the CPU."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gpuclust.backends.cpu import direct, rows
from gpuclust.backends.cpu.distances import distance_tile, distances, exact_tile
from gpuclust.backends.cpu.floors import ListedFloors, Scores, product_scores
from gpuclust.backends.cpu.fuzzy import CpuRoughSteps, fuzzy_pull, memberships
from gpuclust.backends.cpu.gains import gains
from gpuclust.backends.cpu.listed_joins import DenseJoin, DistanceTile
from gpuclust.backends.cpu.nearest import ScreenedTracker
from gpuclust.backends.cpu.reductions import reduce_tile
from gpuclust.backends.cpu.rows import raw_rows, read_cost
from gpuclust.backends.cpu.scanner import Scanner
from gpuclust.backends.cpu.screened_join import ScreenedJoin
from gpuclust.backends.cpu.sums import centroids, move_rows
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.cpu.weighted import weighted_sums
from gpuclust.backends.fuzzy import Pull
from gpuclust.backends.host import free_host_memory
from gpuclust.backends.protocol import (
    SHORT_ROW,
    Block,
    Extent,
    FixedPoint,
    Formula,
    Frame,
    Reduction,
    Tracker,
    Weighting,
)
from gpuclust.backends.queries import Join

_FEW_ROWS = 6  # so few measure every column sooner than a screen takes them in


class CpuScreen:
    """Sends each search down the cheaper of two exact paths."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    def tracker(self, k: int) -> Tracker:
        scanner = self._scanner
        return (
            direct.DirectTracker(scanner.source.rows, scanner.workers)
            if direct.suits(k, scanner.d)
            else ScreenedTracker(scanner, k)
        )

    def nearest(self, centres: np.ndarray, exclude: np.ndarray | None = None) -> np.ndarray:
        if exclude is None and direct.suits(*centres.shape):
            return self.tracker(len(centres)).assign(centres)
        return ScreenedTracker(self._scanner, len(centres), exclude, scans_ahead=1).assign(centres)

    def gains(self, candidates: np.ndarray, closest: np.ndarray, worth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if direct.suits(*candidates.shape):
            return direct.gains(self._scanner.source.rows, candidates, closest, worth, self._scanner.workers)
        return gains(self._scanner, candidates, closest, worth)


class CpuBackend:
    name = "cpu"

    def __init__(self) -> None:
        self.workers = Workers()

    def activate(self) -> AbstractContextManager[Any]:
        return self.workers.running()

    def describe(self) -> str:
        return f"{self.workers.count} thread(s)"

    def free_memory(self) -> int:
        return free_host_memory()

    def to_device(self, array: Any) -> np.ndarray:
        return np.ascontiguousarray(array)

    def prefetch(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        return lambda: array

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def full(self, shape: int | tuple[int, ...], value: float, dtype: type) -> np.ndarray:
        return np.full(shape, value, dtype)

    def extent(self, block: Block) -> Extent:
        (n, d), raw = block.values.shape, raw_rows(block)

        def task(start: int, stop: int) -> tuple[np.ndarray, float]:
            bits = np.zeros(d, np.int64)
            return bits, rows.extent(raw, start, stop, np.empty(d), np.zeros(d, np.int32), bits)

        bits, faintest = zip(*self.workers.over_ranges(task, n, read_cost(d)), strict=True)
        return Extent(np.fmin(np.max(bits, axis=0).view(np.float64), np.inf), min(faintest))

    def take(self, block: Block, indices: np.ndarray) -> np.ndarray:
        out = np.empty((len(indices), block.values.shape[1]))
        rows.take(raw_rows(block), indices, out)
        return out

    def own_distances(self, block: Block, centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
        (n, d), raw = block.values.shape, raw_rows(block)
        out = np.empty(n)
        self.workers.over_ranges(
            lambda start, stop: rows.own_distances(raw, start, stop, centres, labels, np.empty(d), out), n, read_cost(d)
        )
        return out

    def distances(self, x: Block, y: Block, formula: Formula, p: float, out: np.ndarray) -> None:
        distances(x, y, formula, p, out, self.workers)

    def reduce_distances(
        self, x: Block, y: Block, formula: Formula, p: float, precision: np.dtype, reductions: list[Reduction]
    ) -> list[np.ndarray]:
        tile = distance_tile(x, y, formula, p, precision)
        return [reduce_tile(tile, reduction) for reduction in reductions]

    def screen_bytes(self, block: Block) -> int:
        return 24 * len(block.values)

    def screen(self, block: Block, frame: Frame, spare_bytes: Callable[[], int]) -> CpuScreen:
        return CpuScreen(Scanner(block, frame, spare_bytes, self.workers))

    def join_bytes(self, x: Block, y: Block) -> int:
        return self.screen_bytes(x)

    def join(self, x: Block, y: Block, frame: Frame, spare_bytes: Callable[[], int]) -> Join:
        if len(x.values) <= _FEW_ROWS:
            exact = functools.partial(exact_tile, x, y, Formula.SQEUCLIDEAN, 2.0, self.workers)
            return DenseJoin(lambda rows, columns: DistanceTile(exact(rows, columns)), side=1 << 16)
        return ScreenedJoin(Scanner(x, frame, spare_bytes, self.workers), y)

    def floors(self, block: Block, frame: Frame, formula: Formula, p: float, precision: np.dtype) -> ListedFloors:
        def tile(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return distance_tile(block.gather(a), block.gather(b), formula, p)

        if formula <= Formula.HALF_SQEUCLIDEAN and block.values.shape[1] > SHORT_ROW:
            scores = product_scores(Scanner(block, frame, lambda: 0, self.workers), formula)
        else:
            scores = Scores(tile, cost=0.2)
        return ListedFloors(scores, len(block.values), self.workers, self.workers.count)

    def weighted_sums(
        self, block: Block, points: np.ndarray, weighting: Weighting, limit: float
    ) -> tuple[np.ndarray, np.ndarray]:
        return weighted_sums(block, points, weighting, limit, self.workers)

    def memberships(self, block: Block, centres: np.ndarray, m: float, out: np.ndarray) -> None:
        memberships(block, centres, m, out, self.workers)

    def fuzzy_pull(self, block: Block, weights: np.ndarray, centres: np.ndarray, m: float) -> Pull:
        return fuzzy_pull(block, weights, centres, m, self.workers)

    def rough_steps(
        self, block: Block, weights: np.ndarray, frame: Frame, spare_bytes: Callable[[], int]
    ) -> CpuRoughSteps:
        return CpuRoughSteps(block, weights, frame, self.workers)

    def move_rows(
        self, block: Block, weights: np.ndarray, fixed: FixedPoint, old: np.ndarray, new: np.ndarray, sums: np.ndarray
    ) -> None:
        move_rows(raw_rows(block), weights, fixed, old, new, sums, self.workers)

    def centroids(
        self, sums: np.ndarray, fixed: FixedPoint, previous: np.ndarray, unit: bool, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        out = np.empty_like(previous)

        def task(start: int, stop: int) -> np.ndarray:
            some, status = slice(start, stop), np.zeros(2, np.int64)
            centroids(sums[some], fixed, previous[some], unit, tolerance, np.empty(sums.shape[2]), out[some], status)
            return status

        return out, functools.reduce(np.add, self.workers.over_ranges(task, len(out), 8 * read_cost(out.shape[1])))
