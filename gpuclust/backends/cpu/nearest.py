"""Each row's nearest centre, kept up to date as the centres move.

A row remembers an upper bound on the distance to its own centre, and a lower bound on the distance
to all the others. A centre that drifted less than the gap between the two cannot have overtaken. So
with the centres sorted by drift, each row scans only a prefix: none when the gap exceeds every
drift (Hamerly's rule), and at most the centres that moved when its own centre stood still.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.bounds import Columns, Lens, Tile, deep_score, distance_floor, distance_range, frame_row, score_limit
from gpuclust.backends.cpu.jit import helper, kernel
from gpuclust.backends.cpu.rows import RawRows, exact_distance, read_row
from gpuclust.backends.cpu.simd import MARK_WIDTH, lowest_bit, mark_at_most
from gpuclust.backends.cpu.tiles import Scratch, Tiles

GAP_SPENT = 0.5  # a partial scan may use up this share of a row's gap
_NO_EXCLUSIONS = np.empty(0, np.int32)


class Known(NamedTuple):
    """What is known of each row. Distances are in the frame, and not squared."""

    labels: np.ndarray  # -1 before the first scan
    upper: np.ndarray
    lower: np.ndarray
    squares: np.ndarray


class Drift(NamedTuple):
    """How far each centre has moved since the last scan."""

    by_centre: np.ndarray
    by_group: np.ndarray  # the largest in each group of MARK_WIDTH positions, so descending; then 0


class CpuTracker:
    def __init__(self, tiles: Tiles, exclude: np.ndarray | None = None, scans_ahead: int = 8) -> None:
        self._tiles = tiles
        self._exclude = _NO_EXCLUSIONS if exclude is None else exclude
        self._known = Known(np.full(tiles.n, -1, np.int32), np.empty(tiles.n), np.empty(tiles.n), tiles.squares)
        self._previous: np.ndarray | None = None
        self._scans, self._scans_ahead = 0, scans_ahead
        self._width = tiles.d

    def assign(self, centres: np.ndarray) -> np.ndarray:
        tiles, known = self._tiles, self._known
        moves = np.full(len(centres), np.inf)
        if self._previous is not None:
            _measure_moves(centres, self._previous, tiles.lens.zoom, moves)
        self._previous = centres.copy()
        order = np.argsort(-moves)
        drift = Drift(moves, np.append(moves[order[::MARK_WIDTH]], 0.0))
        framed = tiles.framed(centres)
        self._scans += 1
        if self._scans.bit_count() == 1:  # the centres change most at first
            rank = min(len(self._exclude), 1)
            self._width = tiles.choose_width(
                framed, lambda _, squared: np.partition(squared, rank, axis=1)[:, rank], self._scans_ahead
            )
        columns = tiles.columns(centres, framed, order, self._width)

        def task(start: int, stop: int) -> None:
            scratch = tiles.scratch(columns)
            groups, queue = np.empty(stop - start, np.int64), np.empty(stop - start, np.int64)
            offsets = np.zeros(len(drift.by_group), np.int64)
            waiting = _plan(tiles.rows, tiles.lens, start, columns, drift, known, scratch, groups, offsets, queue)
            at = 0
            while at < waiting:
                widest = int(groups[queue[at] - start])
                members = queue[at : min(waiting, at + tiles.tile_rows(columns, widest * MARK_WIDTH))]
                tile = tiles.score(members, columns, widest * MARK_WIDTH)
                _settle(tiles.rows, tiles.lens, tile, columns, drift.by_group[widest], self._exclude, known, scratch)
                at += len(members)

        tiles.workers.over_ranges(task, tiles.n, tiles.work_each(columns))
        return known.labels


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
    rows: RawRows,
    lens: Lens,
    start: int,
    columns: Columns,
    drift: Drift,
    known: Known,
    scratch: Scratch,
    groups: np.ndarray,
    offsets: np.ndarray,
    queue: np.ndarray,
) -> int:
    """Find how many groups of columns each row must scan. Queue those that need any, widest first."""
    everything, fastest = len(drift.by_group) - 1, drift.by_group[0]
    moved = _groups_beyond(drift.by_group, 0.0)
    for t in range(len(groups)):
        i = start + t
        own, need = known.labels[i], everything
        if own >= 0:
            upper, own_moved = known.upper[i] + drift.by_centre[own], drift.by_centre[own] > 0
            if own_moved and known.lower[i] - upper <= fastest:
                frame_row(rows, i, lens, scratch.value, scratch.framed)
                upper = distance_range(scratch.framed, known.squares[i], columns.framed[own], lens)[1]
            known.upper[i] = upper
            gap = known.lower[i] - upper
            if gap > fastest or moved == 0:
                known.lower[i] -= fastest
                need = 0
            elif gap > 0:
                need = _groups_beyond(drift.by_group, gap * GAP_SPENT)
            elif not own_moved:
                need = moved
        groups[t] = need
        if need:
            offsets[need] += 1

    waiting = 0
    for need in range(everything, 0, -1):
        offsets[need], waiting = waiting, waiting + offsets[need]
    for t, need in enumerate(groups):
        if need:
            queue[offsets[need]] = start + t
            offsets[need] += 1
    return waiting


@helper
def _least_position(scores: np.ndarray, marks: np.ndarray) -> int:
    mark_at_most(scores, mark_at_most(scores, -np.inf, marks), marks)
    word = 0
    while marks[word] == 0:
        word += 1
    return 64 * word + lowest_bit(marks[word])


@kernel
def _exactly_nearer(rows: RawRows, i: int, value: np.ndarray, points: np.ndarray, a: int, b: int) -> bool:
    read_row(rows, i, value)
    to_a, to_b = exact_distance(value, points[a]), exact_distance(value, points[b])
    return to_a < to_b or (to_a == to_b and a < b)


@kernel
def _settle(
    rows: RawRows,
    lens: Lens,
    tile: Tile,
    columns: Columns,
    unscanned_drift: float,
    exclude: np.ndarray,
    known: Known,
    scratch: Scratch,
) -> None:
    """Recheck the centres whose scores do not rule them out: in float32, and exactly if that is too close to call."""
    count, marks = tile.scores.shape[1], scratch.marks
    for t, i in enumerate(tile.members):
        scores, square = tile.scores[t], known.squares[i]
        if len(exclude):
            scores[columns.position[exclude[i]]] = np.inf
        best, low, high = known.labels[i], 0.0, known.upper[i]
        loaded = best < 0
        if loaded:
            best = columns.order[_least_position(scores, marks)]
            frame_row(rows, i, lens, scratch.value, scratch.framed)
            low, high = distance_range(scratch.framed, square, columns.framed[best], lens)
        if columns.position[best] < count:
            scores[columns.position[best]] = np.inf
        others = known.lower[i] - unscanned_drift if count < len(columns.order) else np.inf
        limit = score_limit(high, square, lens, columns.slack)
        least_unchecked = mark_at_most(scores, limit, marks)

        for word in range((count + 63) >> 6):
            bits = marks[word]
            while bits:
                at = 64 * word + lowest_bit(bits)
                bits &= bits - np.uint64(1)
                score = deep_score(tile, t, columns, at) if scores[at] <= limit else scores[at]  # the limit falls
                if score > limit:
                    least_unchecked = min(least_unchecked, score)
                    continue
                if not loaded:
                    frame_row(rows, i, lens, scratch.value, scratch.framed)
                    low, high = distance_range(scratch.framed, square, columns.framed[best], lens)
                    loaded = True
                rival = columns.order[at]
                rival_low, rival_high = distance_range(scratch.framed, square, columns.framed[rival], lens)
                if rival_high < low or (rival_low <= high and _exactly_nearer(rows, i, scratch.value, columns.points, rival, best)):
                    others = min(others, low)
                    best, low, high = rival, rival_low, rival_high
                    limit = score_limit(high, square, lens, columns.slack)
                else:
                    others = min(others, rival_low)

        others = min(others, distance_floor(least_unchecked, square, lens, columns.slack))
        known.labels[i], known.upper[i], known.lower[i] = best, high, max(others, low)
