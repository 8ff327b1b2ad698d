"""Data as it really comes: repeated rows, strays, huge offsets, and graphs as scikit-learn builds them."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

import gpuclust as gc
from gpuclust.scans.copies import first_copies
from tests.density import textbook
from tests.density.textbook import clumps, distances, same_clusters
from tests.reference import rng
from tests.test_scans import loaded

TRUTH = np.arange(300) % 3
BLOBS = np.array([[0, 0], [10, 0], [0, 10]])[TRUTH] + rng(0).normal(size=(300, 2))


@pytest.mark.parametrize("least", [2, 4])
def test_copies_are_found(device, least):
    X = rng(0).integers(-1, 2, (200, 4)) * [1, 1, 1, 0.1]
    _, starts, groups, counts = np.unique(X, axis=0, return_index=True, return_inverse=True, return_counts=True)
    with loaded(X, device) as rows:
        assert np.array_equal(first_copies(rows, least), np.where(counts[groups] >= least, starts[groups], range(200)))


def test_rows_that_are_equally_far_are_not_taken_for_copies():
    X = np.array([[1e30, 1], [1e30, 2], [1e30, 3], [1e30, 2], [0, 0]]) * [1, 1e-30]
    with loaded(X, "cpu") as rows:
        assert np.array_equal(first_copies(rows), [0, 1, 2, 1, 4])


@pytest.mark.parametrize("min_samples", [1, 6])
@pytest.mark.parametrize("d", [3, 20])
def test_hdbscan_with_many_copies(device, d, min_samples):
    X = rng(1).permutation(np.repeat(clumps(1, 50, d), [60, 45, *[1] * 48], axis=0))
    model, R = gc.HDBSCAN(6, min_samples, device=device).fit(X), textbook.reachability(distances(X), min_samples)
    np.testing.assert_allclose(model._edges[1] + 1, np.sort(minimum_spanning_tree(R + 1).data))
    assert same_clusters(model.labels_, textbook.hdbscan(R, 6)[0])


@pytest.mark.parametrize("criterion", ["mean", "neighbor"])
def test_copies_do_not_cut_a_region_off(device, criterion):
    X = np.repeat(BLOBS, 12, axis=0)
    model = gc.RegionGrowing(4.5, criterion=criterion, device=device).fit(X)
    assert same_clusters(model.labels_, np.repeat(TRUTH, 12))
    with pytest.raises(ValueError, match="rows 1 and 5, which are copies"):
        model.set_params(seeds=[1, 20, 5]).fit(X)


def test_copies_weigh_on_a_regions_mean():
    model = gc.RegionGrowing(1.6, seeds=[0])
    assert model.fit_predict([[0], [1], [2]]).tolist() == [0, 0, 0]
    assert model.fit_predict([[0], [0], [0], [1], [2]]).tolist() == [0, 0, 0, 0, -1]


def test_dbscan_says_when_copies_leave_it_no_scale():
    with pytest.warns(gc.DegenerateClusteringWarning, match="only copies of a row are grouped") as caught:
        gc.DBSCAN().fit(np.repeat(BLOBS, 10, axis=0))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("estimator", [gc.MeanShift, gc.RegionGrowing])
def test_large_values_leave_the_threshold_alone(estimator):
    labels = estimator(0.5).fit_predict(BLOBS)
    assert same_clusters(estimator(0.5).fit_predict(np.column_stack([BLOBS, np.full(300, 1.7e12)])), labels)
    assert estimator(0.5).fit_predict(np.vstack([BLOBS, [1e15, 1e15]])).max() == pytest.approx(labels.max(), rel=0.1)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_tiny_threshold_still_groups_copies(metric):
    X, truth = np.repeat(BLOBS[:4], 7, axis=0), np.repeat(range(4), 7)
    for kernel in ("flat", "gaussian"):
        assert same_clusters(gc.MeanShift(1e-40, kernel=kernel, metric=metric, cluster_all=False).fit_predict(X), truth)
    assert same_clusters(gc.RegionGrowing(0, connectivity=grid_to_graph(28, 1), metric=metric).fit_predict(X), truth)


@pytest.mark.parametrize("estimator", [gc.MeanShift, gc.RegionGrowing, gc.QTClustering])
def test_a_stray_does_not_set_the_automatic_threshold(estimator):
    labels = estimator().fit_predict(np.vstack([BLOBS, [9999, 9999]]))[:-1]
    assert all(len(set(TRUTH[labels == label])) == 1 for label in set(labels))


def test_automatic_steps_on_few_rows_and_on_a_clean_picture():
    assert same_clusters(gc.RegionGrowing(criterion="neighbor").fit_predict(BLOBS[:18]), TRUTH[:18])
    tones = np.repeat([0, 1], 50)
    model = gc.RegionGrowing(criterion="neighbor", connectivity=grid_to_graph(10, 10))
    assert same_clusters(model.fit_predict(tones[:, None]), tones)


@pytest.mark.parametrize("model", [gc.DBSCAN(0.6), gc.HDBSCAN(), gc.QTClustering(1.0)], ids=repr)
def test_the_training_graph_repeats_the_labels_without_a_diagonal(model):
    for graph in (radius_neighbors_graph(BLOBS, 0.5, mode="distance"), kneighbors_graph(BLOBS, 6, mode="distance")):
        model.set_params(metric="precomputed").fit(graph)
        assert np.array_equal(model.predict(graph.copy()), model.labels_)
        assert (model.predict(csr_array(graph.shape)) == -1).all()  # other rows, with no neighbours


def test_hdbscan_refuses_a_graph_of_too_few_neighbours():
    with pytest.raises(ValueError, match="more than 3 neighbours, but min_samples=5 needs 4"):
        gc.HDBSCAN(metric="precomputed").fit(kneighbors_graph(BLOBS, 3, mode="distance"))


def test_one_minus_a_similarity_may_round_below_zero():
    X = np.repeat(clumps(2, 60, 40), 2, axis=0).astype(np.float32)
    D = 1 - cosine_similarity(X)
    assert D.min() < 0
    model = gc.HDBSCAN(10, 2, metric="precomputed").fit(D)
    assert np.array_equal(model.labels_, gc.HDBSCAN(10, 2, metric="precomputed").fit_predict(D.clip(0)))
    assert model._edges[1].min() == 0


def test_a_pair_exactly_at_the_similarity_is_a_duplicate():
    assert gc.deduplicate([[1, 0], [4, 3]], 0.8).tolist() == [0, 0]
    assert gc.deduplicate([[1, 0], [4, 3]], 0.8 + 1e-13).tolist() == [0, 1]


@pytest.mark.parametrize("kind", [np.int64, np.uint64, "datetime64[ns]"])
def test_priorities_keep_every_digit(kind):
    priority = (1_700_000_000_000_000_000 + np.array([0, 1, 1])).astype(kind)
    assert gc.deduplicate(np.ones((3, 2)), 0.9, priority=priority).tolist() == [1, 1, 1]


def test_minkowski_keeps_the_ties_of_whole_numbers(device):
    X = rng(3).integers(1, 5, (70, 130))
    model = gc.HDBSCAN(2, metric="minkowski", metric_params={"p": 3}, device=device).fit(X)
    assert np.array_equal(model.labels_, gc.HDBSCAN(2, metric="precomputed").fit_predict(distances(X, "minkowski")))
    assert len(set(model._edges[1])) == len(set(model._edges[1].round(9)))
