import numpy as np
import pytest
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

import gpuclust as gc
from gpuclust.hierarchy import linkages, rounds
from tests.density.textbook import METRICS, clumps, distances, lattice, options
from tests.hierarchy.textbook import replay
from tests.reference import decaying, rng

SCIPYS = ["single", "complete", "average", "centroid", "ward"]
METHODS = [*SCIPYS, "medoid"]


def assert_scipys(Z, D, method, rtol=1e-9):
    np.testing.assert_allclose(Z, hierarchy.linkage(squareform(D, checks=False), method), rtol=rtol, atol=1e-13)


@pytest.fixture
def no_matrix(monkeypatch):
    monkeypatch.setattr(rounds, "matrix_bytes", lambda _: np.inf)


@pytest.mark.parametrize("d", [3, 24])
@pytest.mark.parametrize("method", SCIPYS)
def test_scipys_tree(device, method, d):
    X = clumps(d, 150, d).astype(np.float32)
    assert_scipys(gc.linkage(X, method, device=device), distances(X), method)


@pytest.mark.parametrize("method", ["single", "complete", "average", "medoid"])
@pytest.mark.parametrize("metric", METRICS)
def test_every_metric(device, metric, method):
    X = clumps(1, 50, 20, metric)
    replay(gc.linkage(X, method, device=device, **options(metric)), X, distances(X, metric), method)


SHAPES = {
    "embeddings": lambda seed: decaying(seed, 700, 64),
    "noise": lambda seed: rng(seed).normal(size=(600, 100)),
    "one hub": lambda seed: rng(seed).normal(size=(600, 200)) * rng(seed).uniform(0.1, 3, (600, 1)),
    "plane": lambda seed: rng(seed).random((900, 2)),
    "ever wider gaps": lambda seed: np.c_[1.01 ** np.arange(400), rng(seed).random(400) * 1e-6],
    "heavy tails": lambda seed: rng(seed).standard_t(1, (500, 12)),
    "far from the origin": lambda seed: 1e8 + decaying(seed, 300, 20),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("method", "metric"), [*((m, "euclidean") for m in SCIPYS[1:]), ("average", "sqeuclidean")])
def test_scipys_tree_with_no_matrix(no_matrix, method, metric, shape, seed):
    X = SHAPES[shape](seed)
    assert_scipys(gc.linkage(X, method, metric, device="cpu"), distances(X, metric), method)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("method", ["complete", "average"])
def test_scipys_tree_as_the_matrix_shrinks(method, shape):
    X = SHAPES[shape](2)
    for metric in ("euclidean", "manhattan"):
        assert_scipys(gc.linkage(X, method, metric, device="cpu"), distances(X, metric), method)


@pytest.mark.parametrize("method", ["complete", "average"])
def test_rounds_go_on_until_the_matrix_fits(device, method, monkeypatch):
    X, sizes = rng(2).normal(size=(200, 9)), []
    fill = rounds.condensed
    monkeypatch.setattr(rounds, "condensed", lambda *args: sizes.append(args[1].k) or fill(*args))
    monkeypatch.setattr(rounds, "matrix_bytes", lambda m: np.inf if m > 25 else 0)
    assert_scipys(gc.linkage(X, method, device=device), distances(X), method)
    assert len(sizes) == 1 and sizes[0] <= 25


TIED = {
    "lattice": lattice(0, 70, 20),
    "short lattice": lattice(1, 70, 2),
    "bits": rng(2).integers(0, 2, (60, 24)) / 10,
    "equidistant": np.eye(40),
    "copies": np.repeat(rng(3).normal(size=(6, 20)), [30, 1, 9, 1, 1, 2], axis=0),
    "identical": np.ones((30, 3)),
}


@pytest.mark.parametrize("data", TIED)
@pytest.mark.parametrize("method", METHODS)
def test_with_ties_each_merge_is_a_minimum(method, data):
    X, D = TIED[data], distances(TIED[data])
    replay(gc.linkage(X, method, device="cpu"), X, D, method)
    replay(gc.linkage(D, method, "precomputed"), X, D, method)


@pytest.mark.parametrize("data", TIED)
@pytest.mark.parametrize("method", ["complete", "average"])
def test_ties_with_no_matrix(no_matrix, method, data):
    replay(gc.linkage(TIED[data], method, device="cpu"), TIED[data], distances(TIED[data]), method)


@pytest.mark.parametrize("data", ["lattice", "bits"])
@pytest.mark.parametrize("method", METHODS)
def test_a_gpu_breaks_ties_as_the_cpu_does(gpu, method, data):
    np.testing.assert_allclose(*(gc.linkage(TIED[data], method, device=on) for on in (gpu, "cpu")), rtol=1e-10)


@pytest.mark.parametrize("method", SCIPYS)
def test_precomputed_square_and_condensed(method):
    D = distances(clumps(4, 90, 5))
    flat = squareform(D)
    flat.flags.writeable = False
    for given, metric in [(D, "precomputed"), (flat, "precomputed"), (flat, "euclidean"), (flat.tolist(), "euclidean")]:
        assert_scipys(gc.linkage(given, method, metric), D, method)


@pytest.mark.parametrize("method", METHODS[1:])
def test_distances_that_would_overflow_are_refused(method):
    D = squareform(distances(clumps(4, 20, 3)))
    D[:19] = 1e200 if method in ("ward", "centroid") else np.finfo(float).max
    with pytest.raises(ValueError, match="too large to add up"):
        gc.linkage(D, method)


@pytest.mark.parametrize(("offset", "spread"), [(1.7e12, 1), (1.7e9, 1e-3), (1e6, 1e-10)])
@pytest.mark.parametrize(
    ("method", "metric"), [("ward", "euclidean"), ("centroid", "euclidean"), ("average", "sqeuclidean")]
)
def test_tight_groups_that_lie_far_apart(method, metric, offset, spread):
    X = np.vstack([offset + max(spread, 1e-3) * rng(0).normal(size=(60, 3)), spread * rng(1).normal(size=(40, 3))])
    expected = hierarchy.linkage(squareform(distances(X, metric)), method)
    np.testing.assert_allclose(gc.linkage(X, method, metric)[:, 2:], expected[:, 2:], rtol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_a_roomy_memory_cap_changes_no_tie(method, monkeypatch):
    monkeypatch.setattr(linkages, "SMALL_MATRIX", 500)
    assert np.array_equal(gc.linkage(TIED["bits"], method, max_memory="1GB"), gc.linkage(TIED["bits"], method))


def test_distances_passed_as_rows_are_pointed_out():
    with pytest.warns(UserWarning, match="looks like a matrix of distances") as caught:
        gc.linkage(distances(clumps(4, 20, 3)))
    assert caught[0].filename == __file__


def test_a_function_as_metric():
    X = clumps(5, 40, 3)
    Z = gc.linkage(X, "average", lambda a, b, power: np.abs(a - b).sum() ** power, metric_params={"power": 0.5})
    assert_scipys(Z, distances(X, "manhattan") ** 0.5, "average")
    with pytest.raises(ValueError, match="a distance of inf is too large"):
        gc.linkage(X, "average", lambda a, b: np.inf)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [2.0**-400, 2.0**400])
def test_any_scale(method, scale):
    X = clumps(6, 80, 20)
    np.testing.assert_allclose(gc.linkage(X * scale, method) / [1, 1, scale, 1], gc.linkage(X, method), rtol=1e-10)


@pytest.mark.parametrize("method", METHODS)
def test_one_row_and_two(method):
    assert gc.linkage([[1.0]], method).shape == (0, 4)
    assert gc.linkage([[1.0], [4]], method).tolist() == gc.linkage([3.0], method).tolist() == [[0, 1, 3, 2]]


@pytest.mark.parametrize(("method", "metric"), [("medoid", "euclidean"), ("complete", "manhattan")])
def test_a_matrix_that_cannot_fit_is_refused_at_once(method, metric):
    with pytest.raises(MemoryError, match=rf"{method} linkage.*2,000,000 rows, needs 16 TB.*use single linkage"):
        gc.linkage(np.zeros((2_000_000, 1), np.int8), method, metric, device="cpu")


@pytest.mark.parametrize(
    ("given", "chosen", "error", "message"),
    [
        (np.eye(3), {"method": "median"}, ValueError, "method must be"),
        (np.eye(3), {"method": "ward", "metric": "cosine"}, ValueError, "ward linkage needs metric='euclidean'"),
        ([1.0, 2], {}, ValueError, "this one has 2"),
        ([1.0, 2, 3, 4, np.nan, 6], {}, ValueError, "NaN or infinity in row 1"),
        ([1.0, 2, 3, 4, 5, -6], {}, ValueError, "negative distance in row 2"),
        (sparse.eye_array(3), {"metric": "precomputed"}, TypeError, "between every two rows"),
        (np.eye(3), {"metric": "precomputed"}, ValueError, "not similarities"),
    ],
)
def test_bad_input(given, chosen, error, message):
    with pytest.raises(error, match=message):
        gc.linkage(given, **chosen)
