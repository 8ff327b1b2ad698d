"""The removal of near-duplicate rows."""

from numbers import Real
from typing import Any

import numpy as np

from gpuclust.data.inputs import as_host_numbers, as_matrix
from gpuclust.data.rows import workspace
from gpuclust.progress import Progress
from gpuclust.scans.cover import greedy_cover
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import neighbours_of

_ROUNDING = 2.0**-49  # so that a pair which lies exactly on the threshold counts


def deduplicate(
    X: Any,
    min_similarity: float,
    *,
    priority: Any = None,
    device: str = "auto",
    max_memory: float | str | None = None,
    verbose: bool | int = False,
) -> np.ndarray:
    """For each row, the index of the row that is kept in its place: its own, if it is kept.

    Rows are taken in order. One is dropped for the first kept row that is at least `min_similarity`
    cosine-similar to it, and kept if there is none. So no two kept rows are that similar, and nothing
    is dropped through a chain of look-alikes. Memory is O(n) however many rows are alike.

    Parameters
    ----------
    X : array of shape (n, d)
    min_similarity : float from -1 to 1
    priority : array of shape (n,), optional
        Rows with a higher number or a later date are taken first. Ties go to the earlier row.
    device, max_memory, verbose
        As for `KMeans`.

    Examples
    --------
    >>> from gpuclust import deduplicate
    >>> deduplicate([[1, 0], [0, 1], [9, 1]], 0.95).tolist()
    [0, 1, 0]
    """
    if isinstance(min_similarity, bool) or not (isinstance(min_similarity, Real) and -1 <= min_similarity <= 1):
        raise ValueError(f"min_similarity must be a cosine similarity, from -1 to 1, not {min_similarity!r}")
    matrix, least = as_matrix(X), float(min_similarity)
    order = _order(priority, len(matrix.values))
    limit = 2 * (1 - least + _ROUNDING)  # the squared distance between rows at length one
    with (
        workspace(device, max_memory, matrix, streams=True) as space,
        Progress(bool(verbose)) as progress,
        neighbours_of(space.load(matrix, unit=True), None, Metric("cosine"), progress) as search,
    ):
        return greedy_cover(search, limit, order)


def _order(priority: Any, n: int) -> np.ndarray:
    if priority is None:
        return np.arange(n)
    values = as_host_numbers(priority, "priority")
    if values.shape != (n,):
        raise ValueError(f"priority has shape {values.shape}, but X has {n} rows")
    if (missing := np.isnan(values)).any():
        raise ValueError(f"priority is NaN at row {missing.argmax()}")
    return n - 1 - np.argsort(values[::-1], kind="stable")[::-1]
