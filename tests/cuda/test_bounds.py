"""Seeded attacks on the int8 bounds of kernels/bound.cuh and kernels/radius.cuh.

A right label shows a bound only where two points nearly tie. So a probe gives the bounds themselves, for every pair.
"""

from importlib import import_module

import numpy as np
import pytest

from gpuclust.backends.cuda import sources
from gpuclust.backends.protocol import Block, Frame, Kind
from tests.reference import rng, squared_distances

PROBE = """
KERNEL probe(const Terms* plain, const Terms* for_radius, const int* dots, const double* distances, i64 n, i64 d,
             float* out) {
  const i64 i = blockIdx.x, j = threadIdx.x, pair = i * n + j;
  const float floor = score_floor(row_factors(plain[i], 0), plain[j], dots[pair]);
  const RowFactors ball = radius_factors(for_radius[i], float(distances[pair]), 0);
  const float bounds[] = {floor, score_ceiling(floor, plain[i], plain[j], d), score_limit(distances[pair], plain[i]),
                          score_floor(ball, for_radius[j], dots[pair]), ball.limit};
  for (int b = 0; b < 5; ++b) out[b * n * n + pair] = bounds[b];
}
"""
N = 48


def on_the_grid(random, d):
    """Each vector is its own codes times a step, so the bounds have only float32's rounding to cover."""
    codes = random.integers(-127, 128, (N // 4, d)).repeat(4, axis=0) + random.integers(-1, 2, (N, d))
    codes[:, 0] = 127
    steps = random.choice([1, 1, -1, 2.0**-13, -(2.0**-20)], (N, 1)) * random.uniform(1, 2)
    return codes.clip(-127, 127) * steps


def lined_up(random, d):
    """Vectors and their rounding errors all lie along one line, so Cauchy-Schwarz and the triangle are tight."""
    sizes = random.integers(-126, 126, (N, 1)) + random.choice([0, 0.499, 0.501], (N, 1))
    vectors = sizes * random.choice([-1.0, 1.0], d)
    vectors[:, 0] = 127  # makes the step exactly 1
    return vectors


def near_ties(random, d):
    twins = random.normal(size=(N // 6, d)).repeat(6, axis=0)
    return twins + 10 ** random.uniform(-12, -1, (N, 1)) * random.normal(size=(N, d))


def outliers(random, d):
    """A few columns take all of a vector's codes, and a few vectors all of the frame."""
    return random.standard_t(0.7, (N, d)) * 10 ** random.choice([0.0, 0, -3, -9, -18, -27, -36], (N, 1))


def drifting_sums(random, d):
    """Each lane's sum of squares starts large, and then gets terms that all round the same way."""
    vectors = np.sqrt(random.choice([0.49, 0.51], (N, 1)) * np.full(d, 2.0**-23))
    vectors[:, :32] = 1
    return vectors * 2.0 ** random.choice([0, -30], (N, 1))


FAMILIES = [on_the_grid, lined_up, near_ties, outliers, drifting_sums]
# The columns, and the exponent of the largest coordinate in the frame: at its top, and where squares underflow.
SETTINGS = [(2, 41), (70, 41), (33, 0), (20, -48), (7, -62), (5, -130), (3000, 20)]


def bounds_of(vectors, distances):
    cupy, screen = import_module("cupy"), import_module("gpuclust.backends.cuda.screen")
    d = vectors.shape[1]
    block = Block(cupy.asarray(vectors), Kind.FLOAT64, cupy.full(N, 1.0))
    plain, ball = (screen.CodedRows(block, Frame(np.zeros(d), 1.0), for_radius) for for_radius in (False, True))
    codes, out = plain.codes.get().astype(np.int32), cupy.empty((5, N, N), np.float32)
    module = cupy.RawModule(code=sources.source("radius.cuh") + PROBE, options=sources.options(Kind.FLOAT64))
    dots = cupy.asarray(codes @ codes.T)
    module.get_function("probe")((N,), (N,), (plain.terms, ball.terms, dots, cupy.asarray(distances), N, d, out))
    return out.get().astype(np.float64)


def attack(family):
    for seed, (d, exponent) in enumerate(SETTINGS):
        vectors = family(rng(seed), d)
        vectors = np.ldexp(vectors, exponent - np.frexp(np.abs(vectors).max())[1])
        distances, scores = squared_distances(vectors, vectors), (vectors**2).sum(axis=1) - 2 * vectors @ vectors.T
        floor, ceiling, limit, ball_floor, ball_limit = bounds_of(vectors, distances)
        assert (floor <= scores).all(), f"a floor is too high in setting {seed}"
        assert (scores <= ceiling).all(), f"a ceiling is too low in setting {seed}"
        assert (scores <= limit).all(), f"a limit is too low in setting {seed}"
        assert (ball_floor <= ball_limit).all(), f"a pair on the radius is lost in setting {seed}"


@pytest.mark.parametrize("family", FAMILIES)
def test_every_pair_is_within_its_bounds(gpu, family):
    attack(family)
