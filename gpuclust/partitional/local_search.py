"""Repairs a start by moving the least useful centres to where the error is.

Lloyd's algorithm cannot carry a centre across the data, so it never mends two centres in one true
cluster and one centre between two others. Each round here frees the centres that are cheapest to
merge into a neighbour, spends them on the clusters that gain most from a split, and settles briefly.
Costs and gains are priced first, so a good start costs one look and no trials.
"""

import numpy as np

from gpuclust.data.rows import Rows
from gpuclust.partitional.lloyd import Solution, lloyd
from gpuclust.progress import Progress
from gpuclust.scans.lloyd import LloydState
from gpuclust.scans.search import Search
from gpuclust.scans.sums import label_means

import os
SETTLE_ITERATIONS = int(os.environ.get("SI",4))
MOST_ROUNDS = 12
WORTHWHILE = float(os.environ.get("WW",2e-3))  # a round that cuts the error by a smaller share is the last
OPTIMISM = float(os.environ.get("OP",2))  # settling improves on both prices, so a move is tried while its cost is under this many gains
_CUTS = 16  # places to try cutting a cluster, along its axis
PW=int(os.environ.get("PW",1))


def improve_start(
    search: Search, state: LloydState, start: np.ndarray, weights: np.ndarray, tolerance: float, progress: Progress
) -> np.ndarray:
    if len(start) < 3:  # a move takes two clusters to merge and a third to split
        return start
    best = lloyd(state, start, weights, SETTLE_ITERATIONS, tolerance, progress)
    for _ in range(MOST_ROUNDS):
        centres = _move_centres(search, best, weights)
        if centres is None:
            break
        trial = lloyd(state, centres, weights, SETTLE_ITERATIONS, tolerance, progress)
        if os.environ.get("V"): print((centres!=best.centres).any(1).sum(), 1-trial.error/best.error)
        enough = trial.error < (1 - WORTHWHILE) * best.error
        best = trial if trial.error < best.error else best
        if not enough:
            break
    return best.centres


def _move_centres(search: Search, solution: Solution, weights: np.ndarray) -> np.ndarray | None:
    """The centres after pairing the best splits with the cheapest merges, or None if no pair is promising."""
    centres, k = solution.centres, len(solution.centres)
    halves, half_sizes = _split_clusters(search.rows, solution, weights)
    sizes = half_sizes.sum(axis=1)
    gains = _merge_costs(halves[:, 0], half_sizes[:, 0], halves[:, 1], half_sizes[:, 1])
    partner = search.among(centres).nearest(centres, exclude=np.arange(k, dtype=np.int32))
    costs = _merge_costs(centres, sizes, centres[partner], sizes[partner])

    moved, busy = centres.copy(), np.zeros(k, bool)
    splits = np.argsort(-gains, kind="stable").tolist()[::-1]  # the best is last, where it is cheap to remove
    for freed in np.argsort(costs, kind="stable").tolist():
        kept = partner[freed]
        if busy[freed] or busy[kept]:
            continue
        split = next((c for c in reversed(splits) if not busy[c] and c not in (freed, kept)), None)
        if split is None or costs[freed] >= (1 if busy.any() and os.environ.get("ONE") else OPTIMISM) * gains[split]:
            break
        splits.remove(split)
        busy[[freed, kept, split]] = True
        if sizes[freed] and not search.rows.unit:  # on the sphere, settling finds the merged direction
            moved[kept] += (centres[freed] - centres[kept]) * (sizes[freed] / (sizes[freed] + sizes[kept]))
        moved[[split, freed]] = halves[split]
    return moved if busy.any() else None


def _merge_costs(a: np.ndarray, a_sizes: np.ndarray, b: np.ndarray, b_sizes: np.ndarray) -> np.ndarray:
    """The error added by merging each cluster of `a` with its cluster of `b` (Ward's formula)."""
    return ((a - b) ** 2).sum(axis=1) * a_sizes * b_sizes / np.maximum(a_sizes + b_sizes, 1e-300)


def _split_clusters(rows: Rows, solution: Solution, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut each cluster across the axis to its farthest row. Returns the (k, 2, d) means and (k, 2) weights."""
    centres, labels, k = solution.centres, solution.labels, len(solution.centres)
    distances = solution.distances * (weights > 0)
    radii, poles = np.zeros(k), np.zeros(k, np.int64)  # squared
    np.maximum.at(radii, labels, distances)
    farthest = np.flatnonzero(distances == radii[labels])
    np.maximum.at(poles, labels[farthest], farthest)
    # By the law of cosines, each row's place along the axis, from 0 through 1 at the centre to 2 at the pole.
    place = (distances - rows.distances_to(rows.take(poles), labels)) / (2 * np.maximum(radii, 1e-300))[labels] + 1.5
    bins = (np.clip(place, 0, 1.999) * (_CUTS / 2)).astype(np.int32)
    counts = np.bincount(labels * _CUTS + bins, weights, k * _CUTS).reshape(k, _CUTS)

    below, moment = counts.cumsum(axis=1), (counts * np.arange(_CUTS)).cumsum(axis=1)
    above = below[:, -1:] - below
    separation = (moment[:, -1:] * below - moment * below[:, -1:]) ** 2 / np.maximum(below * above, 1e-300)
    cut = (separation * (above > 0)).argmax(axis=1)
    sides = 2 * labels + (bins > cut[labels])
    halves = label_means(rows, sides, np.repeat(centres, 2, axis=0), weights, rows.unit)
    return halves.reshape(k, 2, -1), np.stack([side[np.arange(k), cut] for side in (below, above)], axis=1)
