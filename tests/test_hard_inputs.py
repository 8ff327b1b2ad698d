"""Small inputs of the kinds that break other clustering libraries, each with its right answer.

Those about one method's own rules, and about types and layouts, stand with the other tests of that.
"""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import gpuclust as gc
from tests.reference import blobs, means, rng, same_partition, unit

LOPSIDED = pytest.mark.filterwarnings("ignore:one cluster holds")


@pytest.fixture
def shrink(request):
    """The emulator runs every CUDA thread in turn, so it gets fewer rows."""
    return 100 if request.node.get_closest_marker("emulated") else 1


def test_float32_rows_far_from_the_origin(device):
    X, y = blobs(7, [100] * 4, 384, 0.01, 0.1)
    X = (X + 1000).astype(np.float32)
    assert np.array_equal(gc.KMeans(4, init=means(X, y), device=device).fit(X).predict(X), y)


def test_centre_of_two_million_float32_rows(device, shrink):
    X = 0.7 + 0.01 * rng(8).standard_normal((2_000_000 // shrink**2, 2), dtype=np.float32)
    centre = gc.KMeans(1, device=device).fit(X).cluster_centers_[0]
    assert np.abs(centre - X.mean(0, dtype=np.float64)).max() < 1e-12


@LOPSIDED
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_every_cluster_is_used_among_heavy_duplicates(device, init):
    X = np.repeat(rng(9).normal(size=(6, 16)), [995, 1, 1, 1, 1, 1], axis=0).astype(np.float32)
    assert len(set(gc.KMeans(6, init=init, n_init=1, random_state=0, device=device).fit_predict(X))) == 6


@LOPSIDED
@pytest.mark.parametrize("seed", range(5))
def test_rare_distant_groups_are_found(device, shrink, seed):
    X, y = blobs(10, [20000 // shrink, 10, 10, 10], 16, 0.02, 5.0)
    model = gc.KMeans(4, random_state=seed, device=device).fit(X)
    assert same_partition(model.labels_, y)
    assert model.inertia_ == pytest.approx(((X - means(X, y)[y]) ** 2).sum(), rel=1e-5)


@pytest.mark.parametrize("scale", [1e-130, 1e-30, 1e30, 1e130])
def test_the_unit_of_measure_does_not_matter(device, scale):
    X, y = blobs(11, [30] * 4, 20, 0.1)
    assert same_partition(gc.KMeans(4, random_state=0, device=device).fit_predict(X * scale), y)


def test_fuzzy_defaults_do_not_collapse_in_high_dimension(device, shrink):
    k = 20 if shrink == 1 else 5
    X, y = blobs(12, [20] * k, 384, 1.0)
    model = gc.FuzzyCMeans(k, random_state=0, device=device).fit(unit(X))
    assert adjusted_rand_score(y, model.labels_) > 0.8
    assert model.predict_proba(unit(X)).max(axis=1).mean() > 0.5


@pytest.mark.parametrize("seed", range(5))
def test_medoids_among_heavy_duplicates(device, seed):
    X = np.repeat(rng(21).normal(size=(4, 8)), [17, 1, 1, 1], axis=0)
    assert gc.KMedoids(4, random_state=seed, device=device).fit(X).inertia_ == 0
