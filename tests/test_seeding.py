"""The quality of the default start."""

import numpy as np
import pytest
from sklearn import cluster

import gpuclust as gc
from benchmarks.datasets import planar_clusters
from gpuclust.partitional import runs
from tests.reference import blobs, decaying, same_partition


def test_nine_runs_in_ten_find_the_true_planar_clusters():
    found = []
    for layout in ("touching", "unbalanced"):
        for k in (8, 20, 50):
            X, truth = planar_clusters(k, layout, seed=100)
            best = cluster.KMeans(k, init=truth).fit(X).inertia_
            found += [gc.KMeans(k, random_state=seed, device="cpu").fit(X).inertia_ <= 1.01 * best for seed in range(5)]
    assert np.mean(found) >= 0.9


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_local_search_mends_a_start_that_lloyd_cannot(device, monkeypatch, metric):
    X, truth = blobs(0, [20] * 6, 24, 0.1)
    trap = X[[0, 1, 2, 20, 40, 60]]  # three centres in the first cluster
    assert not same_partition(gc.KMeans(6, init=trap, metric=metric, device=device).fit_predict(X), truth)
    monkeypatch.setattr(runs, "kmeans_plus_plus", lambda search, *_: search.rows.take(np.array([0, 1, 2, 20, 40, 60])))
    assert same_partition(gc.KMeans(6, metric=metric, device=device).fit_predict(X), truth)


def test_inertia_in_high_dimension_is_no_worse_than_scikit_learns():
    X = decaying(1, 4000, 64).astype(np.float32)
    ours, theirs = (
        [kind(60, random_state=s).fit(X).inertia_ for s in range(3)] for kind in (gc.KMeans, cluster.KMeans)
    )
    assert np.mean(ours) <= 1.002 * np.mean(theirs)


def test_as_many_clusters_as_rows(device):
    model = gc.KMeans(20, random_state=0, device=device).fit(decaying(2, 20, 5))
    assert sorted(model.labels_) == list(range(20))
