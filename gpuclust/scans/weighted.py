"""Sums of the rows, weighted by their distance from each of some points."""

import numpy as np
from scipy import sparse

from gpuclust.backends.protocol import Weighting
from gpuclust.data.rows import Rows, Workspace
from gpuclust.progress import Progress
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import EDGE_BYTES, neighbours_of

# On the CPU, listing the pairs beats the dense product for this many points, with at most this share of pairs.
_MANY_POINTS, _FEW_PAIRS = 256, 0.015
_PROBE_POINTS, _MOST_PAIRS, _BLOCK_FLOATS = 16, 1 << 22, 1 << 21


def weighted_sums(rows: Rows, points: np.ndarray, weighting: Weighting, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """`Backend.weighted_sums`, by way of the neighbourhoods where they are small."""
    backend, roomy = (
        rows.backend,
        rows.budget.left is None or rows.budget.left > 8 * _MOST_PAIRS * EDGE_BYTES + 256 * rows.n,
    )
    if weighting == Weighting.FLAT and backend.name == "cpu" and len(points) >= _MANY_POINTS and roomy:
        probe = np.ascontiguousarray(points[:: len(points) // _PROBE_POINTS])
        if backend.weighted_sums(rows.block, probe, weighting, limit)[1].mean() <= _FEW_PAIRS * rows.n:
            return _listed_sums(rows, points, limit)
    return backend.weighted_sums(rows.block, points, weighting, limit)


def _listed_sums(rows: Rows, points: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
    sums, totals, step = np.zeros(points.shape), np.zeros(len(points)), max(_BLOCK_FLOATS // rows.d, 1)
    loaded = Workspace(rows.backend, rows.budget.scratch()).load_points(points, "the seeds")
    with neighbours_of(loaded, rows, Metric("sqeuclidean"), Progress(False)) as search:
        for pairs in search.pair_batches(limit, np.arange(len(points)), np.arange(rows.n), _MOST_PAIRS):
            # By columns, so that each point adds its rows in ascending order, whatever order they were found in.
            weights = sparse.csc_array((np.ones(len(pairs.rows)), pairs[:2]), shape=search.shape)
            used = np.flatnonzero(np.diff(weights.indptr))
            for start in range(0, len(used), step):
                sums += weights[:, used[start : start + step]] @ rows.take(used[start : start + step])
            totals += np.bincount(pairs.rows, minlength=len(points))
    return sums, totals
