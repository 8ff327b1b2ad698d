import numpy as np
import pytest

import gpuclust as gc
from gpuclust.partitional import qt, quality_threshold
from tests.density import textbook
from tests.density.textbook import METRICS, between_distances, clumps, distances, lattice, options
from tests.reference import blobs, rng


def assert_textbook(model, D):
    labels, diameters = textbook.quality_threshold(D, model.max_diameter_)
    assert np.array_equal(model.labels_, labels)
    np.testing.assert_allclose(model.diameters_, diameters, atol=1e-12)


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric(device, metric):
    X = clumps(0, 90, 24, metric)
    D = distances(X, metric)
    model = gc.QTClustering(between_distances(D, 0.1), device=device, **options(metric)).fit(X)
    assert_textbook(model, D)
    assert np.array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("seed", range(16))
def test_random_rows_and_limits(monkeypatch, seed):
    monkeypatch.setattr(quality_threshold, "_STEPS_A_CALL", 1)
    X = (lattice if seed % 2 else clumps)(seed, int(rng(seed).integers(1, 120)), [2, 2, 3, 20][seed % 4])
    D = distances(X)
    limit = rng(seed).choice([0, 1, 2, 3, 5, 8])
    assert_textbook(gc.QTClustering(limit, device="cpu").fit(X), D)
    assert_textbook(gc.QTClustering(limit, metric="precomputed").fit(D), D)


def test_small_clusters_are_noise():
    X = clumps(1, 200, 2)
    every, large = (gc.QTClustering(1.0, min_cluster_size=least).fit(X) for least in (1, 6))
    kept = np.bincount(every.labels_) >= 6
    assert 0 < kept.sum() < len(kept)
    assert np.array_equal(large.labels_, np.where(kept[every.labels_], every.labels_, -1))
    assert np.array_equal(large.diameters_, every.diameters_[kept])
    assert np.array_equal(large.predict(X), large.labels_)


def test_a_new_row_joins_only_if_the_diameter_holds():
    model = gc.QTClustering(2).fit([[0], [1], [1.5], [10]])
    assert model.predict([[2], [2.1], [-0.5], [12], [50]]).tolist() == [0, -1, 0, 1, -1]


def test_the_automatic_diameter_keeps_clear_groups_whole():
    X, y = blobs(2, [40] * 6, 32, 0.1)
    assert textbook.same_clusters(gc.QTClustering().fit_predict(X), y)


def test_a_loose_limit_is_refused_before_the_scan(device, monkeypatch):
    scanned = []
    pairs = qt.Neighbours.pairs
    monkeypatch.setattr(qt.Neighbours, "pairs", lambda *args: scanned.append(len(args[3])) or pairs(*args))
    with pytest.raises(MemoryError, match=r"about 2,000,000 pairs .* 160 MB.* lower max_diameter"):
        gc.QTClustering(99, max_memory="10MB", device=device).fit(rng(3).random((2000, 20)))
    assert max(scanned) < 200


def test_pairs_that_the_sample_misses_are_still_found_or_refused():
    X = np.repeat(10 * np.arange(2.0), [40, 3])[:, None]
    X = np.vstack([X, X])[:63]  # too few rows for the sample to mean much
    assert_textbook(gc.QTClustering(1).fit(X), distances(X))
    with pytest.raises(MemoryError, match="pairs of rows within reach"):
        gc.QTClustering(1, max_memory="20KB").fit(X)
