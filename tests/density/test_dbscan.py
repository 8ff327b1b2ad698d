import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn import cluster, neighbors

import gpuclust as gc
from tests.density import textbook
from tests.density.textbook import METRICS, between_distances, clumps, distances, lattice, options, same_clusters
from tests.reference import blobs, rng


def assert_textbook(model, D, weights=None):
    labels, cores = textbook.dbscan(D, model.eps_, model.min_samples, weights)
    assert np.array_equal(model.core_sample_indices_, cores)
    assert np.array_equal(model.labels_, labels)


@pytest.mark.parametrize("d", [4, 24])
@pytest.mark.parametrize("metric", METRICS)
def test_every_metric(device, metric, d):
    X, new = np.split(clumps(d, 170, d, metric), [140])
    D = distances(X, metric)
    model = gc.DBSCAN(between_distances(D, 0.06), min_samples=6, device=device, **options(metric)).fit(X)
    assert_textbook(model, D)
    assert np.array_equal(model.predict(X), model.labels_)
    to_cores = distances(new, metric, X[model.core_sample_indices_])
    nearest = model.labels_[model.core_sample_indices_[to_cores.argmin(axis=1)]]
    assert np.array_equal(model.predict(new), np.where(to_cores.min(axis=1) <= model.eps_, nearest, -1))


@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize(
    ("eps", "min_samples"), [(0, 2), (1, 1), (1, 7), (2**0.5, 12), (3, 38), (5, 75), (1e300, 3), (1, 999)]
)
def test_ties_duplicates_and_extreme_parameters(device, d, eps, min_samples):
    X = lattice(0, 150, d)
    model = gc.DBSCAN(eps, min_samples=min_samples, device=device).fit(X)
    assert_textbook(model, distances(X))
    assert np.array_equal(model.predict(X[:20]), model.labels_[:20])


@pytest.mark.parametrize("d", [3, 20])
@pytest.mark.parametrize("scale", [1, 2.0**-6])  # light rows overflow the collected pairs
def test_weights(device, d, scale):
    X, weights = clumps(1, 260, d), rng(1).integers(0, 9, 260) / 4 * scale
    D = distances(X)
    model = gc.DBSCAN(
        between_distances(D, 0.08 if scale == 1 else 0.3), min_samples=9 if scale == 1 else 1, device=device
    )
    assert_textbook(model.fit(X, sample_weight=weights), D, weights)
    assert 0 < len(model.core_sample_indices_) < len(X)


def test_weights_that_do_not_add_up_exactly_in_binary():
    for parts in (3, 7, 10):
        model = gc.DBSCAN(1, min_samples=1)
        assert (model.fit_predict(np.zeros((parts, 2)), sample_weight=np.full(parts, 1 / parts)) == 0).all()
        assert (model.fit_predict(np.zeros((parts, 2)), sample_weight=np.full(parts, 0.9999 / parts)) == -1).all()


@pytest.mark.parametrize(("n", "d", "metric"), [(6000, 2, "euclidean"), (4000, 128, "cosine"), (2200, 20, "manhattan")])
@pytest.mark.parametrize("min_samples", [4, 60])
def test_large_input_agrees_with_scikit_learn(n, d, metric, min_samples):
    X = (clumps(2, n, d) / (1 + np.arange(d) / 4)).astype(np.float32)
    eps = np.median(np.sort(distances(X[:100], metric, X))[:, min_samples - 1]) * 1.001
    ours = gc.DBSCAN(eps, min_samples=min_samples, metric=metric, device="cpu").fit(X)
    theirs = cluster.DBSCAN(eps, min_samples=min_samples, metric=metric).fit(X.astype(float))
    cores = theirs.core_sample_indices_
    assert np.array_equal(ours.core_sample_indices_, cores)
    assert np.array_equal(ours.labels_[cores], theirs.labels_[cores])
    assert np.array_equal(ours.labels_ < 0, theirs.labels_ < 0)
    assert np.array_equal(ours.components_, X[cores])


@pytest.mark.parametrize("d", [2, 24])
def test_memory_is_linear_when_all_rows_are_neighbours(d):
    X = rng(0).random((8000, d), np.float32)
    gc.DBSCAN(10, device="cpu").fit(X[:600])
    tracemalloc.start()
    labels = gc.DBSCAN(10, device="cpu").fit_predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not labels.any()
    assert peak < len(X) ** 2 / 2  # not a byte for each pair


@pytest.mark.parametrize("form", ["dense", "float16", "lopsided", "csr", "coo", "upper", "function"])
def test_precomputed_distances_and_functions(device, form):
    X, new = np.split(lattice(3, 130, 2), [100])
    D, to_training = distances(X, "manhattan"), distances(new, "manhattan", X)
    graph = neighbors.NearestNeighbors(radius=2, metric="manhattan").fit(X)
    edges = graph.radius_neighbors_graph(mode="distance")  # duplicates are stored zeros
    given, asked = {
        "dense": (D, to_training),
        "float16": (D.astype(np.float16), to_training),
        "lopsided": (D + 1e-7 * np.tri(100), to_training),
        "csr": (edges, graph.radius_neighbors_graph(new, mode="distance")),
        "coo": (sparse.coo_array(edges), to_training),
        "upper": (sparse.triu(edges), to_training),
        "function": (X, new),
    }[form]
    metric = (lambda a, b: np.abs(a - b).sum()) if form == "function" else "precomputed"
    model = gc.DBSCAN(1, min_samples=5, metric=metric, device="auto" if form == "function" else device).fit(given)
    assert_textbook(model, D)
    assert np.array_equal(model.predict(asked), gc.DBSCAN(1, metric="l1", device="cpu").fit(X).predict(new))
    assert model.device_ == "cpu"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((3, 4)), "must be square"),
        (sparse.csr_array((3, 4)), "must be square"),
        ([[0, 1], [-1, 0]], "negative distance in row 1"),
        (sparse.csr_array([[0, 1], [-1, 0]]), "negative distance in row 1"),
        (sparse.csr_array([[0, 1], [np.nan, 0]]), "NaN or infinity in row 1"),
        ([[1, 0.2], [0.2, 1]], "not similarities"),
        (sparse.csr_array([[1, 0.2], [0.2, 1]]), "not similarities"),
        ([[0, 1], [0, 0]], r"not symmetric: \[0, 1\]"),
    ],
)
def test_unusable_precomputed_distances(given, message):
    with pytest.raises(ValueError, match=message):
        gc.DBSCAN(1, metric="precomputed").fit(given)


def test_a_function_that_is_no_distance():
    with pytest.raises(ValueError, match="gives nan for rows 1 and 0"):
        gc.DBSCAN(1, metric=lambda a, b, value: value, metric_params={"value": np.nan}).fit(np.eye(3))


@pytest.mark.parametrize("d", [2, 48])
def test_automatic_eps_finds_clusters_and_outliers(device, d):
    X, y = blobs(4, [60] * 4, d, 0.05, 3.0)
    model = gc.DBSCAN(device=device).fit(np.vstack([X, 30 * rng(4).normal(size=(6, d))]))
    found = model.labels_[:240] >= 0
    assert found.mean() > 0.9
    assert same_clusters(model.labels_[:240][found], y[found])
    assert (model.labels_[240:] == -1).all()


def test_automatic_eps_ignores_the_order_of_the_rows():
    X, order = clumps(5, 5000, 3), rng(5).permutation(5000)
    first, second = gc.DBSCAN(device="cpu").fit(X), gc.DBSCAN(device="cpu").fit(X[order])
    assert first.eps_ == second.eps_
    assert same_clusters(first.labels_[order], second.labels_)


def test_float32_rows_far_from_the_origin(device):
    X, y = blobs(1, [40] * 4, 384, 0.01, 0.1)
    assert same_clusters(gc.DBSCAN(0.5, device=device).fit_predict((X + 1000).astype(np.float32)), y)


def test_pairs_exactly_eps_apart_are_neighbours(device):
    left = rng(3).normal(size=(100, 384)).astype(np.float32)
    left[:, 0] = np.round(left[:, 0] * 64) / 64
    X = np.vstack([left, left + np.eye(1, 384, dtype=np.float32) / 4])
    assert same_clusters(gc.DBSCAN(0.25, min_samples=2, device=device).fit_predict(X), np.tile(np.arange(100), 2))
    assert (gc.DBSCAN(np.nextafter(0.25, 0), min_samples=2, device=device).fit_predict(X) == -1).all()


@pytest.mark.parametrize("d", [1, 20])
@pytest.mark.parametrize("step", [1, -1])
def test_a_border_row_joins_its_nearest_core_in_any_order(device, d, step):
    X = np.array([-0.6, -0.4, -0.2, 0, 0.95, 1.8, 2.0, 2.2, 2.4])[::step, None] * np.eye(1, d)
    assert same_clusters(gc.DBSCAN(1.0, min_samples=4, device=device).fit_predict(X)[::step], [0] * 4 + [1] * 5)
