import tracemalloc
import warnings

import numpy as np
import pytest
from sklearn.datasets import load_iris

import gpuclust as gc
from gpuclust.backends.protocol import Kind, stored_as
from gpuclust.data.inputs import Matrix, as_matrix
from gpuclust.data.rows import workspace
from gpuclust.partitional import fuzzy
from gpuclust.scans import fuzzy as steps
from tests.partitional.textbook import fuzzy_c_means, memberships
from tests.reference import blobs, decaying, means, rng, squared_distances, unit


@pytest.fixture
def rough(monkeypatch):
    """Takes rough steps on small inputs too."""
    monkeypatch.setattr(steps, "LEAST_ROUGH_WORK", 0)


def assert_textbook(device, X, start, m, tolerance, weights=None, metric="euclidean"):
    model = gc.FuzzyCMeans(len(start), m=m, init=start, max_iter=2, tol=0, metric=metric, device=device)
    model.fit(X, sample_weight=weights)
    centres, objective = fuzzy_c_means(X, start, m, 2, weights, metric == "cosine")
    rows = unit(X) if metric == "cosine" else X
    np.testing.assert_allclose(model.predict_proba(X), memberships(rows, centres, m), atol=tolerance)
    np.testing.assert_allclose(model.cluster_centers_, centres, atol=tolerance * np.std(rows - centres[0]))
    assert model.objective_ == pytest.approx(objective, rel=tolerance)
    assert np.array_equal(model.labels_, squared_distances(rows, model.cluster_centers_).argmin(axis=1))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("d", "m"), [(3, 2), (3, 5.5), (40, 1.1)])
def test_bezdeks_iteration(device, d, m, metric):
    X = decaying(0, 150, d)
    assert_textbook(device, X, X[:6] + 0.01, m, 1e-10, rng(0).integers(0, 4, 150) * 1e-7, metric)


@pytest.mark.parametrize(
    ("n", "d", "k", "m", "metric"), [(1100, 17, 3, 2, "cosine"), (200, 130, 131, 1.05, "euclidean")]
)
def test_rough_steps(device, rough, n, d, k, m, metric):
    X = decaying(1, n, d).astype(np.float32)
    assert_textbook(device, X, (X[:k] + X[-k:]) / 2, m, 1e-4, rng(1).uniform(0, 3, n), metric)


def awkward(seed):
    random = rng(seed)
    X, y = blobs(seed, [40] * 4, 24, 10.0 ** random.integers(-4, 1))
    X[:: 1 + seed % 2 * 70] += 0 if seed % 3 else 10.0 ** random.integers(1, 6)  # an offset, or outliers
    X = (X * 10.0 ** random.choice([-15, 0, 15])).astype(np.float32)
    return X, np.vstack([means(X, y), X[[5, 6]].mean(axis=0, dtype=float) * (1 + 1e-9)])


def rough_pull_is_right(device, matrix, centres, m, **options):
    weights = np.linspace(0.1, 1, len(matrix.values))
    with workspace(device, options.get("max_memory")) as space:
        stepper = steps.FuzzySteps(space.load(matrix), len(centres), weights, np.abs(centres).max(), precise=False)
        pulls = [stepper.pull(centres, m) for _ in range(options.get("repeats", 1))]
    X = matrix.floats().astype(np.float64)
    shares = memberships(X, centres, m) ** m * weights[:, None]
    for pull in pulls:
        np.testing.assert_allclose(pull.weights, shares.sum(axis=0), rtol=1e-4, atol=1e-280)
        errors = np.linalg.norm(pull.rows - shares.T @ X - np.outer(pull.weights - shares.sum(axis=0), X[1]), axis=1)
        assert (errors <= 1e-4 * shares.T @ np.linalg.norm(X - X[1], axis=1) + 1e-250).all()
        assert pull.cost == pytest.approx((shares * squared_distances(X, centres)).sum(), rel=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_rough_steps_leave_out_the_rows_that_they_would_spoil(device, rough, seed):
    X, centres = awkward(seed)
    rough_pull_is_right(device, as_matrix(X), centres, [1.02, 1.3, 2.0, 12.0][seed % 4])


@pytest.mark.parametrize("kind", [Kind.FLOAT16, Kind.BFLOAT16, Kind.INT8])
def test_rough_steps_read_narrow_rows(device, rough, kind):
    X = rng(2).integers(-50, 50, (60, 20))
    rough_pull_is_right(device, Matrix(stored_as(X, kind), kind, "X", True), X[:3] / 3, 1.5)


@pytest.mark.parametrize("max_memory", ["400KB", "3MB"])
def test_rough_steps_in_chunks(gpu, rough, max_memory):
    X = decaying(3, 2100, 17).astype(np.float32)
    rough_pull_is_right(gpu, as_matrix(X), X[:2] / np.float64(3), 1.5, max_memory=max_memory, repeats=2)


def test_the_published_centres_of_iris():
    model = gc.FuzzyCMeans(3, tol=1e-7, random_state=0, device="cpu").fit(load_iris().data)
    published = [[5.004, 3.414, 1.483, 0.254], [5.889, 2.761, 4.364, 1.397], [6.775, 3.052, 5.647, 2.054]]
    assert model.m_ == 2
    np.testing.assert_allclose(sorted(model.cluster_centers_.tolist()), published, atol=1e-3)


@pytest.mark.parametrize("m", [1 + 1e-9, 1.001, 2, 300])
def test_any_m_and_rows_on_centres(device, m):
    X, _ = blobs(13, [20] * 3, 8, 0.003, 0.01)
    model = gc.FuzzyCMeans(3, m=m, init=X[::20], max_iter=3, device=device).fit(X)
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)
    assert np.array_equal(model.predict_proba(model.cluster_centers_), np.eye(3))
    model.cluster_centers_[1] = model.cluster_centers_[0]
    assert model.predict_proba(model.cluster_centers_[:1]).tolist() == [[0.5, 0.5, 0]]


def test_m_near_one_is_k_means():
    X = decaying(4, 300, 10)
    soft = gc.FuzzyCMeans(5, m=1 + 1e-9, init=X[:5], tol=1e-9, device="cpu").fit(X)
    np.testing.assert_allclose(soft.cluster_centers_, gc.KMeans(5, init=X[:5], tol=0).fit(X).cluster_centers_)


@pytest.mark.parametrize("k", [5, 20, 100, 500])
def test_the_default_keeps_centres_apart_where_m_of_2_merges_them(k):
    X = unit(decaying(5, 2500, 96) + 0.1 * rng(5).normal(size=(2500, 96))).astype(np.float32)
    options = {"max_iter": 40, "random_state": 0, "device": "cpu"}
    with warnings.catch_warnings(action="error"):
        model = gc.FuzzyCMeans(k, **options).fit(X)
    with pytest.warns(gc.DegenerateClusteringWarning, match="collapsed.* m=2,.*m='auto'") as caught:
        usual = gc.FuzzyCMeans(k, m=2, **options).fit(X)
    assert caught[0].filename == __file__
    assert 1 < model.m_ < usual.m_ == 2
    assert model.predict_proba(X).max(axis=1).mean() > 0.4
    gaps = [
        np.sort(squared_distances(*[fit.cluster_centers_] * 2))[:, 1].min()
        for fit in (model, gc.KMeans(k, **options).fit(X))
    ]
    assert gaps[0] > 0.1 * gaps[1]


def test_m_comes_from_the_collapse_bound():
    X = decaying(6, 400, 30)
    top = np.linalg.eigvalsh((centred := unit(X - X.mean(axis=0))).T @ centred / 400)[-1]
    assert gc.FuzzyCMeans(2, device="cpu").fit(X).m_ - 1 == pytest.approx(0.4 * (1 / (1 - 2 * top) - 1), rel=0.05)


def test_m_is_lowered_when_two_groups_hide_the_rest(monkeypatch):
    X = rng(7).normal(size=(400, 60)) + np.repeat([[0], [9]], 200, axis=0)  # the bound alone would allow 2
    with warnings.catch_warnings(action="error"):
        assert gc.FuzzyCMeans(6, random_state=0, device="cpu").fit(X).m_ < 1.2
    monkeypatch.setattr(fuzzy, "LEAST_M", 2)
    with pytest.warns(gc.DegenerateClusteringWarning, match="collapsed.* m=2,"):
        gc.FuzzyCMeans(6, random_state=0, device="cpu").fit(X)


def test_too_few_distinct_rows_are_reported():
    with pytest.warns(gc.DegenerateClusteringWarning, match="only 2 of the 3"):
        gc.FuzzyCMeans(3, device="cpu").fit([[0.1], [0.1], [0.1], [4], [4]])


def test_weights_are_repeats():
    X, weights = decaying(8, 90, 20), rng(8).integers(0, 4, 90)
    a, b = (gc.FuzzyCMeans(3, init=X[:3], device="cpu") for _ in range(2))
    a.fit(X, sample_weight=weights), b.fit(np.repeat(X, weights, axis=0))
    assert (a.m_, a.n_iter_, a.objective_) == pytest.approx((b.m_, b.n_iter_, b.objective_))
    np.testing.assert_allclose(a.cluster_centers_, b.cluster_centers_)


def test_top_memberships(device, monkeypatch):
    monkeypatch.setattr(fuzzy, "_BLOCK_FLOATS", 300)
    X = decaying(9, 80, 20)
    model = gc.FuzzyCMeans(9, m=1.002, max_iter=2, random_state=0, device="cpu").fit(X).set_params(device=device)
    clusters, shares = model.top_memberships(X, 4)
    assert np.array_equal(clusters, squared_distances(X, model.cluster_centers_).argsort(axis=1)[:, :4])
    np.testing.assert_allclose(shares, np.take_along_axis(model.predict_proba(X), clusters, axis=1), rtol=1e-8)
    assert model.top_memberships(X, 99)[1].shape == (80, 9)


def test_a_fit_holds_no_n_by_k_array():
    X = rng(10).normal(size=(60_000, 20)).astype(np.float32)
    model = gc.FuzzyCMeans(1000, m=1.1, init=X[:1000], max_iter=1, device="cpu")
    model.fit(X[:4000])
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60_000 * 1000
