"""The density and threshold methods on the CPU, beside their peers."""

import importlib
import importlib.util

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

import gpuclust as gc
from benchmarks.answers import assert_dbscan, assert_spanning_tree, distances_from, neighbour_distance, spaced
from benchmarks.timing import goal

pytestmark = pytest.mark.filterwarnings("ignore::gpuclust.DegenerateClusteringWarning")
NEAR_DUPLICATE = 0.45  # between unit rows, a cosine similarity of 0.9


@pytest.mark.parametrize(
    ("source", "n", "eps", "metric", "target"),
    [
        ("WordNet", 60_000, NEAR_DUPLICATE, "euclidean", 12),
        ("WordNet", 60_000, None, "euclidean", 6),
        ("2-d", 200_000, None, "euclidean", 1),
        ("5-d", 200_000, None, "euclidean", 1),
        ("Fashion", 30_000, None, "euclidean", None),
        ("e5", 30_000, None, "euclidean", None),
        ("WordNet as float64", 20_000, 0.3, "cosine", None),
        ("copies", 20_000, None, "euclidean", None),
        ("3072-d", 10_000, None, "euclidean", None),
        ("128-d noise", 30_000, None, "euclidean", None),
        ("16-d", 50_000, None, "euclidean", None),
        ("WordNet", 5000, 15.0, "manhattan", None),
        ("WordNet", 500, None, "euclidean", None),
    ],
)
def test_dbscan(race, rows, source, n, eps, metric, target):
    title, X = rows(source, n)
    options = {"eps": eps or (NEAR_DUPLICATE if source == "copies" else neighbour_distance(X, 10)), "metric": metric}
    peers = {"scikit-learn": (lambda: cluster.DBSCAN(**options, n_jobs=-1).fit(X), goal(X, target))}
    if importlib.util.find_spec("sklearnex") and metric == "euclidean" and X.shape[1] > 5:  # it has no tree
        intel = importlib.import_module("sklearnex.cluster").DBSCAN(**options)
        peers["Intel's extension"] = (lambda: intel.fit(X), goal(X))
    model, results = race(
        f"DBSCAN, {title}, {'' if metric == 'euclidean' else metric + ' '}eps={options['eps']:g}",
        lambda: gc.DBSCAN(**options, device="cpu").fit(X),
        peers,
    )
    theirs, cores = results["scikit-learn"], model.core_sample_indices_
    assert np.array_equal(cores, theirs.core_sample_indices_)
    assert np.array_equal(model.labels_[cores], theirs.labels_[cores])
    assert np.array_equal(model.labels_ < 0, theirs.labels_ < 0)
    if metric == "euclidean":
        assert_dbscan(model, X)


@pytest.mark.parametrize(
    ("source", "n", "min_samples", "target"),
    [
        ("WordNet", 15_000, 5, 3),
        ("WordNet", 10_000, 200, None),
        ("Fashion", 15_000, 15, None),
        ("e5", 10_000, 5, None),
        ("copies", 10_000, 5, None),
        ("1536-d", 10_000, 5, None),
        ("WordNet", 500, 5, None),
    ],
)
def test_hdbscan(race, rows, source, n, min_samples, target):
    title, X = rows(source, n)
    peer = cluster.HDBSCAN(min_samples, algorithm="brute", n_jobs=-1, copy=True)
    model, _ = race(
        f"HDBSCAN, {title}, min_samples={min_samples}",
        lambda: gc.HDBSCAN(min_samples, device="cpu").fit(X),
        {"scikit-learn, brute force": (lambda: peer.fit(X), goal(X, target))},
        patience=np.inf,  # a first run is slowed by its matrix's fresh pages
    )
    np.testing.assert_allclose(model._edges[1], peer._single_linkage_tree_["value"], atol=1e-6)
    assert_spanning_tree(model, X)


@pytest.mark.parametrize(("source", "n"), [("2-d", 200_000), ("5-d", 200_000), ("16-d", 30_000), ("5-d", 5000)])
def test_hdbscan_on_short_rows(race, rows, source, n):
    title, X = rows(source, n)
    peers = {"scikit-learn": cluster.HDBSCAN(25, 10, n_jobs=-1, copy=True)} if n <= 30_000 else {}  # it is quadratic
    for name, options in {"hdbscan": {"core_dist_n_jobs": -1}, "fast_hdbscan": {}}.items():
        if importlib.util.find_spec(name):  # their min_samples does not count the row itself
            peers[name] = importlib.import_module(name).HDBSCAN(min_cluster_size=25, min_samples=9, **options)
            peers[name].fit(X[:3000])  # fast_hdbscan compiles
    model, _ = race(
        f"HDBSCAN, {title}",
        lambda: gc.HDBSCAN(25, 10, device="cpu").fit(X),
        {name: (lambda peer=peer: peer.fit(X), 1) for name, peer in peers.items()},
    )
    assert_spanning_tree(model, X)
    if peer := peers.get("scikit-learn"):
        np.testing.assert_allclose(model._edges[1], peer._single_linkage_tree_["value"], atol=1e-6)
    for name, peer in peers.items():  # they break ties by row order, and hdbscan's default tree is approximate
        assert adjusted_rand_score(model.labels_, peer.labels_) > (0.8 if name == "hdbscan" else 0.95)


def test_hdbscan_on_all_rows(race, report, rows, resident_memory):
    title, X = rows("WordNet", 117_659)
    model = gc.HDBSCAN(device="cpu")
    race(f"HDBSCAN, {title}", lambda: model.fit(X), {})
    assert_spanning_tree(model, X)
    _, peak = resident_memory(X, gc.HDBSCAN(device="cpu"), gc.HDBSCAN(device="cpu"))
    figures = f"{peak / 1e6:.0f} MB", f"the input, {X.nbytes / 1e6:.0f} MB", f"{peak / X.nbytes:.0%}"
    report(f"HDBSCAN, {title}, the whole process's memory", *figures, "2 GB", peak < 2e9)


@pytest.mark.parametrize(
    ("source", "n", "bandwidth", "target"),
    [("WordNet", 2000, None, 20), ("WordNet", 2000, 1.1, 20), ("2-d", 2000, 1.0, None)],
)
def test_mean_shift(race, rows, source, n, bandwidth, target):
    title, X = rows(source, n)
    bandwidth = bandwidth or round(cluster.estimate_bandwidth(X), 3)
    peer = cluster.MeanShift(bandwidth=bandwidth, n_jobs=-1)
    model, _ = race(
        f"mean shift, {title}, bandwidth={bandwidth:.4g}",
        lambda: gc.MeanShift(bandwidth, device="cpu").fit(X),
        {"scikit-learn": (lambda: peer.fit(X), goal(X, target))},
    )
    assert adjusted_rand_score(model.labels_, peer.labels_) > 0.99


def our_dbscan(X):
    return {"our DBSCAN": (lambda: gc.DBSCAN(0.2, metric="cosine", device="cpu").fit(X), 0.5)}


def test_qt(race, rows):
    title, X = rows("WordNet", 117_659)
    model = gc.QTClustering(0.2, metric="cosine", device="cpu")
    race(f"QT, {title}, cosine similarity 0.8", lambda: model.fit(X), our_dbscan(X))
    for label in range(min(100, len(model.diameters_))):
        members = X[model.labels_ == label].astype(float)
        assert 1 - (members @ members.T).min() == pytest.approx(model.diameters_[label], abs=1e-6)
    assert model.diameters_.max() <= 0.2


def test_qt_on_crowded_rows(race, rows):
    title, X = rows("2-d", 30_000)
    model, _ = race(f"QT, {title}, max_diameter=0.5", lambda: gc.QTClustering(0.5, device="cpu").fit(X), {})
    first = X[model.labels_ == 0]
    assert distances_from(first, slice(None)).max() == pytest.approx(model.diameters_[0], abs=1e-6)


def test_deduplicate(race, rows):
    title, X = rows("WordNet", 117_659)
    keeper, _ = race(
        f"deduplicate, {title}, cosine similarity 0.8", lambda: gc.deduplicate(X, 0.8, device="cpu"), our_dbscan(X)
    )
    assert (np.einsum("ij,ij->i", X, X[keeper]) >= 0.8 - 1e-6).all()
    kept = X[np.unique(keeper)]
    assert ((kept[spaced(len(kept), 500)] @ kept.T > 0.8 + 1e-6).sum(axis=1) == 1).all()


def test_deduplicate_identical_rows(race, rows, toy):
    X = np.repeat(rows("WordNet", 1)[1], 2000 if toy else 1_000_000, axis=0)
    keeper, _ = race(f"deduplicate, {len(X):,} identical rows", lambda: gc.deduplicate(X, 0.9, device="cpu"), {})
    assert not keeper.any()


def test_region_growing(race, rows):
    """No library has the method. By its neighbour criterion, the regions are the components of a graph."""
    title, X = rows("WordNet", 30_000)

    def components():
        graph = kneighbors_graph(X, 10, mode="distance", n_jobs=-1)
        graph.data = graph.data <= 0.8
        graph.eliminate_zeros()
        return connected_components(graph)[1]

    labels, results = race(
        f"region growing, {title}",
        lambda: gc.RegionGrowing(0.8, criterion="neighbor", device="cpu").fit_predict(X),
        {"scikit-learn's graph and SciPy's components": (components, goal(X))},
    )
    assert adjusted_rand_score(labels, *results.values()) > 0.999  # duplicates tie for the tenth place


@pytest.mark.parametrize("count", [1, 30_000])
def test_predict(race, rows, count):
    title, X = rows("WordNet", 30_000)
    model = gc.DBSCAN(neighbour_distance(X, 10), device="cpu").fit(X)
    index = NearestNeighbors(n_neighbors=1, n_jobs=-1).fit(model.components_)
    labels, _ = race(
        f"DBSCAN, {title}, predict {min(count, len(X)):,}",
        lambda: model.predict(X[:count]),
        {"scikit-learn's nearest core row": (lambda: index.kneighbors(X[:count]), goal(X[:count]))},
    )
    assert np.array_equal(labels, model.labels_[:count])
