import json
from pathlib import Path

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist

import gpuclust as gc
from tests.density.textbook import METRICS, clumps, distances, lattice, options
from tests.hierarchy import textbook
from tests.reference import blobs, means, rng, same_partition, unit

SELECTS = ["diameter", "average", "sse"]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_rs_diana(device, metric):
    expected = json.loads(Path(__file__).with_name("diana.json").read_text())[metric]
    model = gc.DivisiveClustering(40, metric=metric, device=device).fit(rng(0).normal(size=(40, 5)))
    np.testing.assert_allclose(model.distances_[::-1], np.array(expected["heights"].split(), float), atol=1e-5)
    for k, letters in expected["cuts"].items():
        assert same_partition(model.cut(int(k)), letters)


@pytest.mark.parametrize("select", SELECTS)
@pytest.mark.parametrize("too_small", [1, 20])
def test_the_textbooks_splits(device, select, too_small):
    X = clumps(1, 90, 20)
    model = gc.DivisiveClustering(12, select=select, min_cluster_size=too_small, device=device).fit(X)
    labels, heights = textbook.diana(distances(X), 12, select, too_small)
    assert np.array_equal(model.labels_, labels)
    np.testing.assert_allclose(model.distances_[::-1], np.pad(heights, (0, 89 - len(heights))))
    assert hierarchy.is_valid_linkage(model.linkage_matrix_)


@pytest.mark.parametrize("metric", [metric for metric in METRICS if metric not in ("hamming", "jaccard")])
def test_every_metric(metric):
    X = clumps(2, 60, 20)
    expected = textbook.diana(distances(X, metric), 6, "diameter")[0]
    assert np.array_equal(gc.DivisiveClustering(6, **options(metric)).fit_predict(X), expected)


def test_precomputed():
    X = clumps(3, 60, 5)
    for given in (pdist(X), distances(X)):
        model = gc.DivisiveClustering(6, metric="precomputed").fit(given)
        assert np.array_equal(model.labels_, gc.DivisiveClustering(6).fit_predict(X))


@pytest.mark.parametrize("split", ["diana", "kmeans"])
def test_a_gpu_breaks_ties_as_the_cpu_does(gpu, split):
    X = lattice(4, 70, 20) / 10
    a, b = (gc.DivisiveClustering(9, select="diameter", split=split, random_state=0, device=on) for on in (gpu, "cpu"))
    np.testing.assert_allclose(a.fit(X).linkage_matrix_, b.fit(X).linkage_matrix_, rtol=1e-10)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("select", SELECTS)
@pytest.mark.parametrize("split", ["diana", "kmeans"])
def test_each_split_is_of_the_widest_cluster(split, select, metric):
    X = clumps(5, 120, 20)
    model = gc.DivisiveClustering(8, select=select, split=split, metric=metric, random_state=0).fit(X)
    D = distances(unit(X)) if (metric, select) == ("cosine", "sse") else distances(X, metric)
    for k in range(1, 8):
        before, after = model.cut([k, k + 1]).T
        widths = [textbook.width(D, np.flatnonzero(before == c), select) for c in range(k)]
        assert model.distances_[-k] == pytest.approx(max(widths), rel=1e-9)
        assert len(set(after[before == np.argmax(widths)])) == 2


def test_a_bisection_is_a_two_means_solution(device):
    X, y = blobs(6, [40, 30, 20, 30], 24, 0.2)
    model = gc.DivisiveClustering(4, split="kmeans", random_state=0, device=device).fit(X)
    assert same_partition(model.labels_, y)
    assert np.array_equal(cdist(X, means(X, model.cut(2))).argmin(axis=1), model.cut(2))


@pytest.mark.parametrize("seed", range(3))
def test_bisecting_finds_rare_distant_groups(seed):
    X, y = blobs(10, [20000, 10, 10, 10], 16, 0.02, 5.0)
    model = gc.DivisiveClustering(4, split="kmeans", random_state=seed).fit(X)
    assert same_partition(model.labels_, y)
    assert np.array_equal(model.predict(X + 0.001), model.labels_)


@pytest.mark.parametrize("split", ["diana", "kmeans"])
def test_a_threshold(split):
    X = clumps(7, 100, 3)
    model = gc.DivisiveClustering(None, distance_threshold=2, select="diameter", split=split, random_state=0).fit(X)
    assert gc.cluster_widths(X, model.labels_)[0].max() < 2 <= model.distances_[1 - model.n_clusters_]
    assert np.array_equal(model.cut(height=2), model.labels_)
    coarse = model.cut(height=4)
    assert np.array_equal(coarse, model.set_params(distance_threshold=4).fit_predict(X))
    for deeper in ({"height": 2}, {"n_clusters": model.n_clusters_ + 1}):
        with pytest.raises(ValueError, match=r"unsplit|leaves"):
            model.cut(**deeper)


@pytest.mark.parametrize("split", ["diana", "kmeans"])
def test_when_k_clusters_cannot_be_had(split):
    with pytest.warns(gc.DegenerateClusteringWarning, match="only 2 of the 3 clusters"):
        assert gc.DivisiveClustering(3, split=split, min_cluster_size=2).fit([[0], [1], [8], [9]]).n_clusters_ == 2
    with pytest.warns(gc.DegenerateClusteringWarning, match="rows at no distance"):
        assert gc.DivisiveClustering(3, split=split).fit_predict([[0.1]] * 3 + [[7]] * 3).max() == 2


@pytest.mark.parametrize("height", [0.1, 0.2])
def test_a_round_threshold_on_decimal_data(height):
    X = np.arange(1, 13)[:, None] * 0.1
    expected = gc.DivisiveClustering(None, distance_threshold=height).fit_predict(X)
    assert np.array_equal(gc.DivisiveClustering(12).fit(X).cut(height=height), expected)


def test_scipy_can_walk_the_tree_of_many_rows():
    Z = gc.DivisiveClustering(3, split="kmeans", random_state=0).fit(rng(8).random((3000, 2))).linkage_matrix_
    assert len(hierarchy.dendrogram(Z, no_plot=True)["leaves"]) == 3000


def test_refusals():
    with pytest.raises(MemoryError, match=r"2,000,000 rows, needs 16 TB.*split='kmeans'"):
        gc.DivisiveClustering(device="cpu").fit(np.zeros((2_000_000, 1), np.int8))
    for chosen in ({"select": "size"}, {"split": "pca"}, {"split": "kmeans", "metric": "manhattan"}):
        with pytest.raises(ValueError, match=next(iter(chosen))):
            gc.DivisiveClustering(**chosen).fit(np.eye(3))
