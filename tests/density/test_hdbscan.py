import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn import cluster, neighbors

import gpuclust as gc
from gpuclust.scans import neighbours, spanning_tree
from tests.density import textbook
from tests.density.textbook import METRICS, clumps, distances, lattice, options, reachability, same_clusters
from tests.reference import blobs, rng


def assert_textbook(model, D):
    R = reachability(D, model.min_samples or model.min_cluster_size, model.alpha)
    labels, probabilities, scores = textbook.hdbscan(
        R, model.min_cluster_size, model.cluster_selection_method == "leaf"
    )
    assert same_clusters(model.labels_, labels)
    np.testing.assert_allclose(model.probabilities_, probabilities, atol=1e-9)
    np.testing.assert_allclose(model.outlier_scores_, scores, atol=1e-9)


def symmetric(D):
    return np.triu(D, 1) + np.triu(D, 1).T


@pytest.mark.parametrize("d", [4, 24])
@pytest.mark.parametrize("metric", METRICS)
def test_every_metric(device, metric, d):
    X = clumps(d, 130, d, metric)
    model = gc.HDBSCAN(6, 4, device=device, **options(metric)).fit(X)
    assert_textbook(model, symmetric(distances(X, metric)))
    assert np.array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize("seed", range(12))
def test_random_parameters_on_tied_and_untied_rows(seed, method):
    random, d = rng(seed), [2, 20][seed % 2]
    X = (lattice if seed % 3 else clumps)(seed, 160, d)
    sizes = int(random.integers(2, 12)), int(random.choice([1, 2, 5, 25]))
    model = gc.HDBSCAN(*sizes, alpha=random.choice([1, 1, 0.5, 2]), cluster_selection_method=method, device="cpu").fit(
        X
    )
    assert_textbook(model, distances(X))
    assert np.array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("d", [2, 20])
def test_row_order_does_not_matter(device, d):
    X, order = lattice(7, 200, d), rng(7).permutation(200)
    first, second = gc.HDBSCAN(device="cpu").fit(X), gc.HDBSCAN(device=device).fit(X[order])
    assert same_clusters(first.labels_[order], second.labels_)
    assert np.array_equal(first.probabilities_[order], second.probabilities_)
    assert np.array_equal(first.outlier_scores_[order], second.outlier_scores_)


@pytest.mark.parametrize(("d", "min_samples"), [(2, 5), (5, 40), (128, 5), (128, 40)])
def test_the_tree_of_a_large_input_is_minimal(monkeypatch, d, min_samples):
    monkeypatch.setattr(neighbours, "_MOST_RANKS", 1)  # takes long lists in batches
    X = clumps(8, 2000, d) / (1 + np.arange(d) / 4)
    ends, levels = gc.HDBSCAN(min_samples=min_samples, device="cpu").fit(X)._edges
    R = reachability(distances(X), min_samples)
    np.testing.assert_allclose(levels, np.sort(minimum_spanning_tree(R).data), rtol=1e-12)
    np.testing.assert_allclose(levels, R[ends[:, 0], ends[:, 1]], rtol=1e-12)


def test_short_lists_make_every_round_scan(device, monkeypatch):
    monkeypatch.setattr(spanning_tree, "MOST_LISTED", 1)
    X = clumps(9, 150, 20)
    assert_textbook(gc.HDBSCAN(device=device).fit(X), distances(X))


@pytest.mark.parametrize(
    "chosen",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"cluster_selection_method": "leaf", "cluster_selection_epsilon": 0.45},
        {"max_cluster_size": 40},
        {"allow_single_cluster": True, "cluster_selection_epsilon": 50.0},
        {"alpha": 0.5, "store_centers": "both"},
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(3))
def test_scikit_learn_agrees_where_no_edges_tie(seed, chosen):
    X = clumps(seed, 400, 3)
    ours = gc.HDBSCAN(8, 2, device="cpu", **chosen).fit(X)  # a core distance to the nearest row adds no ties
    theirs = cluster.HDBSCAN(8, 2, copy=True, **{**chosen, "cluster_selection_epsilon": 0.0}).fit(X)
    if epsilon := chosen.get("cluster_selection_epsilon"):
        whole = theirs.dbscan_clustering(epsilon, 8)
        assert same_clusters(ours.dbscan_clustering(epsilon, 8), whole)
        assert same_clusters(ours.labels_[whole >= 0], whole[whole >= 0])
    elif "alpha" in chosen:
        assert same_clusters(ours.labels_, theirs.labels_)
        order = theirs.labels_[np.unique(ours.labels_, return_index=True)[1][1:]]
        np.testing.assert_allclose(ours.centroids_, theirs.centroids_[order])
        assert np.array_equal(ours.medoids_, theirs.medoids_[order])
    else:
        assert same_clusters(ours.labels_, theirs.labels_)
        np.testing.assert_allclose(ours.probabilities_, theirs.probabilities_)


def test_a_single_cluster_only_if_allowed():
    X = rng(10).normal(size=(200, 2))
    assert (gc.HDBSCAN(60, 2).fit_predict(X) == -1).all()
    expected = cluster.HDBSCAN(60, 2, allow_single_cluster=True, copy=True).fit_predict(X)
    assert np.array_equal(gc.HDBSCAN(60, 2, allow_single_cluster=True).fit_predict(X), expected)
    assert 60 <= (expected == 0).sum() < 200
    assert not gc.HDBSCAN(allow_single_cluster=True).fit_predict(np.ones((20, 3))).any()


def test_precomputed_distances_and_a_graph_in_parts():
    X, y = blobs(11, [40] * 3, 3, 0.1, 3.0)
    assert_textbook(gc.HDBSCAN(metric="precomputed").fit(distances(X)), distances(X))
    graph = neighbors.radius_neighbors_graph(np.vstack([X, X[:1] + 100]), 1.0, mode="distance")
    model = gc.HDBSCAN(15, 5, metric="precomputed").fit(graph)
    assert same_clusters(model.labels_, [*y, -1])
    assert model.outlier_scores_[-1] == 1


def test_new_rows_join_a_near_cluster_or_none(device):
    X, y = blobs(12, [50] * 3, 20, 0.1)
    model = gc.HDBSCAN(15, device=device).fit(X[::2])
    assert np.array_equal(model.predict(X[1::2]), y[1::2])
    assert (model.predict(X[:3] + 50) == -1).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("d", [5, 20])
def test_scores_survive_duplicates(device, d, metric):
    X, _ = blobs(15, [40] * 3, d, 0.1, 3.0)
    lengths = rng(15).uniform(1, 2, (36, 1)) if metric == "cosine" else 1  # copies up to rounding
    X = np.vstack([X, np.repeat(X[[0, 40, 80]], 12, axis=0) * lengths])
    model = gc.HDBSCAN(5, 5, metric=metric, device=device).fit(X)
    assert np.isfinite(model.outlier_scores_).all()
    assert np.median(model.outlier_scores_[:120]) < 0.9
    assert model.probabilities_[model.labels_ >= 0].min() > 0.01


def test_cosine_ignores_length(device):
    X, y = blobs(16, [40] * 3, 32, 0.1)
    X *= 10 ** rng(16).uniform(-1, 1, (120, 1))
    assert same_clusters(gc.HDBSCAN(15, 5, metric="cosine", device=device).fit_predict(X), y)


def test_selection_epsilon_joins_near_groups(device):
    X = 0.01 * rng(17).normal(size=(120, 3))
    X[:, 0] += np.repeat([0, 0.3, 0.7, 20, 20.35, 20.8], 20)
    labels = gc.HDBSCAN(10, 5, cluster_selection_epsilon=2.0, device=device).fit_predict(X)
    assert same_clusters(labels, np.repeat([0, 1], 60))


def test_too_few_rows():
    assert gc.HDBSCAN(5, 1).fit_predict([[0.0]]).tolist() == [-1]
    with pytest.raises(ValueError, match="min_cluster_size=5 is more than the rows"):
        gc.HDBSCAN().fit(np.eye(4))
