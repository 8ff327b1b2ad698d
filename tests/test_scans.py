"""Each scan against a float64 reference, on every backend."""

from contextlib import contextmanager
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from gpuclust.data.inputs import as_matrix
from gpuclust.data.rows import workspace
from gpuclust.scans.search import Search
from gpuclust.scans.sums import LabelSums, label_means, mean_variance
from tests.reference import decaying, means, ordered_distances, rng, squared_distances, unit

KINDS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.uint8]
# Each side of the tile, slice and short-row edges; 700 columns are more than shared memory keeps.
SHAPES = [
    (1, 1, 1),
    (5, 3, 2),
    (127, 9, 16),
    (128, 128, 17),
    (129, 129, 64),
    (260, 70, 65),
    (40, 300, 3),
    (33, 140, 700),
]


@contextmanager
def loaded(X, device, unit=False):
    with workspace(device, None) as space:
        yield space.load(as_matrix(X), unit)


@pytest.mark.parametrize(("n", "k", "d"), SHAPES)
def test_nearest_and_second_nearest(device, n, k, d):
    X, centres = rng(0).normal(size=(n, d)).astype(np.float32), rng(1).normal(size=(k, d))
    ranking = squared_distances(X, centres).argsort(axis=1)
    with loaded(X, device) as rows:
        search = Search(rows, np.abs(centres).max())
        labels = search.nearest(centres)
        assert np.array_equal(labels, ranking[:, 0])
        if k > 1:
            assert np.array_equal(search.nearest(centres, exclude=labels), ranking[:, 1])


@pytest.mark.parametrize("d", [2, 40])
def test_ties_go_to_the_lowest_index(device, d):
    X, centres = rng(2).integers(0, 3, (150, d)).astype(np.float32), rng(3).integers(0, 3, (140, d)).astype(float)
    for some in (centres[:12], centres, np.tile(centres[:1], (140, 1))):
        with loaded(X[:40], device) as rows:
            assert np.array_equal(Search(rows, 2).nearest(some), squared_distances(X[:40], some).argmin(axis=1))


@pytest.mark.parametrize(("n", "k", "d"), SHAPES)
def test_gains(device, n, k, d):
    X, candidates = rng(4).normal(size=(n, d)).astype(np.float32), rng(5).normal(size=(k, d))
    weights, distances = rng(6).random(n), squared_distances(X, candidates)
    closest = np.quantile(distances, min(1, 3 / k), axis=1) * 1.01
    with loaded(X, device) as rows:
        saved, lowered = Search(rows, np.abs(candidates).max()).gains(candidates, closest, weights)
    np.testing.assert_allclose(saved, weights @ np.maximum(closest[:, None] - distances, 0), rtol=1e-9)
    np.testing.assert_allclose(lowered, distances.min(axis=1), rtol=1e-13)


@pytest.mark.parametrize("d", [1, 7, 16, 17, 32, 100])
def test_exact_distances_match_the_documented_order_bit_for_bit(device, d):
    X, centres = rng(7).normal(size=(50, d)), rng(8).normal(size=(4, d))
    labels = rng(9).integers(4, size=50).astype(np.int32)
    with loaded(X, device) as rows:
        assert np.array_equal(rows.distances_to(centres, labels), ordered_distances(X, centres)[np.arange(50), labels])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_finite_16_bit_float_is_read_exactly(device, dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        X = values[np.isfinite(values.astype(np.float32))].reshape(-1, 256)
    with loaded(X, device) as rows:
        assert np.array_equal(rows.take(np.arange(len(X))), X.astype(np.float64))


@pytest.mark.parametrize("dtype", KINDS)
@pytest.mark.parametrize("spherical", [False, True])
def test_every_kind_of_row(device, dtype, spherical):
    X = (np.abs(decaying(10, 90, 37)) * 20).astype(dtype)
    values = unit(X) if spherical else X.astype(np.float64)
    centres = values[:20] * 0.9
    with loaded(X, device, spherical) as rows:
        np.testing.assert_allclose(rows.extent.columns, np.abs(values).max(axis=0), rtol=1e-14)
        assert rows.extent.faintest == pytest.approx(np.abs(values).max(axis=1).min(), rel=1e-14)
        labels = Search(rows).nearest(centres)
        assert np.array_equal(labels, squared_distances(values, centres).argmin(axis=1))
        np.testing.assert_allclose(label_means(rows, labels, centres), means(values, labels), rtol=1e-13)
        assert mean_variance(rows) == pytest.approx(values.var(axis=0).mean(), rel=1e-12)


def test_sums_depend_on_neither_order_nor_history(device):
    X, weights = rng(11).normal(size=(200, 21)), rng(12).random(200) + 1
    labels, order, start = rng(13).integers(5, size=200).astype(np.int32), rng(14).permutation(200), np.zeros((6, 21))
    with loaded(X[order], "cpu") as rows:
        expected = label_means(rows, labels[order], start, weights[order])
    with loaded(X, device) as rows:
        sums, backend = LabelSums(rows, 6, weights), rows.backend
        for step in (np.full(200, 5, np.int32), labels[::-1], labels):
            sums.relabel(backend.to_device(step))
        centres, empty, shift = sums.means(backend.to_device(start), unit=False, tolerance=1e3)
        assert np.array_equal(backend.to_host(centres), expected)
    np.testing.assert_allclose(expected[:5], means(X, labels, weights), rtol=1e-12)
    assert empty == 1
    assert shift == pytest.approx((expected**2).sum() / 1e3, rel=1e-5)


@pytest.mark.parametrize("extreme", ["row", "column", "weight"])
def test_sums_keep_small_values_beside_huge_ones(device, extreme):
    X, weights, labels = rng(15).normal(size=(40, 3)), np.ones(40), (np.arange(40) > 0).astype(np.int32)
    if extreme == "row":
        X[0] = 3e38
    elif extreme == "column":
        X[:, 0] = 1.7e18
    else:
        weights[1:] = 1e-30
    with loaded(X, device) as rows:
        centre = label_means(rows, labels, np.zeros((2, 3)), weights)[1]
    np.testing.assert_allclose(centre, [float(sum(map(Fraction, column)) / 39) for column in X[1:].T], rtol=1e-13)


def test_rows_too_long_for_full_int8_codes(device):
    d = 140_000  # 127 * 127 * d overflows int32
    X = np.array([[1], [-1]], np.int8).repeat(d, axis=1)
    with loaded(X, device) as rows:
        assert Search(rows).nearest(X[::-1].astype(float)).tolist() == [1, 0]
