import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.neighbors import kneighbors_graph

import gpuclust as gc
from tests.density.textbook import between_distances, clumps, distances, same_clusters
from tests.reference import blobs, means, rng, unit


def picture():
    """Two bright squares of one shade, which do not touch, on a dark ground."""
    truth = np.zeros((20, 30), int)
    truth[3:10, 3:12], truth[8:17, 18:27] = 1, 2
    return ((truth > 0) + 0.03 * rng(0).normal(size=truth.shape)).reshape(-1, 1), truth.ravel()


@pytest.mark.parametrize("criterion", ["mean", "neighbor"])
def test_an_image_grid(device, criterion):
    X, truth = picture()
    chosen = {"connectivity": grid_to_graph(20, 30), "criterion": criterion, "device": device}
    assert same_clusters(gc.RegionGrowing(0.3, **chosen).fit_predict(X), truth)
    seeds = [np.argmax(truth == 2), np.argmax(truth == 1)]
    assert np.array_equal(gc.RegionGrowing(0.3, seeds=seeds, **chosen).fit_predict(X), np.array([-1, 1, 0])[truth])


def test_equal_neighbours_give_scipys_labelling():
    image = rng(1).integers(0, 2, (15, 15))
    labels = gc.RegionGrowing(0, connectivity=grid_to_graph(15, 15).toarray(), criterion="neighbor").fit_predict(
        image.reshape(-1, 1)
    )
    assert same_clusters(labels, (ndimage.label(image)[0] + 1000 * ndimage.label(1 - image)[0]).ravel())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("d", [3, 24])
def test_the_neighbor_criterion_gives_the_short_edges_components(device, d, metric):
    X = clumps(d, 150, d)
    D = distances(X, metric)
    threshold, graph = between_distances(D, 0.04), kneighbors_graph(X, 4, metric=metric).toarray()
    model = gc.RegionGrowing(threshold, criterion="neighbor", n_neighbors=4, metric=metric, device=device).fit(X)
    assert same_clusters(model.labels_, connected_components(graph * (threshold >= D), directed=False)[1])
    assert np.array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("seed", range(6))
def test_regions_are_connected_and_can_grow_no_further(device, seed, metric):
    X = clumps(seed, 150, [3, 20][seed % 2])
    graph = kneighbors_graph(X, 10, metric=metric).toarray()
    graph, threshold = graph + graph.T > 0, np.quantile(distances(X, metric), 0.06)
    seeds = [3, 50, 90, 120] if seed < 3 else "auto"
    labels = gc.RegionGrowing(threshold, seeds=seeds, metric=metric, device=device).fit_predict(X)
    assert labels[seeds].tolist() == [0, 1, 2, 3] if seed < 3 else labels.min() == 0
    centres = means((unit(X) if metric == "cosine" else X)[labels >= 0], labels[labels >= 0])
    for region, to_mean in enumerate(distances(centres, metric, X)):
        inside, free = labels == region, labels < 0 if seed < 3 else labels > region
        assert connected_components(graph[np.ix_(inside, inside)])[0] == 1
        assert (to_mean[graph[inside].any(axis=0) & free] > threshold).all()


def test_the_mean_stops_a_drift_that_neighbours_follow():
    X, chain = np.arange(20.0)[:, None], grid_to_graph(20, 1)
    assert not gc.RegionGrowing(3, seeds=[0], connectivity=chain, criterion="neighbor").fit_predict(X).any()
    assert gc.RegionGrowing(3, seeds=[0], connectivity=chain).fit_predict(X).tolist() == [0] * 6 + [-1] * 14


@pytest.mark.parametrize("criterion", ["mean", "neighbor"])
def test_a_contested_row_goes_to_the_nearer_region(criterion):
    model = gc.RegionGrowing(99, seeds=[0, 4], connectivity=grid_to_graph(5, 1), criterion=criterion)
    assert model.fit_predict([[0], [7], [8], [9], [10]]).tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize("criterion", ["mean", "neighbor"])
def test_defaults_and_new_rows(device, criterion):
    X, y = blobs(2, [60] * 4, 24, 0.1)
    stray = X[:1] + 9
    model = gc.RegionGrowing(criterion=criterion, min_cluster_size=5, device=device).fit(np.vstack([X[::2], stray]))
    assert same_clusters(model.labels_, [*y[::2], -1])
    assert (model.predict(X[1::2]) == model.labels_[:-1]).mean() > 0.95
    assert (model.predict(X[:2] - 3) == -1).all()


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"seeds": [0, 3]}, "names row 3, but X has rows 0 to 2"),
        ({"seeds": [1, 1]}, "row 1 more than once"),
        ({"seeds": [[0.5, 1, 2]]}, "list of row numbers"),
        ({"seeds": "random"}, "list of row numbers"),
        ({"connectivity": np.eye(4)}, r"shape \(4, 4\), but X calls for \(3, 3\)"),
    ],
)
def test_bad_seeds_and_graphs(chosen, message):
    with pytest.raises(ValueError, match=message):
        gc.RegionGrowing(1, **chosen).fit(np.eye(3))
