import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.exceptions import ConvergenceWarning

import gpuclust as gc
from gpuclust.backends.cpu import floors
from gpuclust.partitional.medoids.state import Medoids
from gpuclust.scans.metric import resolve_metric
from gpuclust.scans.opening import as_source, open_scans
from tests.density.textbook import METRICS
from tests.partitional.textbook import eager_swaps, losses_after_swaps, pam_case
from tests.reference import blobs, decaying, rng, same_partition

FROM_R = json.loads(Path(__file__).with_name("pam.json").read_text())["medoids"]
METHODS = ["fasterpam", "pam", "sampled"]


def distances(X, metric="euclidean"):
    X = np.asarray(X, np.float64)
    X = X != 0 if metric == "jaccard" else X
    D = cdist(X, X, {"manhattan": "cityblock"}.get(metric, metric), **{"p": 3} if metric == "minkowski" else {})
    return D * (1 - np.eye(len(X)))


def assert_swap_optimum(model, D):
    to_medoids = D[model.medoid_indices_]
    assert (np.diff(model.medoid_indices_) > 0).all()
    assert model.inertia_ == pytest.approx(to_medoids.min(axis=0).sum(), rel=1e-9)
    assert to_medoids[model.labels_, np.arange(len(D))] == pytest.approx(to_medoids.min(axis=0), rel=1e-9)
    assert losses_after_swaps(D, model.medoid_indices_).min() >= model.inertia_ * (1 - 1e-9)


@pytest.mark.parametrize("seed", range(len(FROM_R)))
def test_pam_gives_rs_medoids(seed):
    X, k, metric = pam_case(seed)
    expected = [int(row) for row in FROM_R[seed].split()]
    assert gc.KMedoids(k, metric=metric, method="pam", device="cpu").fit(X).medoid_indices_.tolist() == expected
    assert (
        gc.KMedoids(k, metric="precomputed", method="pam").fit(distances(X, metric)).medoid_indices_.tolist()
        == expected
    )


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_pam_settles_ties_alike_on_a_gpu(gpu, seed):
    X, k, metric = pam_case(seed)
    found = gc.KMedoids(k, metric=metric, method="pam", device=gpu).fit(X).medoid_indices_
    assert " ".join(map(str, found)) == FROM_R[seed]


@pytest.mark.parametrize(("d", "k"), [(2, 1), (2, 9), (24, 2), (24, 12)])
def test_fasterpam_makes_the_plain_algorithms_swaps(device, d, k):
    X, start = decaying(k, 110, d).astype(np.float32), np.arange(k)
    model = gc.KMedoids(k, init=start, random_state=5, device=device).fit(X)
    assert model.medoid_indices_.tolist() == eager_swaps(distances(X), start, np.random.RandomState(5).permutation(110))


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_reaches_one_swap_optimum(device, metric):
    X = (rng(1).integers(0, 4, (70, 20)) / 10).astype(np.float32)  # full of near-ties
    options = {"metric": metric, "metric_params": {"p": 3} if metric == "minkowski" else None, "random_state": 0}
    model = gc.KMedoids(4, device=device, **options).fit(X)
    assert_swap_optimum(model, distances(X, metric))
    assert np.array_equal(model.labels_, gc.KMedoids(4, device="cpu", **options).fit(X).predict(X))
    np.testing.assert_allclose(model.transform(X), distances(X, metric)[:, model.medoid_indices_], atol=1e-12)
    assert model.score(X) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("skew", [0, 1e-4, 5e-3])
@pytest.mark.parametrize("scale", [1, 1e-44, 1e-50])
def test_a_precomputed_matrix_with_uneven_halves_and_tiny_entries(scale, skew):
    D = distances(rng(2).normal(size=(150, 3))) * scale * (1 + skew * rng(3).random((150, 150)))
    D[0, 1:] = D[1:, 0] = 6
    model = gc.KMedoids(6, metric="precomputed", random_state=0).fit(D)
    D = np.minimum(D, D.T)
    assert losses_after_swaps(D, model.medoid_indices_).min() >= model.inertia_ * (1 - 1e-9)


def awkward(seed):
    random = rng(seed)
    n, d = random.integers(20, 260), random.choice([1, 3, 17, 40])
    X = blobs(seed, random.multinomial(n, random.dirichlet(np.ones(6))), d, 10.0 ** random.integers(-7, 1))[0]
    X[random.integers(n, size=seed % 3)] *= 10.0 ** random.integers(1, 9)
    X = X[random.integers(n, size=n)] if seed % 4 == 0 else X
    X = (X + 1000 * (seed % 5 == 0)) * 10.0 ** random.choice([-25, 0, 0, 20])
    return X.astype(random.choice(["f4", "f8"])), int(random.choice([1, 2, 3, 6, 15, n // 2]))


@pytest.mark.parametrize("method", ["fasterpam", "pam"])
@pytest.mark.parametrize("seed", range(40))
def test_a_swap_optimum_among_outliers_copies_and_extreme_scales(seed, method):
    X, k = awkward(seed)
    assert_swap_optimum(gc.KMedoids(k, method=method, random_state=seed, device="cpu").fit(X), distances(X))


@pytest.mark.parametrize("seed", range(8))
def test_no_bound_is_above_the_true_change(device, seed):
    X, k = awkward(seed + 100)
    X, metric, random = X[:90], resolve_metric("euclidean"), rng(seed)
    D, n = distances(X), len(X)
    with open_scans(as_source(X, metric), metric, device, None) as search:
        medoids = Medoids(search, np.arange(n))
        medoids.place(random.choice(n, min(k, 9), replace=False))
        for _ in range(6):  # bad swaps too, which carry medoids out of the rows' reach
            row = random.choice(np.setdiff1d(np.arange(n), medoids.chosen))
            medoids.swap(random.integers(len(medoids.chosen)), row, medoids.distances_from(row))
            assert medoids.loss == pytest.approx(D[medoids.chosen].min(axis=0).sum())
            bounds = medoids.lines_at(0)[0].bounds(medoids.standing, 0, -np.inf)
            assert (
                bounds + medoids.loss <= losses_after_swaps(D, medoids.chosen).min(axis=0) + 1e-12 * medoids.loss
            ).all()


@pytest.mark.parametrize("kept", [0, 2e6])
@pytest.mark.parametrize("d", [4, 32])
def test_the_pairs_that_are_kept_change_nothing(monkeypatch, d, kept):
    X = decaying(2, 2100, d).astype(np.float32)
    model = gc.KMedoids(12, random_state=0, device="cpu").fit(X)
    assert_swap_optimum(model, distances(X))
    monkeypatch.setattr(floors, "_MOST_KEPT", kept)
    assert np.array_equal(gc.KMedoids(12, random_state=0, device="cpu").fit(X).medoid_indices_, model.medoid_indices_)


def test_no_matrix_under_a_cap():
    X, model = decaying(3, 4000, 32).astype(np.float32), gc.KMedoids(3, random_state=0, device="cpu", max_memory="12MB")
    model.fit(X[:2000])
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 14e6


@pytest.mark.parametrize("method", METHODS)
def test_precomputed_distances_and_a_function_give_the_rows_answer(method):
    X, new = rng(4).normal(size=(70, 3)), rng(5).normal(size=(9, 3))
    options = {"method": method, "sample_size": 30, "random_state": 1, "device": "cpu"}
    expected = gc.KMedoids(4, metric="manhattan", **options).fit(X)
    assert np.array_equal(expected.cluster_centers_, X[expected.medoid_indices_])
    for D in (distances(X, "manhattan"), pdist(X, "cityblock")):
        model = gc.KMedoids(4, metric="precomputed", **options).fit(D)
        assert np.array_equal(model.medoid_indices_, expected.medoid_indices_)
        assert np.array_equal(model.predict(cdist(new, X, "cityblock")), expected.predict(new))
        assert np.allclose(model.transform(cdist(new, X, "cityblock")), expected.transform(new))
        assert model.cluster_centers_ is None
    model = gc.KMedoids(4, metric=lambda a, b: np.abs(a - b).sum() - 1e-16, **options).fit(X)
    assert np.array_equal(model.labels_, expected.labels_)


@pytest.mark.parametrize("method", ["fasterpam", "pam"])
def test_dissimilarities_that_are_no_metric(method):
    D = np.triu(rng(6).integers(0, 30, (60, 60)) ** 3, 1) / 1
    assert_swap_optimum(gc.KMedoids(3, metric="precomputed", method=method, random_state=0).fit(D + D.T), D + D.T)


def test_a_graph_and_an_infinite_distance_are_refused():
    with pytest.raises(TypeError, match="sparse"):
        gc.KMedoids(2, metric="precomputed").fit(sparse.csr_array(distances(rng(0).random((9, 2)))))
    with pytest.raises(ValueError, match="too large"):
        gc.KMedoids(2, metric=lambda a, b: np.inf).fit(rng(0).random((9, 2)))


def test_sampled_speaks_of_all_the_rows_and_finds_rare_groups():
    X, y = blobs(7, [6000, 6000, 8, 8], 8, 0.01, 20.0)
    model = gc.KMedoids(4, method="sampled", sample_size=100, random_state=0, device="cpu").fit(X)
    to_medoids = cdist(X, X[model.medoid_indices_])
    assert np.array_equal(model.labels_, to_medoids.argmin(axis=1))
    assert model.inertia_ == pytest.approx(to_medoids.min(axis=1).sum())
    assert same_partition(model.labels_, y)


def test_more_samples_never_do_worse():
    X = decaying(8, 900, 20)
    losses = [
        gc.KMedoids(6, method="sampled", sample_size=60, n_samples=count, random_state=0, device="cpu").fit(X).inertia_
        for count in (1, 3, 12)
    ]
    assert losses[0] >= losses[1] >= losses[2] < losses[0]


@pytest.mark.parametrize("method", METHODS)
def test_heavy_duplicates(method):
    X, options = np.repeat(rng(21).normal(size=(4, 8)), [17, 1, 1, 1], axis=0), {"method": method, "device": "cpu"}
    assert {gc.KMedoids(4, random_state=seed, **options).fit(X).inertia_ for seed in range(5)} == {0}
    for k in (5, 20):
        with pytest.warns(gc.DegenerateClusteringWarning, match=f"only 4 of the {k}"):
            model = gc.KMedoids(k, **options).fit(X)
        assert len(set(model.medoid_indices_)) == k
        assert np.array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("method", ["fasterpam", "pam"])
def test_a_fit_that_max_iter_cuts_short_says_so(method):
    X, options = decaying(9, 200, 5), {"method": method, "init": np.arange(8), "random_state": 0, "device": "cpu"}
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        short = gc.KMedoids(max_iter=1, **options).fit(X)
    whole = gc.KMedoids(**options).fit(X)
    assert short.n_iter_ == 1 < whole.n_iter_
    assert short.inertia_ > whole.inertia_
