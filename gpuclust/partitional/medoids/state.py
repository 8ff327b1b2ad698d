"""A set of medoids, each row's nearest few of them, and the exact price of a swap.

A row ranks up to RANKS medoids, and every medoid nearer than its *horizon* is among them. So a row that
loses one of its two nearest seldom has to look at all the others. A medoid's *slot* is its place in `chosen`.
"""

import math
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends.cpu.jit import greater, helper, kernel, lesser
from gpuclust.backends.swaps import Lines, Standing
from gpuclust.scans.neighbours import Neighbours
from gpuclust.scans.swaps import exact_measure, floors_of, nearest_members

RANKS = 8
_ROUNDING = 1e-10  # more than a sum of n terms can be off by, as a share of their sizes
_BLOCK_PAIRS = 1 << 20
_CALL_COST = 400  # Python's part in pricing a candidate, in exact distances


class Medoids:
    def __init__(self, search: Neighbours, order: np.ndarray) -> None:
        """`order` is that of the candidates."""
        self.search, self.order, self.n = search, order, search.n
        self.measure, self._floors = exact_measure(search), floors_of(search)
        self._renewals = 0
        self._batch: tuple[int, Lines] | None = None

    def place(self, chosen: np.ndarray, reach_rank: int | None = None) -> None:
        """Start from these rows. Pairs are kept out to each row's medoid of this rank, counted from zero."""
        if reach_rank is None:  # the more medoids, the more their ranks change, and the less each further one costs
            reach_rank = min(max(int(0.72 * math.log2(len(chosen))), 2) + self._renewals, RANKS - 1)
        self.chosen, self._batch = chosen.copy(), None
        self._reach = self._rank_all(reach_rank)
        self._size = self._floors.prepare(self.order, self._reach, self.search.budget.spare())
        self._spent = 0.0
        self._update_standing()

    def _rank_all(self, reach_rank: int) -> np.ndarray:
        ascending, k = np.argsort(self.chosen), len(self.chosen)
        count = max(reach_rank + 1, 2)
        found, gaps = nearest_members(self.search, self.chosen[ascending], count)
        self.slots, self.gaps = np.full((self.n, RANKS), -1, np.int32), np.full((self.n, RANKS), np.inf)
        self.slots[:, :count], self.gaps[:, :count] = np.where(found < 0, -1, ascending[found]), gaps
        self._horizon = gaps[:, -1].copy()
        if k <= reach_rank:  # any finite reach is right, and by the triangle inequality this one covers all
            return self.gaps[:, k - 1] + self.gaps[:, 0].max()
        return self.gaps[:, reach_rank].copy() if self._floors.cost else np.full(self.n, np.inf)

    def lines_at(self, position: int) -> tuple[Lines, int]:
        """The batch with the candidate at this position of the order, and its place there."""
        number, t = divmod(position, self._size)
        if self._batch is None or self._batch[0] != number:
            self._batch = None  # frees it first
            self._batch = number, self._floors.batch(number)
        return self._batch[1], t

    def distances_from(self, position: int) -> np.ndarray:
        """The candidate's distance to each row: exact within the row's horizon, and otherwise a floor."""
        lines, t = self.lines_at(position)
        line = lines.floors(t)
        near = np.flatnonzero(line < self._horizon)
        line[near] = self.measure(self.order[position : position + 1], near)[0]
        self._last_cost = len(near) + self.n / 50 + _CALL_COST
        return line

    def changes(self, line: np.ndarray) -> np.ndarray:
        """For each slot, how the loss would change if the candidate with these distances took it."""
        changes = np.zeros(len(self.chosen))
        _add_changes(line, self.slots, self.gaps, changes)
        return changes

    def swap(self, slot: int, row: int, line: np.ndarray) -> None:
        """The slot after the last adds a medoid."""
        self.chosen = np.append(self.chosen, row) if slot == len(self.chosen) else self.chosen
        self.chosen[slot], starved = row, np.empty(self.n, np.int64)
        starved = starved[: _replace(slot, line, self.slots, self.gaps, self._horizon, starved)]
        step = max(_BLOCK_PAIRS // len(self.chosen), 1)
        for some in (starved[first : first + step] for first in range(0, len(starved), step)):
            _rank(self.measure(self.chosen, some), some, self.slots, self.gaps, self._horizon)
        self._update_standing()

    def note_miss(self) -> None:
        """The last candidate passed the bound in vain."""
        self._spent += self._last_cost * self._exposed

    def renew_if_worn(self) -> None:
        """Rows whose second medoid has left their reach weaken the bounds. Once that has cost enough, start afresh."""
        if self._spent > self._floors.cost > 0:
            self._renewals += 1
            self.place(self.chosen)

    def _update_standing(self) -> None:
        self.standing = Standing(np.empty(self.n, np.int32), np.empty((self.n, 2)), np.zeros(len(self.chosen)))
        self.loss, self._exposed = _cut_off(self.slots, self.gaps, self._horizon, self._reach, *self.standing)


def warn_unfinished(max_iter: int) -> None:
    message = f"max_iter={max_iter} ended the search while a swap might still help. Raise it, or set it to None"
    warnings.warn(message, ConvergenceWarning, stacklevel=4)


@kernel
def _add_changes(line: np.ndarray, slots: np.ndarray, gaps: np.ndarray, changes: np.ndarray) -> None:
    shared = 0.0
    for i in range(len(line)):
        x, a, b = line[i], gaps[i, 0], gaps[i, 1]
        shared += lesser(x, a) - a
        changes[np.uint32(slots[i, 0])] += lesser(greater(x, a), b) - a
    for slot in range(len(changes)):
        changes[slot] += shared


@helper
def _insert(slots: np.ndarray, gaps: np.ndarray, i: int, slot: int, gap: float) -> float:
    """Returns the distance of the medoid that is left out."""
    place, dropped = RANKS - 1, gaps[i, RANKS - 1]
    if gap >= dropped:
        return gap
    while place > 0 and gap < gaps[i, place - 1]:
        slots[i, place], gaps[i, place] = slots[i, place - 1], gaps[i, place - 1]
        place -= 1
    slots[i, place], gaps[i, place] = slot, gap
    return dropped


@kernel
def _replace(
    slot: int, line: np.ndarray, slots: np.ndarray, gaps: np.ndarray, horizon: np.ndarray, starved: np.ndarray
) -> int:
    """Lists the rows that no longer know their two nearest, and returns how many there are."""
    count = 0
    for i in range(len(line)):
        ranked = False
        for place in range(RANKS):
            ranked |= slots[i, place] == slot
        if not (ranked | (line[i] < horizon[i])):
            continue
        kept = 0
        for place in range(RANKS):
            slots[i, kept], gaps[i, kept] = slots[i, place], gaps[i, place]
            kept += slots[i, place] != slot
        if ranked:
            slots[i, RANKS - 1], gaps[i, RANKS - 1] = -1, np.inf
        if line[i] < horizon[i]:
            horizon[i] = lesser(horizon[i], _insert(slots, gaps, i, slot, line[i]))
        starved[count] = i
        count += gaps[i, 1] > horizon[i]
    return count


@kernel
def _rank(tile: np.ndarray, rows: np.ndarray, slots: np.ndarray, gaps: np.ndarray, horizon: np.ndarray) -> None:
    for t, i in enumerate(rows):
        slots[i], gaps[i], horizon[i] = -1, np.inf, np.inf
        for slot in range(len(tile)):
            horizon[i] = lesser(horizon[i], _insert(slots, gaps, i, slot, tile[slot, t]))


@kernel
def _cut_off(
    slots: np.ndarray,
    gaps: np.ndarray,
    horizon: np.ndarray,
    reach: np.ndarray,
    owners: np.ndarray,
    cut: np.ndarray,
    removal: np.ndarray,
) -> tuple[float, bool]:
    """Fills a `Standing`. Returns the loss, and whether any row's second medoid is beyond its reach."""
    loss, hidden, exposed = 0.0, 0.0, False
    for i in range(len(reach)):
        a, b = lesser(gaps[i, 0], reach[i]), lesser(gaps[i, 1], reach[i])
        owners[i], cut[i, 0], cut[i, 1] = slots[i, 0], a, b
        removal[np.uint32(slots[i, 0])] += b - a
        loss, hidden, exposed = loss + gaps[i, 0], hidden + (gaps[i, 0] - a), exposed | (gaps[i, 1] > b)
        # Beyond the reach no floor could spare an exact distance.
        horizon[i] = lesser(horizon[i], greater(gaps[i, 1], reach[i]))
    for slot in range(len(removal)):
        removal[slot] = removal[slot] * (1 - _ROUNDING) - hidden * (1 + _ROUNDING)
    return loss, exposed
