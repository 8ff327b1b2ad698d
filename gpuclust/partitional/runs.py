"""Rows prepared once, for any number of k-means runs."""

import numpy as np

from gpuclust.data.rows import Rows
from gpuclust.partitional.lloyd import Solution, lloyd
from gpuclust.partitional.local_search import improve_start
from gpuclust.partitional.seeding import kmeans_plus_plus, random_rows
from gpuclust.progress import Progress
from gpuclust.scans.lloyd import LloydState
from gpuclust.scans.search import Search
from gpuclust.scans.sums import mean_variance


class Runs:
    """`tol` is that of `KMeans`, and `reach` that of `Search`."""

    def __init__(self, rows: Rows, k: int, weights: np.ndarray, tol: float, reach: float = 0.0) -> None:
        self._k, self._weights = k, weights
        self._tolerance = tol * mean_variance(rows) if tol else 0.0
        self.search = Search(rows, reach)
        self._state = LloydState(self.search, k, weights)

    def run(
        self, start: np.ndarray | str, max_iter: int, random: np.random.RandomState, progress: Progress
    ) -> Solution:
        """From these centres, or from "random" or "k-means++" ones."""
        search, state, k, weights = self.search, self._state, self._k, self._weights
        if isinstance(start, str) and start == "random":
            start = random_rows(search, k, weights, random)
        elif isinstance(start, str):
            progress.stage("seeding", "centres", k)
            start = kmeans_plus_plus(search, k, weights, random, progress)
            progress.stage("local search", "iterations")
            start = improve_start(search, state, start, weights, self._tolerance, progress)
        progress.stage("k-means", "iterations")
        return lloyd(state, start, weights, max_iter, self._tolerance, progress)
