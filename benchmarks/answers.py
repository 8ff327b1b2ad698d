"""Checks that a benchmarked fit is right."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist


def random_start(X, k):
    return X[np.random.default_rng(0).choice(len(X), k, replace=False)]


def assert_exact(model, X, checked=500):
    """A sample of the labels are the float64 nearest centres, and the inertia covers all the rows."""
    centres, sample = model.cluster_centers_, np.linspace(0, len(X) - 1, checked).astype(int)
    assert np.array_equal(model.labels_[sample], cdist(X[sample].astype(float), centres, "sqeuclidean").argmin(axis=1))
    blocks = [slice(start, start + 20_000) for start in range(0, len(X), 20_000)]
    inertia = sum(np.square(X[block] - centres[model.labels_[block]]).sum() for block in blocks)
    assert model.inertia_ == pytest.approx(inertia, rel=1e-9)
