"""The public distance-matrix function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust.data.inputs import Matrix, as_matrix
from gpuclust.data.precomputed import DenseDistances
from gpuclust.data.rows import workspace
from gpuclust.scans.distances import (
    callable_distance_matrix,
    canonical_metric,
    device_for_function,
    distance_matrix,
    rows_for_metric,
)


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: str | Callable[[np.ndarray, np.ndarray], float] = "euclidean",
    *,
    p: float = 2.0,
    device: str = "auto",
) -> np.ndarray:
    """The distance from every row of X to every row of Y, within 1e-5 relative however small it is.

    Parameters
    ----------
    X : array of shape (n, d)
    Y : array of shape (m, d), default X
    metric : str or callable
        "euclidean", "sqeuclidean", "cosine", "correlation", "manhattan", "chebyshev", "minkowski",
        "hamming" or "jaccard", as SciPy defines them. "precomputed" checks X and returns its values.
        A function of two float64 rows runs on the CPU.
    p : float
        The power for "minkowski".
    device : "auto", "cpu", "cuda" or "cuda:N"

    Returns
    -------
    NumPy array of shape (n, m). It is float32 if the inputs are floats of at most 32 bits and float32
    can hold the result, and float64 otherwise.

    Examples
    --------
    >>> from gpuclust import pairwise_distances
    >>> pairwise_distances([[0, 0], [3, 4]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    inputs = [as_matrix(X)] if Y is None or Y is X else [as_matrix(X), as_matrix(Y, "Y")]
    if metric == "precomputed":
        return _precomputed(inputs, device)
    widths = [matrix.values.shape[1] for matrix in inputs]
    if widths[0] != widths[-1]:
        raise ValueError(f"X has {widths[0]} features, but Y has {widths[1]}")
    if callable(metric):
        with workspace(device_for_function(device), None, *inputs) as space:
            rows = [space.load(matrix) for matrix in inputs]
            return callable_distance_matrix(rows[0], rows[-1], metric)
    metric = canonical_metric(metric, p)
    with workspace(device, None, *inputs) as space:
        rows = [rows_for_metric(space, matrix, metric) for matrix in inputs]
        return distance_matrix(rows[0], rows[-1], metric, p, narrow=all(matrix.fits_float32 for matrix in inputs))


def _precomputed(inputs: list[Matrix], device: str) -> np.ndarray:
    shape = inputs[0].values.shape
    if shape[1] != (columns := len(inputs[-1].values)):
        raise ValueError(f"a precomputed X must have shape ({shape[0]}, {columns}), but has shape {shape}")
    with workspace(device, None, inputs[0]):  # refuses an unusable device, as for any other metric
        distances = DenseDistances(inputs[0], square=False).tile(np.arange(shape[0]), np.arange(shape[1]))
    return distances.astype(np.float32) if inputs[0].fits_float32 else distances
