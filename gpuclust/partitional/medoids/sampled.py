"""CLARA (Kaufman and Rousseeuw, 1990): FasterPAM on samples, each judged by its loss on all the rows."""

import numpy as np

from gpuclust.partitional.medoids.fasterpam import fasterpam
from gpuclust.partitional.seeding import draw
from gpuclust.scans.neighbours import Neighbours
from gpuclust.scans.swaps import nearest_members


def sampled(
    search: Neighbours,
    k: int,
    start: np.ndarray | None,
    max_iter: int,
    random: np.random.RandomState,
    sample_size: int,
    n_samples: int,
) -> tuple[np.ndarray, int]:
    """The best medoids, and the passes that found them. Each sample holds the best so far, and starts from them."""
    if sample_size >= search.n:
        with search.part(np.arange(search.n)) as whole:
            return fasterpam(whole, k, start, max_iter, random)
    best, passes = start, 0
    gaps = np.full(search.n, np.inf) if start is None else _gaps(search, start)
    search.progress.stage("k-medoids", "samples", n_samples)
    for _ in range(n_samples):
        # A rare group far from every medoid matters to the loss, though a plain sample would miss it.
        given = np.empty(0, int) if best is None else np.union1d(best, _far_rows(gaps, k, random))
        others = np.setdiff1d(random.choice(search.n, sample_size, replace=False), given)
        sample = np.union1d(given, random.permutation(others)[: max(sample_size - len(given), 0)])
        with search.part(sample) as part:
            first = None if best is None else np.searchsorted(sample, best)
            found, count = fasterpam(part.quietly(), k, first, max_iter, random)
        if (trial := _gaps(search, sample[found])).sum() < gaps.sum():
            best, passes, gaps = sample[found], count, trial
        search.progress.advance()
    assert best is not None
    return best, passes


def _gaps(search: Neighbours, medoids: np.ndarray) -> np.ndarray:
    return nearest_members(search, np.sort(medoids), 1)[1][:, 0]


def _far_rows(gaps: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
    return draw(gaps, count, random) if gaps.any() else np.empty(0, int)
