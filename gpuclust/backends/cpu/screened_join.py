"""Neighbourhood queries on the screen: the columns a strip at a time, against the rows on all threads.

A set joined with itself meets each pair once, with the row after the column. For a ranking the pair
then serves both ends, so it survives the screen if it is within the limit of either.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import heads
from gpuclust.backends.cpu.bounds import U, distance_range, frame_row, least_key, squared_length, squared_reach
from gpuclust.backends.cpu.jit import greater, helper, kernel, lesser
from gpuclust.backends.cpu.rows import exact_distance, raw_rows, read_row, take
from gpuclust.backends.cpu.scanner import Plan, Scanner
from gpuclust.backends.cpu.tiles import Columns, Source, Tile, list_survivors, score_tile
from gpuclust.backends.cpu.visit import NO_LOCKS, given_up, limit_of, matters, record
from gpuclust.backends.protocol import Block
from gpuclust.backends.queries import Blend, Goal, Query, Ranking, discounts

_STRIP = 1024
_FIRST_STRIP = 32  # a ranking starts with no limit, so its first strips are narrow
_FEW_ROWS = 256  # with fewer, the columns cost more than the product
_PROBE_ROWS, _PROBE_COLUMNS = 128, 512


class _Strip(NamedTuple):
    columns: Columns
    first: int  # its first position among the query's columns
    symmetric: bool
    locks: np.ndarray
    discounts: np.ndarray  # of all the columns


class ScreenedJoin:
    wants_shuffle = True

    def __init__(self, scanner: Scanner, other: Block) -> None:
        self._scanner, self._other = scanner, raw_rows(other)

    def run(self, query: Query, rows: np.ndarray, columns: np.ndarray, done: Callable[[float], None]) -> None:
        scanner, symmetric, ranked = self._scanner, columns is rows, query.goal == Goal.NEAREST
        locks = np.zeros(len(rows), np.int32) if symmetric and ranked else NO_LOCKS
        room: Columns | None = None
        discounted = discounts(query.ranking, scanner.source.lens.zoom)
        plan, review = scanner.precise_plan(min(len(columns), _STRIP), len(rows)), 8 * _FIRST_STRIP if ranked else 0
        for first, last in _strips(len(columns), _FIRST_STRIP if ranked else _STRIP):
            share = (1 - first / len(columns)) ** (1 + symmetric)  # of the pairs, still to come
            done(1 - share)
            if first >= review and len(rows) >= _FEW_ROWS:  # a ranking's limits tighten as it goes
                plan = self._plan(query, rows, columns, share * len(rows) * len(columns) / (1 + symmetric))
                review, room = 3 * first if ranked else len(columns), None
            if room is None or len(room.points) != last - first:
                room = scanner.columns(last - first, plan)
            scanner.fill(room, self._values(columns[first:last], room.points))
            top = first if symmetric else query.first_row
            strip = _Strip(room, first, symmetric, locks, discounted)
            scanner.scan(partial(self._task, query, rows, top, strip), room, len(rows) - top)
            if query.goal == Goal.PAIRS and query.edges.found[0] > len(query.edges.keys):
                return

    def _task(self, query: Query, rows: np.ndarray, top: int, strip: _Strip, start: int, stop: int, tile: Tile) -> None:
        reaches = np.empty((3, len(strip.columns.points)), np.float32)
        _visit_strip(query, self._scanner.source, rows, top + start, top + stop, strip, tile, reaches)

    def _values(self, members: np.ndarray, out: np.ndarray) -> np.ndarray:
        take(self._other, members, out)
        return out

    def _plan(self, query: Query, rows: np.ndarray, columns: np.ndarray, pairs: float) -> Plan:
        scanner, sample = self._scanner, columns[heads.spread(len(columns), _PROBE_COLUMNS)]
        probed = query.first_row + heads.spread(len(rows) - query.first_row, _PROBE_ROWS)
        limits = _usual_keys(query.ranking, probed) if query.goal == Goal.NEAREST else np.full(len(probed), query.limit)
        zoom, k = scanner.source.lens.zoom, min(len(columns), _STRIP)
        reach = (np.minimum(np.sqrt(limits), 2.0**60 / zoom) * zoom) ** 2
        points = self._values(sample, np.empty((len(sample), scanner.d)))
        return scanner.plan(points, lambda *_: reach, pairs / scanner.n / k, rows[probed], k)


def _usual_keys(ranking: Ranking, rows: np.ndarray) -> np.ndarray:
    worst, biases = ranking.keys[rows, -1], ranking.row_biases[rows] + ranking.column_biases.mean()
    if ranking.blend == Blend.FLOOR:
        return worst
    return np.maximum(worst - biases, 0) if ranking.blend == Blend.SUM else worst * biases


def _strips(count: int, narrowest: int) -> Iterator[tuple[int, int]]:
    first = 0
    while first < count:
        last = min(first + min(max(first, narrowest), _STRIP), count)
        yield first, last
        first = last


@kernel
def _visit_strip(
    query: Query, source: Source, rows: np.ndarray, start: int, stop: int, strip: _Strip, tile: Tile, space: np.ndarray
) -> None:
    columns, first, lens = strip.columns, strip.first, source.lens
    count, mirrored = len(columns.points), len(strip.locks) > 0
    squares, reaches, rates = space[0], space[1], space[2]
    blended, discounted = query.ranking.blend != Blend.FLOOR, strip.discounts[first : first + count]
    for c in range(count if mirrored else 0):
        squares[c] = squared_length(columns.framed[c])
    for top in range(start, stop, len(tile.scores)):
        members = rows[top : min(top + len(tile.scores), stop)]
        score_tile(source, members, columns, count, tile)
        for c in range(count if mirrored else 0):
            reaches[c] = squared_reach(limit_of(query, first + c), squares[c], lens)
            rates[c] = _rate(query.ranking, first + c, lens.zoom)
        for t in range(len(members)):
            if given_up(query):
                return
            i, scores, square = top + t, tile.scores[t], source.squares[members[t]]
            reach = squared_reach(limit_of(query, i), square, lens)
            if blended:  # each pair has its own reach, and its score makes up the difference from the row's
                rate, level = _rate(query.ranking, i, lens.zoom), reach * np.float32(1 - 16 * U)
                for c in range(count if mirrored else 0):
                    own, theirs = reach - rate * discounted[c], reaches[c] - rates[c] * strip.discounts[i]
                    scores[c] += level - greater(own, theirs)
                for c in range(0 if mirrored else count):
                    scores[c] += rate * discounted[c]
            elif mirrored:  # a column with a longer reach than the row's gets the difference as a head start
                for c in range(count):
                    scores[c] -= greater(reaches[c] - reach, np.float32(0))
            elif query.goal != Goal.PAIRS:
                _strike_group(scores, query.column_groups[first : first + count], query.row_groups[i])
            if strip.symmetric:
                for c in range(i - first, count):
                    scores[c] = np.inf
            found = list_survivors(tile, t, count, np.float32(reach - square * (1 - columns.slack)))[0]
            if found:
                _recheck(query, source, members[t], i, strip, tile, found)


@helper
def _rate(ranking: Ranking, i: int, zoom: float) -> np.float32:
    """See `discounts`."""
    return np.float32(lesser(ranking.keys[i, -1] * zoom * zoom, 2.0**120) if ranking.blend == Blend.SHARE else 1.0)


@helper
def _strike_group(scores: np.ndarray, groups: np.ndarray, own: int) -> None:
    """In a forest, two rows with one parent are already linked."""
    for c in range(len(groups)):
        scores[c] += np.float32(np.inf) if groups[c] == own else np.float32(0)


@helper
def _recheck(query: Query, source: Source, row: int, i: int, strip: _Strip, tile: Tile, found: int) -> None:
    """Settle a row's survivors: by float32 differences unless the product was as good, then exactly."""
    columns, locks, lens = strip.columns, strip.locks, source.lens
    framed = read = False
    for c in tile.survivors[:found]:
        j, least = strip.first + np.int64(c), 0.0
        ends = _concerned(query, i, j, least, locks)
        if ends and not (columns.whole and columns.depth < 4):
            if not framed:
                frame_row(source.rows, row, lens, tile.value, tile.framed)
                framed = True
            least = least_key(distance_range(tile.framed, source.squares[row], columns.framed[c], lens)[0], lens)
            ends = _concerned(query, i, j, least, locks)
        if not ends:
            continue
        if not read:
            read_row(source.rows, row, tile.value)
            read = True
        key = exact_distance(tile.value, columns.points[c])
        if ends & 1:
            record(query, i, j, key, locks)
        if ends & 2:
            record(query, j, i, key, locks)


@helper
def _concerned(query: Query, i: int, j: int, least: float, locks: np.ndarray) -> int:
    """A bit for each end that the pair matters to."""
    return matters(query, i, j, least, locks) + 2 * (len(locks) > 0 and matters(query, j, i, least, locks))
