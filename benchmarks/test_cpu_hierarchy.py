"""Linkages and splits on the CPU, beside their peers."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn import cluster, metrics
from sklearn.preprocessing import normalize

import gpuclust as gc
from benchmarks.answers import assert_heights, distances_from
from benchmarks.timing import goal

pytestmark = pytest.mark.filterwarnings("ignore::gpuclust.DegenerateClusteringWarning")
try:
    from fastcluster import linkage as fast_linkage
    from fastcluster import linkage_vector
except ImportError:
    fast_linkage = linkage_vector = None


def matrix_route(X, method, metric):
    """Half of the matrix by BLAS, in X's own precision, merged in place by fastcluster or else SciPy."""
    if X.shape[1] <= 5 or metric == "manhattan":
        distances = pdist(X, "cityblock" if metric == "manhattan" else metric)
    else:
        X, n, at = normalize(X) if metric == "cosine" else X, len(X), 0
        distances, halves = np.empty(n * (n - 1) // 2), np.einsum("ij,ij->i", X, X) / 2
        for top in range(0, n, 512):
            block = X[top : top + 512] @ X[top:].T
            np.maximum(np.subtract(halves[top:], block, out=block), -halves[top : top + 512, None], out=block)
            block += halves[top : top + 512, None]
            block = block if metric == "cosine" else np.sqrt(np.multiply(block, 2, out=block), out=block)
            for i, row in enumerate(block):
                distances[at : (at := at + len(row) - i - 1)] = row[i + 1 :]
    return (
        fast_linkage(distances, method, preserve_input=False) if fast_linkage else hierarchy.linkage(distances, method)
    )


@pytest.mark.parametrize(
    ("source", "n", "method", "metric", "target"),
    [
        ("WordNet", 20_000, "ward", "euclidean", 2.5),
        ("WordNet", 20_000, "average", "cosine", 2.5),
        *(("WordNet", 20_000, method, "euclidean", 2) for method in ("complete", "single", "centroid", "average")),
        ("Fashion", 15_000, "ward", "euclidean", None),
        ("Fashion", 15_000, "average", "cosine", None),
        ("e5", 15_000, "ward", "euclidean", None),
        ("e5", 15_000, "complete", "cosine", None),
        ("1536-d", 10_000, "ward", "euclidean", None),
        ("128-d noise", 15_000, "ward", "euclidean", None),
        ("128-d noise", 15_000, "average", "euclidean", None),
        ("WordNet", 3000, "ward", "euclidean", None),
        ("WordNet", 5000, "average", "manhattan", None),
        *(("5-d", 20_000, method, "euclidean", None) for method in ("ward", "average", "centroid")),
        ("WordNet", 500, "ward", "euclidean", None),
    ],
)
def test_linkage(race, rows, source, n, method, metric, target):
    title, X = rows(source, n)
    peers = {
        f"matrix and {'fastcluster' if fast_linkage else 'SciPy'}": (
            lambda: matrix_route(X, method, metric),
            goal(X, target),
        )
    }
    if linkage_vector and X.shape[1] <= 5 and method != "average":
        peers["fastcluster with no matrix"] = (lambda: linkage_vector(X, method), 1)
    # The peer always repeats, as a first run can spend half its time on the matrix's fresh pages.
    work = f"{method} linkage, {metric}, {title}"
    Z, _ = race(work, lambda: gc.linkage(X, method, metric, device="cpu"), peers, patience=np.inf)
    exact = matrix_route(X.astype(np.float64), method, metric)
    apart = exact[:, 2] > 1e-6  # copies of a row merge in any order
    np.testing.assert_allclose(Z[apart, 2:], exact[apart, 2:], rtol=1e-7)
    assert metrics.adjusted_rand_score(*(hierarchy.fcluster(tree, 100, "maxclust") for tree in (Z, exact))) == 1


@pytest.mark.parametrize("method", ["single", "average", "ward"])
def test_linkage_of_given_distances(race, rows, method):
    title, X = rows("WordNet", 8000)
    distances = squareform(gc.pairwise_distances(X.astype(np.float64), device="cpu"))
    Z, results = race(
        f"{method} linkage, condensed distances, {title}",
        lambda: gc.linkage(distances, method, device="cpu"),
        {
            "fastcluster" if fast_linkage else "SciPy": (
                lambda: (fast_linkage or hierarchy.linkage)(distances, method),
                1,
            )
        },
    )
    np.testing.assert_allclose(Z[:, 2], results.popitem()[1][:, 2], rtol=1e-9)


@pytest.mark.parametrize(("method", "metric"), [("ward", "euclidean"), ("average", "cosine")])
def test_linkage_on_all_rows(race, report, rows, resident_memory, method, metric):
    title, X = rows("WordNet", 117_659)
    work, model = (
        f"{method} linkage, {metric}, {title}",
        gc.AgglomerativeClustering(linkage=method, metric=metric, device="cpu"),
    )
    _, peak = resident_memory(X, model, model)
    assert_heights(race(work, lambda: model.fit(X), {})[0].linkage_matrix_, X, method)
    figures = f"{peak / 1e6:.0f} MB", f"the input, {X.nbytes / 1e6:.0f} MB", f"{peak / X.nbytes:.0%}"
    report(f"{work}, the whole process's memory", *figures, "2 GB", peak < 2e9)


def test_bisecting(race, report, rows, toy):
    (title, X), k = rows("WordNet", 117_659), 16 if toy else 256
    work, peer = f"bisecting, {title}, k={k}", cluster.BisectingKMeans(k, random_state=0)
    model = gc.DivisiveClustering(k, split="kmeans", random_state=0, device="cpu")
    race(work, lambda: model.fit(X), {"scikit-learn": (lambda: peer.fit(X), 2)})
    error = sum(X[model.labels_ == c].astype(float).var(axis=0).sum() * (model.labels_ == c).sum() for c in range(k))
    report(
        f"{work}, inertia", f"{error:.0f}", f"scikit-learn, {peer.inertia_:.0f}", f"{error / peer.inertia_ - 1:+.2%}"
    )
    assert error < 1.02 * peer.inertia_
    assert np.array_equal(model.predict(X), model.labels_)


def test_diana(race, rows):
    title, X = rows("WordNet", 10_000)
    model, _ = race(f"DIANA, {title}, k=50", lambda: gc.DivisiveClustering(50, device="cpu").fit(X), {})
    assert model.distances_[-1] == pytest.approx(
        max(distances_from(X, slice(i, i + 999)).max() for i in range(0, len(X), 999))
    )
