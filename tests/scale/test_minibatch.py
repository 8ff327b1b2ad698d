import numpy as np
import pytest
from sklearn import cluster

import gpuclust as gc
from tests.reference import blobs, decaying, rng, same_partition, squared_distances, unit

X = decaying(0, 3000, 24)


def test_partial_fit_is_macqueens_update(device):
    model, centres, counts = gc.MiniBatchKMeans(4, init=X[:4], device=device), X[:4].copy(), np.zeros(4)
    for step, batch in enumerate(np.split(X[:60], [20, 21, 45])):
        weights = rng(step).uniform(0.5, 2, len(batch)) * 10.0**step
        model.partial_fit(batch, sample_weight=weights)
        for row, weight, nearest in zip(batch, weights, squared_distances(batch, centres).argmin(axis=1), strict=True):
            counts[nearest] += weight
            centres[nearest] += weight / counts[nearest] * (row - centres[nearest])
        np.testing.assert_allclose(model.cluster_centers_, centres, atol=1e-12)
    np.testing.assert_allclose(model.counts_, counts)
    assert model.n_steps_ == 4


def test_a_saved_model_goes_on_learning(tmp_path):
    model = gc.MiniBatchKMeans(5, metric="cosine", random_state=0, device="cpu").partial_fit(X[:500])
    model.save(tmp_path / "m.npz")
    centres = [each.partial_fit(X[500:]).cluster_centers_ for each in (model, gc.load(tmp_path / "m.npz", "cpu"))]
    assert np.array_equal(*centres)
    np.testing.assert_allclose(centres[0], unit(centres[0]))
    with pytest.raises(ValueError, match="24 features"):
        model.partial_fit(X[:, :3])
    with pytest.raises(ValueError, match="has 5 centres"):
        model.set_params(n_clusters=6).partial_fit(X)


def test_labels_and_inertia_cover_all_the_rows_and_match_scikit_learns():
    ours, theirs = (
        [method(40, batch_size=256, random_state=seed).fit(X) for seed in range(3)]
        for method in (gc.MiniBatchKMeans, cluster.MiniBatchKMeans)
    )
    squares = squared_distances(X, ours[0].cluster_centers_)
    assert np.array_equal(ours[0].labels_, squares.argmin(axis=1))
    assert ours[0].inertia_ == pytest.approx(squares.min(axis=1).sum())
    assert sum(model.inertia_ for model in ours) <= sum(model.inertia_ for model in theirs)


def test_a_centre_that_gets_no_rows_is_moved():
    rows, y = blobs(1, [300] * 3, 4, 0.05)
    options = {"init": [rows[0], rows[300], [99] * 4], "batch_size": 50, "random_state": 0, "device": "cpu"}
    assert same_partition(gc.MiniBatchKMeans(3, **options).fit_predict(rows), y)
    assert len(set(gc.MiniBatchKMeans(3, reassignment_ratio=0, **options).fit_predict(rows))) == 2


def test_each_way_to_stop():
    options = {"n_clusters": 3, "batch_size": 100, "max_iter": 4, "random_state": 0, "device": "cpu"}
    assert gc.MiniBatchKMeans(max_no_improvement=None, **options).fit(X).n_steps_ == 120
    assert gc.MiniBatchKMeans(max_no_improvement=1, **options).fit(X).n_steps_ < 60
    model = gc.MiniBatchKMeans(max_no_improvement=None, tol=0.1, compute_labels=False, **options).fit(X)
    assert model.n_steps_ < 60
    assert not hasattr(model, "labels_")
