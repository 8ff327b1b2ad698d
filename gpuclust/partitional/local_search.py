"""Repairs a start by moving the least useful centres to where the error is.

Lloyd's algorithm cannot carry a centre across the data, so it never mends two centres in one true
cluster and one centre between two others. Each round here frees the centres that are cheapest to
merge into a neighbour, spends them on the clusters that gain most from a split, and settles briefly.
Costs and gains are priced first, so a good start costs one look and no trials.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.data.rows import Rows
from gpuclust.partitional.lloyd import Solution, lloyd
from gpuclust.progress import Progress
from gpuclust.scans.lloyd import LloydState
from gpuclust.scans.search import Search
from gpuclust.scans.sums import label_means

SETTLE_ITERATIONS = 8
MOST_ROUNDS = 16
WORTHWHILE = 2e-3  # the share of the error that a round must save to earn another
OPTIMISM = 2.5  # settling improves on both prices, so a move that costs under this many gains may pay
MOST_GAMBLES = 2  # how many such moves a round may try
_CUTS = 16  # places to try cutting a cluster, along its axis


class Move(NamedTuple):
    centres: list[int]  # the freed centre, the one it merges into, and the one that is split
    places: np.ndarray  # where the three go
    cost: float
    gain: float


def improve_start(
    search: Search,
    state: LloydState,
    start: np.ndarray,
    weights: np.ndarray,
    tolerance: float,
    progress: Progress,
    rounds: int | None,
    reached: Callable[[np.ndarray, int], None],
) -> np.ndarray:
    """If `start` has had some `rounds` already, it goes on from there. It tells `reached` of each round's start."""
    if len(start) < 3:  # a move takes two clusters to merge and a third to split
        return start
    best = lloyd(state, start, weights, SETTLE_ITERATIONS if rounds is None else 0, tolerance, progress)
    for done in range(rounds or 0, MOST_ROUNDS):
        reached(best.centres, done)
        goal = (1 - WORTHWHILE) * best.error
        for centres in _trials(_promising_moves(search, best, weights), best):
            trial = lloyd(state, centres, weights, SETTLE_ITERATIONS, tolerance, progress)
            best = trial if trial.error < best.error else best
            if best.error < goal:
                break
        else:
            break
    return best.centres


def _trials(moves: list[Move], solution: Solution) -> Iterator[np.ndarray]:
    """Centres after all the moves that are sure to pay; then after those and one gamble big enough to matter."""
    sure = [move for move in moves if move.cost < move.gain]
    gambles = [move for move in moves[len(sure) :] if move.gain > WORTHWHILE * solution.error][:MOST_GAMBLES]
    for batch in [sure] * bool(sure) + [[*sure, gamble] for gamble in gambles]:
        centres = solution.centres.copy()
        for move in batch:
            centres[move.centres] = move.places
        yield centres


def _promising_moves(search: Search, solution: Solution, weights: np.ndarray) -> list[Move]:
    """The cheapest merges, paired with the best splits. No cluster takes part in two moves."""
    centres, k = solution.centres, len(solution.centres)
    halves, half_sizes = _split_clusters(search.rows, solution, weights)
    sizes = half_sizes.sum(axis=1)
    gains = _merge_costs(halves[:, 0], half_sizes[:, 0], halves[:, 1], half_sizes[:, 1])
    partner = search.nearest_from(centres, centres, exclude=np.arange(k, dtype=np.int32))
    costs = _merge_costs(centres, sizes, centres[partner], sizes[partner])

    moves = []
    idle = OrderedDict.fromkeys(np.argsort(-gains, kind="stable").tolist())
    for freed in np.argsort(costs, kind="stable").tolist():
        kept = int(partner[freed])
        if freed not in idle or kept not in idle:
            continue
        split = next((c for c in idle if c not in (freed, kept)), None)
        if split is None or costs[freed] >= OPTIMISM * gains[split]:
            break
        merged = centres[kept]
        if sizes[freed] and not search.rows.unit:  # on the sphere, settling finds the merged direction
            merged = np.average(centres[[freed, kept]], axis=0, weights=sizes[[freed, kept]])
        places = np.stack([halves[split, 0], merged, halves[split, 1]])
        moves.append(Move([freed, kept, split], places, costs[freed], gains[split]))
        del idle[freed], idle[kept], idle[split]
    return moves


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
