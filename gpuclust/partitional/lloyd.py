"""Lloyd's algorithm: assign each row to its nearest centre, move each centre to its mean, and repeat."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.progress import Progress
from gpuclust.scans.lloyd import LloydState


class Solution(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray
    distances: np.ndarray  # squared, from each row to its centre
    error: float  # their weighted sum
    iterations: int


def lloyd(
    state: LloydState,
    start: np.ndarray,
    weights: np.ndarray,
    max_iter: int,
    tolerance: float,
    progress: Progress,
    iterations: int = 0,
    reached: Callable[[int], None] | None = None,
) -> Solution:
    """Iterate until the centres' total squared shift is within `tolerance`. The labels match the last centres.

    It goes on from this many `iterations`, and tells `reached` of each that is not the last.
    """
    state.place(start)
    while iterations < max_iter:
        iterations += 1
        empty, shift = state.propose(tolerance)
        if empty:
            _, shift = state.propose(tolerance, _refill(state, weights, len(start)))
        if shift:
            state.advance()
        progress.advance()
        if shift <= 1:
            break
        if reached:
            reached(iterations)
    distances = state.distances()
    return Solution(state.centres(), state.labels(), distances, float((distances * weights).sum()), iterations)


def _refill(state: LloydState, weights: np.ndarray, k: int) -> np.ndarray:
    """Labels that give each empty cluster one of the rows farthest from their centres."""
    labels, distances = state.labels(), state.distances() * (weights > 0)
    empty = np.flatnonzero(np.bincount(labels, weights, k) == 0)
    farthest = _largest(distances, len(empty))
    # A row on its centre, up to the rounding of the mean, would only make a twin of that centre.
    farthest = farthest[distances[farthest] > 2.0**-100 * (state.rows.take(farthest) ** 2).sum(axis=1)]
    labels[farthest] = empty[: len(farthest)]
    return labels


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` largest values, in descending order, with ties to the lowest."""
    contenders = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return contenders[np.argsort(-values[contenders], kind="stable")[:count]]
