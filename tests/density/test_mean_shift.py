import numpy as np
import pytest
from sklearn import cluster

import gpuclust as gc
from gpuclust.density import mean_shift
from gpuclust.scans import weighted
from tests.density.textbook import clumps, distances, lattice, same_clusters
from tests.reference import blobs, rng, unit


def assert_follows_scikit_learn(X, device, **chosen):
    ours, theirs = gc.MeanShift(device=device, **chosen).fit(X), cluster.MeanShift(**chosen).fit(X.astype(float))
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-9, atol=1e-12)
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert ours.n_iter_ == theirs.n_iter_
    assert np.array_equal(ours.predict(X), ours.labels_)


@pytest.mark.parametrize("chosen", [{}, {"cluster_all": False}, {"max_iter": 1}, {"seeds": 20}], ids=str)
@pytest.mark.parametrize(("d", "bandwidth"), [(2, 0.7), (24, 3.5)])
def test_the_flat_kernel_follows_scikit_learn(device, d, bandwidth, chosen):
    X = clumps(d, 100, d).astype(np.float32)
    seeds = {"seeds": np.vstack([X[:20] + 0.01, X[:1] + 99]).astype(float)} if "seeds" in chosen else {}
    assert_follows_scikit_learn(X, device, bandwidth=bandwidth, **chosen | seeds)


@pytest.mark.parametrize("d", [2, 20])
def test_rows_exactly_a_bandwidth_away_count(device, d):
    X = lattice(0, 80, d) + 1000
    model = gc.MeanShift(2, seeds=X[:1], max_iter=0, device=device).fit(X)
    np.testing.assert_allclose(model.cluster_centers_[0], X[distances(X)[0] <= 2].mean(axis=0, dtype=float), rtol=1e-14)


def test_batches_and_tiles_do_not_matter(monkeypatch):
    monkeypatch.setattr(mean_shift, "_BATCH_FLOATS", 600)
    assert_follows_scikit_learn(clumps(1, 700, 2), "cpu", bandwidth=1.5)


@pytest.mark.parametrize(("d", "bandwidth"), [(2, 0.7), (24, 3.5)])
def test_listed_neighbourhoods_give_the_same_sums(monkeypatch, d, bandwidth):
    for name, value in {"_MANY_POINTS": 16, "_FEW_PAIRS": 1, "_MOST_PAIRS": 1, "_BLOCK_FLOATS": 100}.items():
        monkeypatch.setattr(weighted, name, value)
    assert_follows_scikit_learn(clumps(d, 200, d), "cpu", bandwidth=bandwidth)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("d", [3, 24])
def test_gaussian_centres_are_fixed_points(device, d, metric):
    X, y = blobs(2, [50, 40, 30], d, 0.2, 3.0)
    model = gc.MeanShift(kernel="gaussian", metric=metric, device=device).fit(X)
    assert same_clusters(model.labels_, y)
    X, spread = (unit(X), np.sqrt(2 * model.bandwidth_)) if metric == "cosine" else (X, model.bandwidth_)
    weights = np.exp(-(distances(model.cluster_centers_, Y=X) ** 2) / (2 * spread**2))
    means = unit(weights @ X) if metric == "cosine" else weights @ X / weights.sum(axis=1, keepdims=True)
    assert np.linalg.norm(means - model.cluster_centers_, axis=1).max() < 1e-3 * spread
    on_cpu = gc.MeanShift(kernel="gaussian", metric=metric, device="cpu").fit(X)
    np.testing.assert_allclose(model.cluster_centers_, on_cpu.cluster_centers_, atol=1e-9)


def test_the_bandwidth_is_scikit_learns_where_no_gap_shows():
    X = rng(3).normal(size=(300, 5))
    assert gc.MeanShift().fit(X).bandwidth_ == pytest.approx(cluster.estimate_bandwidth(X))


@pytest.mark.parametrize("kernel", ["flat", "gaussian"])
@pytest.mark.parametrize("bin_seeding", [False, True])
def test_defaults_find_many_clusters_in_high_dimension(kernel, bin_seeding):
    X, y = blobs(4, [40] * 20, 384, 0.5)
    assert same_clusters(gc.MeanShift(kernel=kernel, bin_seeding=bin_seeding, device="cpu").fit_predict(unit(X)), y)


def test_min_bin_freq_drops_lonely_seeds():
    X, _ = blobs(5, [50, 50, 1], 30, 0.05)
    assert len(gc.MeanShift(1, bin_seeding=True).fit(X).cluster_centers_) == 3
    assert len(gc.MeanShift(1, bin_seeding=True, min_bin_freq=2).fit(X).cluster_centers_) == 2
    with pytest.raises(ValueError, match="no seed stands for min_bin_freq=99"):
        gc.MeanShift(1, bin_seeding=True, min_bin_freq=99).fit(X)


@pytest.mark.parametrize("kernel", ["flat", "gaussian"])
def test_rows_that_are_all_duplicates(kernel):
    assert same_clusters(
        gc.MeanShift(kernel=kernel).fit_predict(np.repeat([[0.1], [0.7]], 21, 0)), np.repeat([0, 1], 21)
    )


def test_unusable_seeds():
    with pytest.raises(ValueError, match="no row is within reach of any seed"):
        gc.MeanShift(1, seeds=[[50, 50]]).fit(np.eye(2))
    with pytest.raises(ValueError, match=r"seeds has shape \(1, 3\)"):
        gc.MeanShift(1, seeds=[[0, 0, 0]]).fit(np.eye(2))
