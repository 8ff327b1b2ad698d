"""Rows prepared once, for any number of k-means runs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gpuclust.data.rows import Rows
from gpuclust.fitting.checkpoint import Checkpoint
from gpuclust.partitional.lloyd import Solution, lloyd
from gpuclust.partitional.local_search import improve_start
from gpuclust.partitional.seeding import kmeans_plus_plus, random_rows
from gpuclust.progress import Progress
from gpuclust.scans.lloyd import LloydState
from gpuclust.scans.search import Search
from gpuclust.scans.sums import mean_variance

# For runs side by side: fewer numbers are all Python, and more rows, over all the threads, take too much state.
_LEAST_NUMBERS, _MOST_ROWS = 1 << 17, 1 << 23


class Runs:
    """`tol` is that of `KMeans`, and `reach` that of `Search`."""

    def __init__(self, rows: Rows, k: int, weights: np.ndarray, tol: float, reach: float = 0.0) -> None:
        self._k, self._weights = k, weights
        self._tolerance = tol * mean_variance(rows) if tol else 0.0
        self.search = Search(rows, reach)
        self._left = rows.budget.left

    def each(self, init: str, max_iter: int, seeds: np.ndarray) -> Iterator[Solution]:
        """A run for each seed. On the CPU they go side by side, which also overlaps the parts that take one thread."""
        rows = self.search.rows
        workers = getattr(rows.backend, "workers", None)

        def run(seed: int) -> Solution:
            return self.run(init, max_iter, np.random.RandomState(seed), Progress(False))

        worthwhile = rows.n * rows.d >= _LEAST_NUMBERS and rows.budget.left is None
        if workers is None or not worthwhile or len(seeds) < workers.count or rows.n * workers.count > _MOST_ROWS:
            return map(run, seeds)
        return (solution for _, solution in workers.in_order(run, seeds, workers.count))

    def run(
        self,
        start: np.ndarray | str,
        max_iter: int,
        random: np.random.RandomState,
        progress: Progress,
        checkpoint: Checkpoint | None = None,
        name: str = "k-means",
    ) -> Solution:
        """From these centres, or from "random" or "k-means++" ones; or from the checkpoint's entry of this name."""
        search, k, weights, tolerance = self.search, self._k, self._weights, self._tolerance
        search.rows.budget.left = self._left  # the last run's state has gone
        state, log = LloydState(search, k, weights), checkpoint or Checkpoint()

        def note(stage: str, centres: Callable[[], np.ndarray], count: int | None, surely: bool = False) -> None:
            def entry() -> dict[str, Any]:
                return {
                    "stage": stage,
                    "centres": centres().copy(),
                    "count": count,
                    "random": random.get_state(legacy=False),
                }

            log.put(name, entry, surely)

        stage, count = "lloyd", 0
        if saved := log.get(name):
            stage, centres, count = saved["stage"], saved["centres"], saved["count"]
            random.set_state(saved["random"])
        elif not isinstance(start, str):
            centres = start
        elif start == "random":
            centres = random_rows(search, k, weights, random)
        else:
            progress.stage("seeding", "centres", k)
            stage, centres = "seeded", kmeans_plus_plus(search, k, weights, random, progress)
            note(stage, lambda: centres, count, surely=True)
        if stage in ("seeded", "search"):
            progress.stage("local search", "iterations")
            rounds, count = None if stage == "seeded" else count, 0
            centres = improve_start(
                search,
                state,
                centres,
                weights,
                tolerance,
                progress,
                rounds,
                lambda at, done: note("search", lambda: at, done),
            )
        progress.stage("k-means", "iterations")
        last = count if stage == "done" else max_iter
        solution = lloyd(
            state, centres, weights, last, tolerance, progress, count, partial(note, "lloyd", state.centres)
        )
        note("done", lambda: solution.centres, solution.iterations, surely=True)
        return solution
