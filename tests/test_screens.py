"""Seeded attacks on the screens' error bounds: near-ties, extreme scales and outliers."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from gpuclust.backends.cpu import bounds, nearest, scanner, threads, tiles, vicinity
from gpuclust.backends.cpu.multiply import SQUARE
from gpuclust.backends.protocol import Frame
from gpuclust.scans.search import Search, frame_for
from tests.reference import decaying, ordered_distances, rng
from tests.test_scans import loaded

FLOOR, CEILING = (numba.njit(helper.py_func) for helper in (bounds.distance_floor, bounds.distance_ceiling))


def hostile(seed, n, k, d):
    """Rows on the boundaries between centres, and centres in close pairs, at a random scale and offset."""
    random = rng(seed)
    centres = decaying(seed, k, d) if seed % 3 else random.standard_t(1.5, (k, d))
    gaps = 10 ** random.uniform(-14, -1, (k // 2, 1))
    centres[k - k // 2 :] = centres[: k // 2] + gaps * random.normal(size=(k // 2, d))
    a, b = centres[random.integers(k, size=(2, n))]
    share = 0.5 + random.choice([-1, 1], (n, 1)) * 10 ** random.uniform(-10, -0.3, (n, 1))
    X = share * a + (1 - share) * b + random.choice([0, 0.1, 1], (n, 1)) * decaying(seed + 1, n, d)
    outlier = 10.0 ** random.choice([0, 0, 3, 9, 18])
    (X if seed % 2 else centres)[random.integers(k)] *= outlier
    dtype = np.float64 if seed % 4 == 0 else np.float32
    scale = 10.0 ** random.choice([0, 0, -100, 100] if dtype == np.float64 else [0, 0, -38, -20, 12])
    offset = random.choice([0, 0, 1e3, 1e6]) * random.normal(size=d)
    return ((X + offset) * scale).astype(dtype), (centres + offset) * scale


def attack(device, seed, n, k, d, moves):
    X, centres = hostile(seed, n, k, d)
    spherical, random = seed % 5 == 0, rng(seed)
    with loaded(X, device, spherical) as rows:
        values, backend = rows.take(np.arange(n)), rows.backend
        if spherical:
            centres /= np.linalg.norm(centres, axis=1, keepdims=True)
        search = Search(rows, np.abs(centres).max())
        distances = ordered_distances(values, centres)
        ranking = distances.argsort(axis=1, kind="stable").astype(np.int32)
        assert np.array_equal(search.nearest(centres, exclude=ranking[:, 0]), ranking[:, 1])

        # One ulp above the nearest distance, so the nearest point must get through the screen.
        _, lowered = search.gains(centres, np.nextafter(distances.min(axis=1), np.inf), np.ones(n))
        assert np.array_equal(lowered, distances.min(axis=1))

        tracker = search.screen.tracker(k)
        for _ in range(moves):
            labels = backend.to_host(tracker.assign(backend.to_device(centres)))
            assert np.array_equal(labels, ordered_distances(values, centres).argmin(axis=1))
            # Some centres stay, some creep, some stride and some jump onto another.
            pull = random.choice([0, 0, 0, 1e-9, 1e-4, 0.02], (k, 1)) * random.random() ** 3
            pull[random.random(k) < 0.01] = 1
            centres = centres + pull * (centres[random.permutation(k)] - centres)


@pytest.mark.parametrize("seed", range(12))
def test_each_backends_screen(device, seed):
    attack(device, seed, n=100, k=30, d=[3, 20, 70][seed % 3], moves=2)


@pytest.mark.parametrize("seed", range(60))
def test_cpu_bounds_over_many_moves(seed):
    attack("cpu", seed, n=300, k=[6, 70, 150, 33][seed // 15], d=[2, 9, 17, 50, 4, 90, 1][seed % 7], moves=12)


@pytest.mark.parametrize("seed", range(20))
def test_each_coding_on_the_cpu(coding, seed):
    attack("cpu", seed, n=200, k=[80, 9, 131][seed % 3], d=[128, 130, 191, 133][seed % 4], moves=5)


@pytest.mark.parametrize("seed", range(20))
def test_the_centres_around_a_rows_own(monkeypatch, seed):
    tallies, settle = [], nearest.settle_nearby
    monkeypatch.setattr(nearest, "settle_nearby", lambda *args: tallies.append(settle(*args)) or (0, 0))
    monkeypatch.setattr(nearest, "listing_cost", lambda *_: 0)
    attack("cpu", seed, n=500, k=210, d=[2, 3, 6][seed % 3], moves=5)
    assert np.sum(tallies, axis=0)[0] > 0


@pytest.mark.parametrize("seed", range(6))
def test_a_vicinitys_radius_holds_as_the_centres_move(seed):
    random, k = rng(seed), 150
    centres = random.normal(size=(k, 1 + seed % 3))
    with (workers := threads.Workers()).running():
        near = vicinity.vicinities(centres, workers)
    for _ in range(3):
        steps = 0.004 * random.normal(size=centres.shape)
        near = vicinity.followed(near, centres := centres + steps, np.linalg.norm(steps, axis=1) * (1 + 1e-9))
        gaps = np.sqrt(ordered_distances(centres, centres))
        np.put_along_axis(gaps, near.members, np.inf, axis=1)
        assert (near.radii <= gaps.min(axis=1)).all()


@pytest.mark.parametrize("seed", range(20))
def test_every_cpu_score_brackets_its_pair(coding, seed):
    """The attacks above need a wrong winner to show a fault. This checks the bound itself."""
    X, centres = hostile(seed, 200, 24, d=[128, 131][seed % 2])
    centres[:3] = X[:3]  # what a head leaves out of these lines up
    if seed % 5 == 0:  # every rounding error of one side is as large as can be, and lies along a vector of the other
        signs = np.sign(rng(seed).normal(size=centres.shape))
        X, centres = np.vstack([0.49 * signs, -0.49 * signs]), signs * [1e3, 1e5][seed % 2]
        X[:, 0] = [127, 32767][seed % 2]
        X, centres = (X, centres) if seed < 10 else (centres, X)
    with loaded(X, "cpu") as rows:
        frame = frame_for(rows, np.abs(centres).max()) if seed % 5 else Frame(np.zeros(rows.d), 2.0**20)
        screen = scanner.Scanner(rows.block, frame, rows.budget.spare, rows.backend.workers)
        screen.fill(columns := screen.columns(k := len(centres), screen.plan()), centres)
        tiles.score_tile(screen.source, np.arange(24), columns, k, tile := screen.tile(columns))
        distances = np.sqrt(ordered_distances(rows.take(np.arange(24)) * frame.zoom, centres * frame.zoom))
    for (t, c), distance in np.ndenumerate(distances):
        score, square, rest = (
            float(tile.scores[t, c]),
            float(screen.source.squares[t]),
            (screen.source.lens, columns.slack),
        )
        assert FLOOR(score, square, *rest) <= distance
        most, own = score + tiles.score_spread.py_func(tile, t, columns, c), columns.terms[c // 16, SQUARE, c % 16]
        assert not columns.whole or distance <= CEILING(most, square, own, *rest)


def test_int8_bound_holds_when_rounding_errors_line_up(device):
    """Random errors mostly cancel. Here each row's lies along the gap between two centres, against the right one."""
    d, random = 64, rng(0)
    signs = random.choice([-1.0, 1.0], d)
    signs[0] = 0
    grid = random.integers(-3, 4, (120, d)).astype(float)
    grid[:, 0] = 127  # makes the step exactly 1, so each row is quantised to its grid point
    X = np.vstack([grid + 0.49 * signs, -grid - 0.49 * signs])
    centres = np.stack([signs * 50, -signs * 50])
    expected = ordered_distances(X, centres).argmin(axis=1)
    assert (ordered_distances(np.rint(X), centres).argmin(axis=1) != expected).mean() > 0.3
    with loaded(X, device) as rows:
        backend = rows.backend
        screen = backend.screen(rows.block, Frame(np.zeros(d), 2.0**30), rows.budget.spare)
        assert np.array_equal(backend.to_host(screen.nearest(backend.to_device(centres))), expected)


def test_the_products_on_a_processor_with_no_extensions(pytestconfig, tmp_path):
    """Every other test compiles for the processor at hand, and so leaves the portable loops out."""
    chosen = "brackets and (None or 32) and (10 or 11)"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(command, cwd=pytestconfig.rootpath, env=environment, capture_output=True, text=True)
    assert "6 passed, 4 skipped" in done.stdout, done.stdout
