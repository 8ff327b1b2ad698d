"""Dense distance matrices: each metric's formula, the rows it is applied to, and the result's type."""

import math
from collections.abc import Callable
from numbers import Real

import numpy as np

from gpuclust.backends.protocol import Formula
from gpuclust.data.inputs import Matrix
from gpuclust.data.memory import check_host_memory
from gpuclust.data.rows import Rows, Workspace

FORMULAS = {
    "euclidean": Formula.EUCLIDEAN,
    "sqeuclidean": Formula.SQEUCLIDEAN,
    "cosine": Formula.HALF_SQEUCLIDEAN,
    "correlation": Formula.HALF_SQEUCLIDEAN,
    "manhattan": Formula.MANHATTAN,
    "chebyshev": Formula.CHEBYSHEV,
    "minkowski": Formula.MINKOWSKI,
    "hamming": Formula.HAMMING,
    "jaccard": Formula.JACCARD,
}
ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
_SPECIAL_POWERS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
_FLOAT32_RANGE = (2.0**-30, 2.0**40)  # rows within this have distances that float32 holds, squared or not


def canonical_metric(metric: str, p: float) -> str:
    name = ALIASES.get(metric, metric) if isinstance(metric, str) else None
    if name not in FORMULAS:
        raise ValueError(f"metric must be one of {', '.join(FORMULAS)}, precomputed or a function, not {metric!r}")
    if name != "minkowski":
        return name
    if not (isinstance(p, Real) and p > 0):
        raise ValueError(f"p must be a positive number, not {p!r}")
    return _SPECIAL_POWERS.get(p, name)


def device_for_function(device: str) -> str:
    if device not in ("auto", "cpu"):
        raise ValueError(f"a Python function as metric runs on the CPU only, but device is {device!r}")
    return "cpu"


def rows_for_metric(space: Workspace, matrix: Matrix, metric: str) -> Rows:
    rows = space.load(matrix, unit=metric == "cosine")
    if metric != "correlation":
        return rows
    check_host_memory(8 * rows.n * rows.d, f"a centred copy of {matrix.name}", "pass fewer rows at a time")
    centred = rows.take(np.arange(rows.n))
    centred -= centred[:, :1].copy()  # makes a constant row exactly zero, which subtracting its mean may not
    if (constant := ~centred.any(axis=1)).any():
        raise ValueError(f"row {constant.argmax()} of {matrix.name} is constant, so its correlation is undefined")
    centred -= centred.mean(axis=1, keepdims=True)
    return space.load_points(centred, matrix.name, unit=True)


def distance_matrix(x: Rows, y: Rows, metric: str, p: float = 2.0, narrow: bool = False) -> np.ndarray:
    """The distances from rows prepared by `rows_for_metric`: float32 if `narrow` and float32 can hold them."""
    out = _allocate(x, y, np.float32 if narrow and suits_float32(x, p) and suits_float32(y, p) else np.float64)
    x.backend.distances(x.block, y.block, FORMULAS[metric], float(p), out)
    return out


def suits_float32(rows: Rows, p: float) -> bool:
    low, high = _FLOAT32_RANGE
    return p >= 1 and low <= rows.extent.faintest and rows.extent.columns.max() <= high


def callable_distance_matrix(x: Rows, y: Rows, metric: Callable[[np.ndarray, np.ndarray], float]) -> np.ndarray:
    out, right = _allocate(x, y, np.float64), y.take(np.arange(y.n))
    for i in range(x.n):
        left = x.take(np.array([i]))[0]
        out[i] = [metric(left, row) for row in right]
    return out


def _allocate(x: Rows, y: Rows, dtype: type) -> np.ndarray:
    size = x.n * y.n * np.dtype(dtype).itemsize
    check_host_memory(size, f"a {x.n:,} x {y.n:,} distance matrix", "pass a slice of the rows of X at a time")
    return np.empty((x.n, y.n), dtype)
