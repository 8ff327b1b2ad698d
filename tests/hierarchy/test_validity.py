import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn import metrics

import gpuclust as gc
from tests.density.textbook import METRICS, clumps, distances, options
from tests.hierarchy import textbook
from tests.reference import decaying, rng

INDICES = [gc.silhouette_score, gc.dunn_index, gc.davies_bouldin_score, gc.calinski_harabasz_score]


def labels_for(seed, n):
    """Noise, singletons, gaps, and one cluster that spans several tiles."""
    labels = rng(seed).choice([-1, 0, 3, 4, 90], n, p=[0.1, 0.55, 0.15, 0.1, 0.1])
    labels[:3] = 7, 8, -2
    return labels


@pytest.mark.parametrize("metric", METRICS)
def test_silhouettes(device, metric):
    X, labels = clumps(0, 130, 20, metric), labels_for(0, 130)
    got, real = gc.silhouette_samples(X, labels, device=device, **options(metric)), labels >= 0
    D = distances(X[real], metric) * (1 - np.eye(real.sum()))
    np.testing.assert_allclose(got[real], metrics.silhouette_samples(D, labels[real], metric="precomputed"), atol=1e-12)
    assert np.isnan(got[~real]).all()
    assert gc.silhouette_score(X, labels, device=device, **options(metric)) == pytest.approx(got[real].mean())


def test_silhouettes_of_float32_rows_keep_their_digits_near_zero(device):
    X, labels = decaying(1, 200, 100).astype(np.float32), np.arange(200) % 2
    expected = metrics.silhouette_samples(distances(X), labels, metric="precomputed")
    assert np.abs(expected).min() < 1e-4
    np.testing.assert_allclose(gc.silhouette_samples(X, labels, device=device), expected, rtol=1e-5)


def test_silhouette_of_singletons_and_gapped_labels(device):
    scores = gc.silhouette_samples([[0.0], [1], [10], [11], [50], [90]], [0, 0, 5, 5, 9, 40], device=device)
    assert scores == pytest.approx([9.5 / 10.5, 8.5 / 9.5, 8.5 / 9.5, 9.5 / 10.5, 0, 0])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "sqeuclidean"])
def test_clusters_of_one_repeated_row(metric):
    X = np.repeat([[0.1, 0.7], [0.1, 0.7], [0.3, 0.2]], [3, 7, 3], axis=0)
    labels = np.repeat([0, 1, 2], [3, 7, 3])
    assert gc.silhouette_samples(X, labels, metric=metric).tolist() == [0] * 10 + [1] * 3
    assert gc.dunn_index(X, labels, metric=metric) == 0
    assert gc.dunn_index(X, labels // 2, metric=metric) == gc.calinski_harabasz_score(X, labels // 2) == np.inf
    assert gc.davies_bouldin_score([[0], [2], [1], [1]], [0, 0, 1, 1]) == np.inf


@pytest.mark.parametrize("intra", ["diameter", "average", "centroid"])
@pytest.mark.parametrize("inter", ["single", "complete", "average", "centroid"])
def test_dunn(device, inter, intra):
    X, labels = clumps(2, 130, 20), labels_for(2, 130)
    expected = textbook.dunn(X, distances(X), labels, inter, intra)
    assert gc.dunn_index(X, labels, inter, intra, device=device) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("metric", METRICS)
def test_dunn_and_widths_by_every_metric(metric):
    X, labels = clumps(3, 130, 20, metric), labels_for(3, 130)
    D = distances(X, metric)
    for inter in ("single", "average"):
        assert gc.dunn_index(X, labels, inter, **options(metric)) == pytest.approx(textbook.dunn(X, D, labels, inter))
    clusters = [np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0])]
    expected = [[textbook.width(D, members, select) for members in clusters] for select in ("diameter", "average")]
    np.testing.assert_allclose(gc.cluster_widths(X, labels, **options(metric)), expected, atol=1e-12)


@pytest.mark.parametrize("name", ["davies_bouldin_score", "calinski_harabasz_score"])
@pytest.mark.parametrize("d", [2, 24])
def test_scikit_learns_scores(device, name, d):
    X, labels = clumps(4, 130, d).astype(np.float32), labels_for(4, 130)
    expected = getattr(metrics, name)(X[labels >= 0].astype(float), labels[labels >= 0])
    assert getattr(gc, name)(X, labels, device=device) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("method", ["single", "average", "centroid"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_cophenetic_correlation(device, method, metric):
    X = clumps(5, 130, 20)
    Z = hierarchy.linkage(pdist(X, metric), method)
    expected = hierarchy.cophenet(Z, pdist(X, metric))[0]
    assert gc.cophenetic_correlation(Z, X, metric=metric, device=device) == pytest.approx(expected, rel=1e-10)


def test_a_correlation_with_a_constant_is_nan():
    assert np.isnan(gc.cophenetic_correlation(gc.linkage(np.eye(5)), rng(0).random((5, 2))))
    assert np.isnan(gc.cophenetic_correlation(gc.linkage(rng(0).random((5, 2))), np.eye(5)))


def test_precomputed_distances():
    X, labels = clumps(6, 90, 4), labels_for(6, 90)
    Z = gc.linkage(X, "ward")
    assert gc.cophenetic_correlation(Z, pdist(X)) == pytest.approx(hierarchy.cophenet(Z, pdist(X))[0])
    with pytest.raises(ValueError, match="too large to add up"):
        gc.silhouette_score(np.where(pdist(X) > 2, 1e308, pdist(X)), labels, metric="precomputed")
    for given in (pdist(X), squareform(pdist(X)) + 1e-3 * np.eye(90)):
        for index in (gc.silhouette_score, gc.dunn_index):
            assert index(given, labels, metric="precomputed") == pytest.approx(index(X, labels), rel=1e-10)
        assert gc.cophenetic_correlation(Z, given, metric="precomputed") == pytest.approx(
            gc.cophenetic_correlation(Z, X)
        )


@pytest.mark.parametrize("index", INDICES)
def test_labels_in_any_form_and_a_tight_memory_cap(index):
    X, labels = clumps(7, 90, 4), np.arange(90) % 3
    names = np.array(["b", "NA", "-1"])[labels]
    for form in (names, names.tolist(), pd.Series(names), pd.Categorical(names), labels / 2, labels[:, None]):
        assert index(X, form) == pytest.approx(index(X, labels))
    assert index(X, ["b", -1, 7] * 30) == pytest.approx(index(X, [0, -1, 1] * 30))
    assert index(X, labels, max_memory="30KB") == pytest.approx(index(X, labels))


@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], "X has 3 rows"),
        ([0, 0, -1], "1 cluster"),
        ([0, 1, np.nan], "NaN at row 2"),
        (["a", np.nan, "b"], "row 1 holds nan"),
        (["a", None, "b"], "row 1 holds None"),
        (pd.Series(["a", "b", np.nan]), "row 2 holds nan"),
    ],
)
def test_bad_labels(index, labels, message):
    with pytest.raises(ValueError, match=message):
        index(np.eye(3), labels)


@pytest.mark.parametrize(
    "Z", [[[0, 1, 1, 2]], [[0, 1, 1, 2], [2, 3, 2, 2]], [[0, 1, 1, 2], [2, 9, 2, 3]], [[0, 1, np.nan, 2]] * 2, [1, 2]]
)
def test_a_bad_tree(Z):
    with pytest.raises(ValueError, match="Z"):
        gc.cophenetic_correlation(Z, np.eye(3))
