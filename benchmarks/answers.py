"""Checks that a benchmarked fit is right."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import leaves_list
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import normalize


def random_start(X, k):
    return X[np.random.default_rng(0).choice(len(X), k, replace=False)]


def assert_exact(model, X, checked=500):
    """A sample of the labels are the float64 nearest centres, and the inertia covers all the rows."""
    centres, sample = model.cluster_centers_, spaced(len(X), checked)
    assert np.array_equal(model.labels_[sample], cdist(X[sample].astype(float), centres, "sqeuclidean").argmin(axis=1))
    blocks = [slice(start, start + 20_000) for start in range(0, len(X), 20_000)]
    inertia = sum(np.square(X[block] - centres[model.labels_[block]]).sum() for block in blocks)
    assert model.inertia_ == pytest.approx(inertia, rel=1e-9)


def spaced(count, checked):
    return np.linspace(0, count - 1, min(checked, count)).astype(int)


def distances_from(X, rows):
    """From some rows to all, by a float64 product: good to about 1e-7 of the rows' lengths."""
    blocks = np.array_split(X, -(-len(X) // 20_000))
    return np.hstack([euclidean_distances(X[rows].astype(float), block.astype(float)) for block in blocks])


def neighbour_distance(X, k, quantile=0.5, checked=200):
    """A quantile of the distances to the k-th nearest other row, to 4 digits."""
    return float(f"{np.quantile(np.partition(distances_from(X, spaced(len(X), checked)), k)[:, k], quantile):.4g}")


def assert_dbscan(model, X, checked=100):
    """A sample of the rows are core, border or noise as the definition has it, and share their cores' labels."""
    core, labels, rows = np.isin(np.arange(len(X)), model.core_sample_indices_), model.labels_, spaced(len(X), checked)
    for row, distances in zip(rows, distances_from(X, rows), strict=True):
        near = distances <= model.eps_
        assert core[row] == (near.sum() >= model.min_samples)
        if core[row]:
            assert (labels[near & core] == labels[row]).all()
        else:
            assert labels[row] == (labels[core][distances[core].argmin()] if (near & core).any() else -1)


def assert_spanning_tree(model, X, checked=25):
    """A sample of HDBSCAN's edges weigh their ends' mutual reachability."""
    ends, levels = (part[spaced(len(X) - 1, checked)] for part in model._edges)
    distances, k = distances_from(X, ends.T.ravel()), (model.min_samples or model.min_cluster_size) - 1
    cores = np.partition(distances, k)[:, k].reshape(2, -1).max(axis=0)
    np.testing.assert_allclose(levels, np.maximum(cores, distances[np.arange(len(ends)), ends[:, 1]]), atol=1e-6)


def assert_heights(Z, X, method, checked=20):
    """A sample of the merges of Ward or cosine average linkage, the last included, stand at their parts' distance."""
    order, n = leaves_list(Z), len(X)
    sizes, places = np.append(np.ones(n, int), Z[:, 3].astype(int)), np.argsort(order)

    def mean(node):
        leftmost = node
        while leftmost >= n:
            leftmost = int(Z[leftmost - n, 0])
        blocks = np.array_split(order[places[leftmost] :][: sizes[node]], -(-sizes[node] // 20_000))
        rows = (X[block].astype(float) for block in blocks)
        return sum((some if method == "ward" else normalize(some)).sum(axis=0) for some in rows) / sizes[node]

    for a, b, height, size in Z[spaced(n - 1, checked)]:
        (left, right), weight = map(mean, (int(a), int(b))), 2 * sizes[int(a)] * sizes[int(b)] / size
        expected = np.sqrt(weight) * np.linalg.norm(left - right) if method == "ward" else 1 - left @ right
        assert height == pytest.approx(expected, rel=1e-9, abs=1e-12)


def assert_no_swap_helps(model, X, metric="euclidean", checked=100):
    """For the rows nearest to the medoids, which are the likeliest to do better."""
    X = X.astype(np.float64)
    to_medoids = cdist(X, X[model.medoid_indices_], metric)
    first, second = np.sort(to_medoids)[:, :2].T
    np.testing.assert_allclose(model.inertia_, first.sum(), rtol=1e-6)
    for line in cdist(X[np.argsort(first)[len(model.medoid_indices_) :][:checked]], X, metric):
        own = np.bincount(to_medoids.argmin(axis=1), line.clip(first, second) - first)
        assert np.minimum(line - first, 0).sum() + own.min() > -1e-7 * first.sum()
