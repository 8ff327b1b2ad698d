"""PAM (Kaufman and Rousseeuw, 1990). BUILD adds the row that lowers the loss most, k times. SWAP then makes
the best of all swaps, until none helps.

Choices that are level are settled as R's `cluster::pam` settles them. It adds up each change in the order
of the rows, and of equal sums BUILD takes the last and SWAP the first.
"""

from collections.abc import Iterator

import numpy as np

from gpuclust.backends.protocol import Fold
from gpuclust.backends.swaps import Standing
from gpuclust.partitional.medoids.state import Medoids, warn_unfinished
from gpuclust.scans.groups import Groups, between
from gpuclust.scans.neighbours import Neighbours

_LEVEL = 1e-9  # of the loss: changes this close are added up again in R's way
_LEAST_GAIN = 16 * 2.0**-52  # of the loss, as in R


def pam(search: Neighbours, k: int, start: np.ndarray | None, max_iter: int) -> tuple[np.ndarray, int]:
    """The medoids, and the passes of SWAP."""
    medoids = Medoids(search, np.arange(search.n))
    medoids.place(_build(medoids, k) if start is None else start)
    search.progress.stage("SWAP", "swaps")
    passes = 0
    while passes < max_iter:
        passes += 1
        change, row, _, slot = _best_swap(medoids)
        if not change < -_LEAST_GAIN * medoids.loss:
            break
        medoids.swap(slot, row, medoids.distances_from(row))
        medoids.renew_if_worn()
        search.progress.advance()
    else:
        warn_unfinished(max_iter)
    return medoids.chosen, passes


def _build(medoids: Medoids, k: int) -> np.ndarray:
    first = _most_central(medoids)
    if k == 1:
        return first
    medoids.search.progress.stage("BUILD", "medoids", k - 1)
    medoids.place(first, reach_rank=0)
    for count in range(1, k):
        if count in (4, 16, 64, 256, 1024):  # the rows' reach has shrunk, so far fewer pairs matter
            medoids.place(medoids.chosen, reach_rank=0)
        owners, gaps, _ = medoids.standing
        best = [0.0, -np.setdiff1d(medoids.order, medoids.chosen)[-1]]
        for row, line in _contenders(medoids, Standing(owners, np.repeat(gaps[:, :1], 2, 1), np.zeros(count)), best):
            best[:] = min(best, [_change(line, medoids.gaps[:, 0], medoids.gaps[:, 0]), -row])
        medoids.swap(count, -int(best[1]), medoids.distances_from(-int(best[1])))
        medoids.search.progress.advance()
    return medoids.chosen


def _best_swap(medoids: Medoids) -> list:
    """Its change, the row that enters, the row that leaves, and the slot."""
    best, first, second = [0.0, -1, -1, -1], medoids.gaps[:, 0], medoids.gaps[:, 1]
    for row, line in _contenders(medoids, medoids.standing, best):
        changes = medoids.changes(line)
        for slot in np.flatnonzero(changes <= min(changes.min(), best[0]) + _LEVEL * medoids.loss).tolist():
            remaining = np.where(medoids.slots[:, 0] == slot, second, first)
            best[:] = min(best, [_change(line, remaining, first), row, medoids.chosen[slot], slot])
        medoids.note_miss()
    return best


def _contenders(medoids: Medoids, standing: Standing, best: list) -> Iterator[tuple[int, np.ndarray]]:
    """The rows that could match the change `best[0]`, which the caller lowers as it goes, with their distances."""
    bounds, level = np.empty(0), _LEVEL * medoids.loss
    while len(bounds) < medoids.n and medoids.loss > 0:
        first = len(bounds)
        bounds = np.append(bounds, medoids.lines_at(first)[0].bounds(standing, 0, -np.inf))
        hopeful = np.setdiff1d(first + np.flatnonzero(bounds[first:] <= best[0] + level), medoids.chosen)
        for row in hopeful[np.argsort(bounds[hopeful])].tolist():
            if bounds[row] > best[0] + level:
                break
            yield row, medoids.distances_from(row)


def _change(line: np.ndarray, remaining: np.ndarray, before: np.ndarray | float) -> float:
    return float(np.cumsum(np.minimum(line, remaining) - before)[-1])


def _most_central(medoids: Medoids) -> np.ndarray:
    """The row with the least total distance. R measures down from 1.1 times the greatest distance, plus 1."""
    everyone = medoids.order
    totals, farthest = between(medoids.search, Groups.singles(everyone), Groups.of(0 * everyone), Fold.SUM, Fold.MAX)

    def lines(rows: np.ndarray) -> Iterator[np.ndarray]:
        return (medoids.measure(np.array([row]), everyone)[0] for row in rows)

    level = np.flatnonzero(totals <= totals.min() * (1 + _LEVEL))
    if len(level) == 1:
        return level
    ceiling = 1.1 * max(line.max() for line in lines(np.flatnonzero(farthest >= farthest.max() * (1 - _LEVEL)))) + 1
    changes = np.array([_change(line, line, ceiling) for line in lines(level)])
    return level[changes == changes.min()][-1:]
