from itertools import permutations

import numpy as np
import pytest

import gpuclust as gc
from tests.reference import blobs, decaying, means, rng, same_partition

X = decaying(0, 200, 6)


@pytest.mark.parametrize(("init", "metric"), [("k-means++", "euclidean"), ("random", "cosine")])
def test_memberships_are_the_votes_of_aligned_k_means_runs(init, metric):
    weights, options = rng(0).random(200), {"init": init, "metric": metric, "device": "cpu"}
    model = gc.ECFMeans(4, 10, random_state=0, **options).fit(X, sample_weight=weights)
    runs = [
        gc.KMeans(4, n_init=1, random_state=seed, **options).fit(X, sample_weight=weights) for seed in model.run_seeds_
    ]
    best, votes = min(runs, key=lambda run: run.inertia_).labels_, np.zeros((200, 4))
    for run in runs:
        renumbered = (np.array(order)[run.labels_] for order in permutations(range(4)))
        votes += np.eye(4)[max(renumbered, key=lambda labels: weights @ (labels == best))]
    assert np.array_equal(model.membership_, votes / 10)
    assert np.array_equal(model.predict_proba(X), votes / 10)
    assert np.array_equal(model.labels_, votes.argmax(axis=1))
    assert 0 < model.stability_ == pytest.approx(np.average(votes.max(axis=1) == 10, weights=weights)) != 1
    second, first = np.sort(votes)[:, -2:].T
    for lead in range(11):
        assert np.array_equal(model.fuzzy_outliers(lead / 10), first - second <= lead)


def test_clear_clusters_are_stable():
    rows, y = blobs(1, [30] * 5, 20, 0.1)
    model = gc.ECFMeans(5, random_state=0, device="cpu").fit(rows)
    assert same_partition(model.labels_, y)
    assert model.stability_ == 1
    assert not model.fuzzy_outliers(0.99).any()
    np.testing.assert_allclose(model.cluster_centers_, means(rows, model.labels_))


def test_predict_repeats_the_votes_of_rows_that_are_level_between_centres():
    grid = rng(2).integers(0, 4, (30, 2))
    for seed in range(10):
        model = gc.ECFMeans(5, 8, init="random", max_iter=1, random_state=seed, device="cpu").fit(grid)
        assert np.array_equal(model.predict_proba(grid), model.membership_)


def test_a_bad_margin_is_named():
    with pytest.raises(ValueError, match="o must be"):
        gc.ECFMeans(2, 2, device="cpu").fit(X).fuzzy_outliers(-0.1)
