"""Rows prepared once, for any number of k-means runs."""

from collections.abc import Iterator

import numpy as np

from gpuclust.data.rows import Rows
from gpuclust.partitional.lloyd import Solution, lloyd
from gpuclust.partitional.local_search import improve_start
from gpuclust.partitional.seeding import kmeans_plus_plus, random_rows
from gpuclust.progress import Progress
from gpuclust.scans.lloyd import LloydState
from gpuclust.scans.search import Search
from gpuclust.scans.sums import mean_variance

_SIDE_BY_SIDE = (1 << 16, 1 << 25)  # numbers in the rows: fewer are all Python, and more keep every thread busy


class Runs:
    """`tol` is that of `KMeans`, and `reach` that of `Search`."""

    def __init__(self, rows: Rows, k: int, weights: np.ndarray, tol: float, reach: float = 0.0) -> None:
        self._k, self._weights = k, weights
        self._tolerance = tol * mean_variance(rows) if tol else 0.0
        self.search = Search(rows, reach)

    def each(self, init: str, max_iter: int, seeds: np.ndarray) -> Iterator[Solution]:
        """A run for each seed. On the CPU they go side by side, which also overlaps the parts that take one thread."""
        rows = self.search.rows
        workers = getattr(rows.backend, "workers", None)

        def run(seed: int) -> Solution:
            return self.run(init, max_iter, np.random.RandomState(seed), Progress(False))

        if (
            workers is None
            or rows.budget.left is not None
            or not _SIDE_BY_SIDE[0] <= rows.n * rows.d <= _SIDE_BY_SIDE[1]
        ):
            return map(run, seeds)
        return (
            solution
            for _, solution in workers.in_order(run, seeds, workers.count if len(seeds) >= workers.count else 1)
        )

    def run(
        self, start: np.ndarray | str, max_iter: int, random: np.random.RandomState, progress: Progress
    ) -> Solution:
        """From these centres, or from "random" or "k-means++" ones."""
        search, k, weights = self.search, self._k, self._weights
        state = LloydState(search, k, weights)
        if isinstance(start, str) and start == "random":
            start = random_rows(search, k, weights, random)
        elif isinstance(start, str):
            progress.stage("seeding", "centres", k)
            start = kmeans_plus_plus(search, k, weights, random, progress)
            progress.stage("local search", "iterations")
            start = improve_start(search, state, start, weights, self._tolerance, progress)
        progress.stage("k-means", "iterations")
        return lloyd(state, start, weights, max_iter, self._tolerance, progress)
