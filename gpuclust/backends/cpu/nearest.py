"""Each row's nearest centre, kept up to date as the centres move.

A row remembers an upper bound on the distance to its own centre, and a lower bound on the distance
to all the others. A centre that drifted less than the gap between the two cannot have overtaken. So
with the centres sorted by drift, each row scans only a prefix: none when the gap exceeds every
drift (Hamerly's rule), and at most the centres that moved when its own centre stood still.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.bounds import distance_ceiling, distance_floor, distance_range, frame_row, score_limit
from gpuclust.backends.cpu.jit import helper, kernel
from gpuclust.backends.cpu.multiply import SQUARE
from gpuclust.backends.cpu.rows import RawRows, exact_distance, read_row
from gpuclust.backends.cpu.scanner import Plan, Scanner
from gpuclust.backends.cpu.simd import GROUP, least_two, prefetch
from gpuclust.backends.cpu.tiles import Columns, Source, Tile, list_survivors, score_spread, score_tile
from gpuclust.backends.cpu.vicinity import Vicinities, can_list, followed, listing_cost, settle_nearby, vicinities

_REVIEWS = (1, 2, 5, 16, 64)  # the scans that choose a plan; the centres change most at first
SHORT_SCAN = 4096  # multiply-adds a row
_PAIR_COST = 16  # beyond the product
_FEW_GROUPS = 8  # of columns, whose product is too short to hide the wait for a row
GAP_SPENT = 0.5  # a partial scan may use up this share of a row's gap


class Known(NamedTuple):
    """What is known of each row. Distances are in the frame, and not squared."""

    labels: np.ndarray  # -1 before the first scan
    upper: np.ndarray
    lower: np.ndarray
    excluded: np.ndarray  # a centre that the row may not have; or empty


class Drift(NamedTuple):
    """How far each centre has moved since the last scan."""

    by_centre: np.ndarray
    by_group: np.ndarray  # the largest in each group of GROUP positions, so descending; then 0


class ScreenedTracker:
    def __init__(self, scanner: Scanner, k: int, exclude: np.ndarray | None = None, scans_ahead: int = 8) -> None:
        self._scanner, n = scanner, scanner.n
        excluded = np.empty(0, np.int32) if exclude is None else exclude
        self._known = Known(np.full(n, -1, np.int32), np.empty(n), np.empty(n), excluded)
        self._drift = Drift(np.full(k, np.inf), np.zeros(-(-k // GROUP) + 1))
        self._scans, self._scans_ahead = 0, scans_ahead
        self._local = scans_ahead > 1 and can_list(k, scanner.d, scanner.spare_bytes)
        self._needed = 0.0  # the pairs that the rows' bounds left to the last scan
        self._near: Vicinities | None = None
        self._plan: Plan | None = None
        self._columns: Columns

    def assign(self, centres: np.ndarray) -> np.ndarray:
        scanner, known, drift = self._scanner, self._known, self._drift
        if self._scans:
            _measure_moves(centres, self._columns.points, scanner.source.lens.zoom, drift.by_centre)
        self._scans += 1
        if self._scans in _REVIEWS:
            rank = min(len(known.excluded), 1)
            plan = scanner.plan(centres, lambda _, gaps: np.partition(gaps, rank)[:, rank], self._scans_ahead)
            if self._plan is None or plan.coding != self._plan.coding or plan.codes is not self._plan.codes:
                self._plan, self._columns = plan, scanner.columns(len(centres), plan)
        columns = self._columns
        columns.order[:] = drift.by_centre.argsort()[::-1]
        drift.by_group[:-1] = drift.by_centre[columns.order[::GROUP]]
        scanner.fill(columns, centres)

        near = self._near = self._vicinities(centres)

        def task(start: int, stop: int, tile: Tile) -> np.ndarray:
            needs, queue = np.empty((2, stop - start), np.int64)
            _plan(scanner.source, start, columns, drift, known, tile, bool(near), needs)
            needed = GROUP * needs.sum() if self._local else 0
            tally = settle_nearby(scanner.source, start, near, *known[:3], needs, tile.value) if near else (0, 0)
            offsets = np.zeros(len(drift.by_group), int)
            _scan(scanner.source, start, columns, drift, known, tile, needs, queue, offsets)
            return np.array([needed, *tally])

        self._needed, settled, tried = np.add.reduce(scanner.scan(task, columns))
        self._local &= 3 * settled >= tried
        return known.labels

    def _vicinities(self, centres: np.ndarray) -> Vicinities | None:
        scanner, scan_cost = self._scanner, self._needed * (self._columns.panels.shape[1] + _PAIR_COST)
        if not self._local or scan_cost <= 2 * listing_cost(*centres.shape):
            return None
        near = self._near and followed(self._near, centres, self._drift.by_centre / scanner.source.lens.zoom)
        return near or vicinities(centres, scanner.workers)


@kernel
def _scan(
    source: Source,
    start: int,
    columns: Columns,
    drift: Drift,
    known: Known,
    tile: Tile,
    needs: np.ndarray,
    queue: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Update len(needs) rows from `start`. The last two arguments are working space."""
    waiting, step = _queue_widest_first(needs, start, offsets, queue), len(tile.scores)
    for first in range(0, waiting, step):
        members = queue[first : min(waiting, first + step)]
        groups = needs[members[0] - start]
        count = min(groups * GROUP, len(columns.order))
        score_tile(source, members, columns, count, tile)
        left = _settle_by_scores(source, members, queue[first + step : waiting], tile, columns, count, known)
        _recheck(source, members, tile.doubtful[:left], tile, columns, count, drift.by_group[groups], known)


@kernel
def _measure_moves(centres: np.ndarray, previous: np.ndarray, zoom: float, out: np.ndarray) -> None:
    """Upper bounds, which are zero only for a centre that is unchanged."""
    for c in range(len(centres)):
        changed = False
        for j in range(centres.shape[1]):
            changed |= centres[c, j] != previous[c, j]
        out[c] = np.sqrt(exact_distance(centres[c], previous[c])) * zoom * (1 + 1e-9) + 1e-20 * changed


@helper
def _groups_beyond(by_group: np.ndarray, allowance: float) -> int:
    """How many leading groups hold a centre that drifted more than `allowance`."""
    low, high = 0, len(by_group) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if by_group[middle] > allowance else (low, middle)
    return low


@kernel
def _plan(
    source: Source,
    start: int,
    columns: Columns,
    drift: Drift,
    known: Known,
    tile: Tile,
    nearby: bool,
    needs: np.ndarray,
) -> None:
    """Find how many groups of columns each row must scan. If the centres `nearby` are to be tried, none or all."""
    everything, fastest = len(drift.by_group) - 1, drift.by_group[0]
    whole, typical = columns.whole, drift.by_group[everything // 2]
    short = nearby or (whole and columns.panels.size < SHORT_SCAN)  # then the scores alone decide
    moved = _groups_beyond(drift.by_group, 0.0)
    for t in range(len(needs)):
        i = start + t
        own, need = known.labels[i], everything
        if own >= 0:
            upper, own_moved = known.upper[i] + drift.by_centre[own], drift.by_centre[own] > 0
            # A head needs a tight bound to prune by. A whole product finds its own, so there
            # it is worth reading the row only if that is likely to spare half of a long scan.
            useful = not whole or (not short and known.lower[i] - known.upper[i] > typical / GAP_SPENT)
            if own_moved and useful and known.lower[i] - upper <= fastest:
                frame_row(source.rows, i, source.lens, tile.value, tile.framed)
                upper = distance_range(tile.framed, source.squares[i], columns.framed[own], source.lens)[1]
            known.upper[i] = upper
            gap = known.lower[i] - upper
            if gap > fastest or moved == 0:
                known.lower[i] -= fastest
                need = 0
            elif short:
                need = everything
            elif gap > 0:
                need = _groups_beyond(drift.by_group, gap * GAP_SPENT)
            elif not own_moved:
                need = moved
        needs[t] = need


@helper
def _queue_widest_first(needs: np.ndarray, start: int, offsets: np.ndarray, queue: np.ndarray) -> int:
    """A counting sort of the rows, so that those in a tile need much the same columns. Returns how many need any."""
    for need in needs:
        offsets[need] += 1
    placed = 0
    for need in range(len(offsets) - 1, -1, -1):
        offsets[need], placed = placed, placed + offsets[need]
    waiting = offsets[0]  # the rows that need nothing come last
    for t, need in enumerate(needs):
        queue[offsets[need]] = start + t
        offsets[need] += 1
    return waiting


@kernel
def _nearer(rows: RawRows, i: int, value: np.ndarray, points: np.ndarray, a: int, b: int) -> bool:
    read_row(rows, i, value)
    to_a, to_b = exact_distance(value, points[a]), exact_distance(value, points[b])
    return to_a < to_b or (to_a == to_b and a < b)


@helper
def _settle_by_scores(
    source: Source, members: np.ndarray, coming: np.ndarray, tile: Tile, columns: Columns, count: int, known: Known
) -> int:
    """A full scan of all the coordinates settles most rows unread. Lists the others, and returns how many there are."""
    lens, left, decisive = source.lens, 0, columns.whole and count >= len(columns.order)
    for t, i in enumerate(members):
        if t < len(coming):  # the next tile's rows travel meanwhile
            if len(columns.rows.words):
                prefetch(columns.rows.words[coming[t]])
            elif len(columns.panels) <= _FEW_GROUPS:
                prefetch(source.rows.raw[coming[t]])
        scores, square = tile.scores[t][:count], source.squares[i]
        if len(known.excluded):
            scores[columns.position[known.excluded[i]]] = np.inf
        if decisive or known.labels[i] < 0:
            at, second = least_two(scores)
            most, own = scores[at] + score_spread(tile, t, columns, at), columns.terms[at // GROUP, SQUARE, at % GROUP]
            high = distance_ceiling(most, square, own, lens, columns.slack) if decisive else np.inf
            others = distance_floor(second, square, lens, columns.slack)
            known.labels[i], known.upper[i], known.lower[i] = columns.order[at], high, others
            if high < others:
                continue
            known.upper[i] = np.inf
        tile.doubtful[left] = t
        left += 1
    return left


@helper
def _recheck(
    source: Source,
    members: np.ndarray,
    doubtful: np.ndarray,
    tile: Tile,
    columns: Columns,
    count: int,
    unscanned_drift: float,
    known: Known,
) -> None:
    """Recheck the centres whose scores do not rule them out: in float32, and exactly if that is too close to call."""
    rows, lens = source.rows, source.lens
    for place, t in enumerate(doubtful):
        if place + 1 < len(doubtful) and known.upper[members[doubtful[place + 1]]] == np.inf:
            prefetch(rows.raw[members[doubtful[place + 1]]])
        i = members[t]
        scores, square = tile.scores[t][:count], source.squares[i]
        best, low, high = known.labels[i], 0.0, known.upper[i]
        loaded = high == np.inf
        if loaded:
            frame_row(rows, i, lens, tile.value, tile.framed)
            low, high = distance_range(tile.framed, square, columns.framed[best], lens)
        if columns.position[best] < count:
            scores[columns.position[best]] = np.inf
        others = known.lower[i] - unscanned_drift if count < len(columns.order) else np.inf
        limit = score_limit(high, square, lens, columns.slack)
        found, least_unchecked = list_survivors(tile, t, count, limit)

        for at in tile.survivors[:found]:
            if scores[at] > limit:  # a nearer centre has turned up since
                least_unchecked = min(least_unchecked, scores[at])
                continue
            if not loaded:
                frame_row(rows, i, lens, tile.value, tile.framed)
                low, high = distance_range(tile.framed, square, columns.framed[best], lens)
                loaded = True
            rival = columns.order[at]
            rival_low, rival_high = distance_range(tile.framed, square, columns.framed[rival], lens)
            if rival_high < low or (rival_low <= high and _nearer(rows, i, tile.value, columns.points, rival, best)):
                others = min(others, low)
                best, low, high = rival, rival_low, rival_high
                limit = score_limit(high, square, lens, columns.slack)
            else:
                others = min(others, rival_low)

        others = min(others, distance_floor(least_unchecked, square, lens, columns.slack))
        known.labels[i], known.upper[i], known.lower[i] = best, high, max(others, low)
