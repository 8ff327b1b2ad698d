"""Distance matrices and validity indices on the CPU, beside their peers."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist
from sklearn import metrics

import gpuclust as gc
from benchmarks.timing import goal


@pytest.mark.parametrize(
    ("source", "n", "metric"),
    [
        ("WordNet", 10_000, "euclidean"),
        ("WordNet", 10_000, "cosine"),
        ("e5", 10_000, "cosine"),
        ("WordNet as float64", 5000, "euclidean"),
        ("3072-d", 4000, "cosine"),
        ("2-d", 10_000, "euclidean"),
        *(("WordNet", 2000, metric) for metric in ("cityblock", "chebyshev", "correlation")),
        ("WordNet", 500, "minkowski"),
        *(("Fashion as bool", 2000, metric) for metric in ("hamming", "jaccard")),
    ],
)
def test_pairwise_distances(race, rows, source, n, metric):
    X, Y = np.split(rows(source, 2 * n)[1], 2)
    options = {"p": 3} if metric == "minkowski" else {}
    jobs = None if metric in ("euclidean", "cosine") else -1  # BLAS has its own threads
    got, _ = race(
        f"`pairwise_distances`, {metric}, {source}, {len(X):,} x {len(Y):,}",
        lambda: gc.pairwise_distances(X, Y, metric, device="cpu", **options),
        {"scikit-learn": (lambda: metrics.pairwise_distances(X, Y, metric, n_jobs=jobs, **options), goal(X))},
    )
    np.testing.assert_allclose(got[:50], cdist(X[:50], Y, metric, **options), rtol=1e-5, atol=1e-14)


@pytest.fixture
def clustered(rows):
    def load(source, n):
        title, X = rows(source, n)
        return title, X, gc.KMeans(100, random_state=0, device="cpu").fit_predict(X)

    return load


@pytest.mark.parametrize(
    ("name", "source", "n", "options", "target"),
    [
        ("silhouette_score", "WordNet", 30_000, {"metric": "euclidean"}, 4),
        ("silhouette_score", "WordNet", 30_000, {"metric": "cosine"}, 50),
        ("silhouette_samples", "1536-d", 10_000, {"metric": "euclidean"}, None),
        ("silhouette_score", "2-d", 20_000, {"metric": "euclidean"}, None),
        ("silhouette_score", "WordNet", 4000, {"metric": "manhattan"}, None),
        ("silhouette_score", "WordNet", 500, {"metric": "euclidean"}, None),
        ("davies_bouldin_score", "WordNet", 117_659, {}, None),
        ("davies_bouldin_score", "5-d", 1_000_000, {}, None),
        ("calinski_harabasz_score", "WordNet", 117_659, {}, None),
    ],
)
def test_index(race, clustered, name, source, n, options, target):
    title, X, labels = clustered(source, n)
    score, results = race(
        ", ".join([f"`{name}`", *options.values(), title]),
        lambda: getattr(gc, name)(X, labels, device="cpu", **options),
        {"scikit-learn": (lambda: getattr(metrics, name)(X, labels, **options), goal(X, target))},
    )
    assert score == pytest.approx(results["scikit-learn"], rel=1e-4, abs=1e-6)  # its sums are float32


def test_dunn(race, clustered):
    title, X, labels = clustered("WordNet", 30_000)

    def chunked():
        def extremes(block, start):
            same = labels[start : start + len(block), None] == labels
            return np.where(same, np.inf, block).min(axis=1), np.where(same, block, 0).max(axis=1)

        least, most = map(
            np.concatenate, zip(*metrics.pairwise_distances_chunked(X, reduce_func=extremes), strict=True)
        )
        return least.min() / most.max()

    score, results = race(
        f"`dunn_index`, {title}",
        lambda: gc.dunn_index(X, labels, device="cpu"),
        {"scikit-learn's chunks": (chunked, goal(X))},
    )
    assert score == pytest.approx(*results.values(), rel=1e-4)


def test_cluster_widths(race, clustered):
    title, X, labels = clustered("e5", 60_000)

    def diameters():
        return [metrics.pairwise_distances(X[labels == label]).max() for label in range(labels.max() + 1)]

    widths, results = race(
        f"`cluster_widths`, {title}",
        lambda: gc.cluster_widths(X, labels, device="cpu"),
        {"scikit-learn's diameters alone": (diameters, goal(X))},
    )
    np.testing.assert_allclose(widths[0], *results.values(), atol=1e-5)


def test_cophenetic_correlation(race, rows):
    title, X = rows("WordNet", 5000)
    Z = gc.linkage(X, "average", device="cpu")
    score, results = race(
        f"`cophenetic_correlation`, {title}",
        lambda: gc.cophenetic_correlation(Z, X, device="cpu"),
        {"SciPy": (lambda: hierarchy.cophenet(Z, pdist(X))[0], 1)},
    )
    assert score == pytest.approx(results["SciPy"], rel=1e-9)
