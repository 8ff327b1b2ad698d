"""A user's linkage matrix, validated."""

from typing import Any

import numpy as np
from scipy.cluster.hierarchy import is_valid_linkage
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpuclust.data.inputs import as_host_floats


def as_linkage(data: Any) -> np.ndarray:
    """From SciPy's format, or from a fitted model that has one."""
    if isinstance(data, BaseEstimator):
        check_is_fitted(data)
    Z = as_host_floats(getattr(data, "linkage_matrix_", data), "Z")
    if Z.ndim != 2 or Z.shape[1] != 4 or not len(Z) or not np.isfinite(Z).all():
        raise ValueError(f"Z must be a linkage matrix of finite numbers, for two rows or more, but has shape {Z.shape}")
    is_valid_linkage(Z, throw=True, name="Z")
    children, sizes = Z[:, :2].astype(np.int64), np.append(np.ones(len(Z) + 1), Z[:, 3])
    if not np.array_equal(np.sort(Z[:, :2], axis=None), np.arange(2 * len(Z))):
        raise ValueError("Z must merge each node once")
    if (wrong := sizes[children].sum(axis=1) != Z[:, 3]).any():
        raise ValueError(f"the size in row {wrong.argmax()} of Z is not that of its two nodes")
    return Z
