import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn import cluster, metrics

import gpuclust as gc
from tests.density.textbook import clumps, distances
from tests.hierarchy import textbook
from tests.reference import blobs, means, rng, same_partition, unit


@pytest.mark.parametrize("linkage", ["ward", "single", "complete", "average"])
@pytest.mark.parametrize("stop", [{"n_clusters": 7}, {"n_clusters": None, "distance_threshold": 3.0}], ids=str)
def test_scikit_learns_results(linkage, stop):
    X = clumps(0, 120, 6)
    ours = gc.AgglomerativeClustering(linkage=linkage, **stop).fit(X)
    theirs = cluster.AgglomerativeClustering(linkage=linkage, compute_distances=True, **stop).fit(X)
    assert same_partition(ours.labels_, theirs.labels_)
    assert (ours.n_clusters_, ours.n_leaves_) == (theirs.n_clusters_, theirs.n_leaves_)
    assert np.array_equal(ours.children_, np.sort(theirs.children_, axis=1))
    np.testing.assert_allclose(ours.distances_, theirs.distances_)


def test_a_merge_exactly_at_the_threshold_is_not_made():
    model = gc.AgglomerativeClustering(None, linkage="single", distance_threshold=2).fit([[0], [1], [3]])
    assert model.labels_.tolist() == model.cut(height=2).tolist() == [0, 0, 1]
    assert model.cut(height=[0, 2.1]).tolist() == [[0, 0], [1, 0], [2, 0]]


def test_cut_gives_k_clusters_among_tied_heights(device):
    model = gc.AgglomerativeClustering(4, linkage="single", device=device).fit(np.arange(12.0)[:, None])
    assert len(set(model.labels_)) == 4
    assert [len(set(column)) for column in model.cut(range(1, 13)).T] == list(range(1, 13))


def test_centroid_linkage_is_cut_by_merge_order_despite_inversions(device):
    X, expected = unit(rng(20).normal(size=(60, 64))), np.arange(60)
    for _ in range(55):
        ids, centres = np.unique(expected), means(X, expected)
        gaps = cdist(centres, centres) + np.diag(np.full(len(ids), np.inf))
        a, b = np.unravel_index(gaps.argmin(), gaps.shape)
        expected[expected == ids[b]] = ids[a]
    model = gc.AgglomerativeClustering(5, linkage="centroid", device=device).fit(X)
    assert (np.diff(model.distances_) < 0).any()
    assert same_partition(model.labels_, expected)
    level = np.median(model.distances_)
    assert model.cut(height=level).max() + 1 == 60 - np.argmax(model.distances_ >= level)


def test_levels_are_nested_and_equal_separate_fits():
    X = clumps(1, 100, 4)
    levels = gc.AgglomerativeClustering().fit(X).cut([3, 10, 30])
    assert len(set(map(tuple, levels))) == 30
    assert np.array_equal(levels[:, 1], gc.AgglomerativeClustering(10).fit_predict(X))


REFERENCES = {
    "silhouette": lambda X, labels, _: metrics.silhouette_score(X, labels),
    "calinski_harabasz": lambda X, labels, _: metrics.calinski_harabasz_score(X, labels),
    "dunn": lambda X, labels, _: textbook.dunn(X, distances(X), labels),
    "gap": lambda X, labels, heights: np.diff(heights)[::-1][labels.max() - 1],
}


@pytest.mark.parametrize("criterion", REFERENCES)
def test_the_automatic_count(device, criterion):
    X, y = blobs(2, [30, 20, 25, 15], 24, 0.15)
    model = gc.AgglomerativeClustering("auto", criterion=criterion, max_clusters=12, device=device).fit(X)
    assert model.n_clusters_ == 4 and same_partition(model.labels_, y)
    expected = {k: REFERENCES[criterion](X, model.cut(k), model.distances_) for k in range(2, 13)}
    assert model.scores_ == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("criterion", REFERENCES)
@pytest.mark.parametrize(("X", "k"), [([[1]], 1), ([[1], [2]], 1), ([[1]] * 9, 1), ([[0], [5], [10]] * 4, 3)])
def test_the_automatic_count_on_few_distinct_rows(criterion, X, k):
    assert gc.AgglomerativeClustering("auto", criterion=criterion).fit(X).n_clusters_ == k


def test_precomputed_fits_and_predicts():
    X, new = np.split(clumps(3, 100, 5), [80])
    expected = gc.AgglomerativeClustering("auto").fit(X)
    assert np.array_equal(expected.predict(new), expected.labels_[cdist(new, X).argmin(axis=1)])
    for given in (distances(X), pdist(X)):
        model = gc.AgglomerativeClustering("auto", metric="precomputed").fit(given)
        assert np.array_equal(model.labels_, expected.labels_)
        assert np.array_equal(model.predict(given), expected.labels_)
        assert np.array_equal(model.predict(cdist(new, X)), expected.predict(new))


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"n_clusters": 3, "linkage": "single"}, "one cluster holds .* Try linkage='ward'"),
        ({"n_clusters": None, "distance_threshold": 1e9}, "Lower distance_threshold"),
        ({"n_clusters": None, "distance_threshold": 1e-9}, "Raise distance_threshold"),
        ({"n_clusters": "auto"}, "no cut stands out"),
        ({"n_clusters": 201}, "rows at no distance had to be parted"),
    ],
)
def test_a_useless_result_says_what_to_try(chosen, message):
    X = rng(4).normal(size=(200, 30))
    with pytest.warns(gc.DegenerateClusteringWarning, match=message) as caught:
        gc.AgglomerativeClustering(**chosen).fit(np.vstack([X, X[:1]]))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"n_clusters": 4}, "more than the rows"),
        ({"n_clusters": "many"}, "n_clusters must be"),
        ({"distance_threshold": 1}, "set one of"),
        ({"n_clusters": None}, "set one of"),
        ({"linkage": "median"}, "linkage must be"),
        ({"criterion": "elbow"}, "criterion must be"),
        ({"connectivity": np.eye(3)}, "RegionGrowing"),
        ({"n_clusters": "auto", "criterion": "calinski_harabasz", "metric": "precomputed"}, "needs rows"),
    ],
)
def test_bad_parameters(chosen, message):
    with pytest.raises(ValueError, match=message):
        gc.AgglomerativeClustering(**chosen).fit(np.eye(3))


@pytest.mark.parametrize(
    "chosen", [{}, {"n_clusters": 2, "height": 1}, {"n_clusters": 4}, {"n_clusters": []}, {"height": -1}]
)
def test_bad_cuts(chosen):
    with pytest.raises(ValueError, match=r"cut takes|cannot give 4|height must be"):
        gc.AgglomerativeClustering().fit(np.eye(3)).cut(**chosen)
