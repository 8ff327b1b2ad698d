import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpuclust as gc
from tests.density.textbook import METRICS
from tests.reference import rng, unit


def reference(X, Y, metric, p=2.5):
    X, Y = X.astype(np.float64), Y.astype(np.float64)
    if metric == "correlation":
        return reference(X - X.mean(1, keepdims=True), Y - Y.mean(1, keepdims=True), "cosine")
    if metric == "cosine":  # SciPy's own 1 - cos loses small distances
        return cdist(unit(X), unit(Y), "sqeuclidean") / 2
    if metric == "jaccard":
        return cdist(X != 0, Y != 0, metric)
    return cdist(X, Y, {"manhattan": "cityblock"}.get(metric, metric), **({"p": p} if metric == "minkowski" else {}))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_including_tiny_distances(device, metric, dtype):
    X = np.round(rng(0).normal(size=(70, 37)) * 2) / 2
    Y = np.vstack([X[:60] + 10 ** rng(1).uniform(-6, 0, (60, 1)) * rng(2).normal(size=(60, 37)), X[:7]])
    X, Y = X.astype(dtype), Y.astype(dtype)
    got = gc.pairwise_distances(X, Y, metric, p=2.5, device=device)
    assert got.dtype == dtype
    np.testing.assert_allclose(got, reference(X, Y, metric), rtol=1e-5 if dtype == np.float32 else 1e-8, atol=1e-28)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angles_agree_with_scipy(metric):
    X = rng(3).normal(size=(30, 20))
    np.testing.assert_allclose(gc.pairwise_distances(X, metric=metric, device="cpu"), cdist(X, X, metric), atol=1e-14)


@pytest.mark.parametrize(("n", "d"), [(1, 1), (3, 2), (130, 17)])
def test_one_input_gives_a_symmetric_matrix_with_a_zero_diagonal(device, n, d):
    X = (rng(4).normal(size=(n, d)) + 1000).astype(np.float32)
    got = gc.pairwise_distances(X, device=device)
    assert np.array_equal(got, got.T)
    np.testing.assert_allclose(got, reference(X, X, "euclidean"), rtol=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_many_cpu_tiles(metric):
    X = rng(5).normal(size=(1100, 20)).astype(np.float32)
    for Y in (None, X[:600]):
        expected = reference(X, X if Y is None else Y, metric)
        np.testing.assert_allclose(gc.pairwise_distances(X, Y, metric, device="cpu"), expected, rtol=1e-6)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
def test_float32_products_among_mostly_distant_rows(metric):
    X = rng(5).normal(size=(600, 300))
    X[300:400] = X[100:200] + 10 ** rng(6).uniform(-6, 0.3, (100, 1)) * X[300:400]
    X = X.astype(np.float32)
    np.testing.assert_allclose(gc.pairwise_distances(X, metric=metric, device="cpu"), reference(X, X, metric), 1e-5)


@pytest.mark.parametrize("scale", [1e-42, 1e-25, 1e30])
def test_results_beyond_float32_come_as_float64(device, scale):
    X = (rng(6).normal(size=(9, 20)) * scale).astype(np.float32)
    got = gc.pairwise_distances(X, metric="sqeuclidean", device=device)
    np.testing.assert_allclose(got, reference(X, X, "sqeuclidean"), rtol=1e-8)


def test_gaps_whose_squares_underflow_float32(device):
    X = np.array([[1, 1e-30], [1, 3e-30], [1, 1e-42], [1, 0]], np.float32)
    for metric in ("euclidean", "hamming", "jaccard"):
        np.testing.assert_allclose(
            gc.pairwise_distances(X, metric=metric, device=device), reference(X, X, metric), 1e-5
        )


def test_cosine_of_rows_at_the_ends_of_float32(device):
    X = np.array([[2e38, 0], [1, 0], [2e-38, 1e-38], [0, 1], [1e-44, 3e-44]], np.float32)
    got = gc.pairwise_distances(X, metric="cosine", device=device)
    np.testing.assert_allclose(got, reference(X, X, "cosine"), rtol=1e-5, atol=1e-28)


def test_minkowski_powers(device):
    X = (100 * rng(7).normal(size=(9, 5))).astype(np.float32)
    for p in (0.5, 1, 2, 3, 40, np.inf):
        got = gc.pairwise_distances(X, metric="minkowski", p=p, device=device)
        np.testing.assert_allclose(got, reference(X, X, "minkowski", p), rtol=1e-5)
    huge = gc.pairwise_distances(X, metric="minkowski", p=1e7, device=device)
    np.testing.assert_allclose(huge, reference(X, X, "chebyshev"), rtol=1e-5)


@pytest.mark.parametrize(("n", "m"), [(3, 3), (53, 17), (130, 65), (7, 300)])
def test_a_tile_that_turns_from_loose_to_tight(n, m):
    """The product starts in float32, and goes on in float64 where too many pairs are close. One row is an outlier."""
    X, Y = (rng(seed).normal(size=(count, 77)).astype(np.float32) for seed, count in enumerate((n, m)))
    X[n // 2 :], Y[m // 2 :], Y[0] = 9 + X[n // 2 :] / 1e3, 9 + Y[m // 2 :] / 1e3, 1e5
    np.testing.assert_allclose(gc.pairwise_distances(X, Y, device="cpu"), reference(X, Y, "euclidean"), rtol=1e-5)


def test_mixed_types(device):
    X, Y = rng(8).normal(size=(9, 20)).astype(np.float16), rng(9).integers(-9, 9, (5, 20), np.int8)
    np.testing.assert_allclose(gc.pairwise_distances(X, Y, device=device), reference(X, Y, "euclidean"), rtol=1e-9)


def test_function_and_precomputed():
    X = rng(10).normal(size=(6, 3))
    expected = reference(X, X, "manhattan")
    np.testing.assert_allclose(gc.pairwise_distances(X, metric=lambda a, b: np.abs(a - b).sum()), expected)
    assert np.array_equal(gc.pairwise_distances(expected, metric="precomputed"), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"Y": np.ones((2, 4))}, "X has 3 features, but Y has 4"),
        ({"Y": [[1, 2, 3], [1, np.nan, 3]]}, "Y contains NaN in row 1, column 1"),
        ({"metric": "cosine"}, "row 2 of X has zero length"),
        ({"metric": "correlation"}, "row 1 of X is constant"),
        ({"metric": "euclid"}, "metric must be one of"),
        ({"metric": "minkowski", "p": 0}, "p must be a positive"),
        ({"metric": "precomputed"}, r"must have shape \(4, 4\)"),
        ({"metric": "precomputed", "Y": np.ones((3, 9))}, "negative distance in row 3"),
    ],
)
def test_bad_input(device, arguments, message):
    with pytest.raises(ValueError, match=message):
        gc.pairwise_distances([[1, 2, 3], [0.1, 0.1, 0.1], [0, 0, 0], [1, -1, 2]], device=device, **arguments)


def test_a_result_too_large_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"3,000,000 x 3,000,000 distance matrix needs 36 TB.*slice"):
        gc.pairwise_distances(np.ones((3_000_000, 1), np.float32), device="cpu")
