"""`swaps.Floors` on the host: each candidate lists the rows that it is within the reach of."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.cpu import bounds, heads
from gpuclust.backends.cpu.codes import Coding
from gpuclust.backends.cpu.jit import greater, helper, kernel, lesser
from gpuclust.backends.cpu.rows import take
from gpuclust.backends.cpu.scanner import Plan, Scanner
from gpuclust.backends.cpu.simd import GROUP, lowest_bit, mark_at_most
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.cpu.tiles import Columns, Source, Tile, score_tile
from gpuclust.backends.protocol import Formula
from gpuclust.backends.swaps import Standing

_SIDE, _LEAST_SIDE = 1024, 8
_BATCH_PAIRS = 1 << 25
_MOST_KEPT = 1 << 30  # bytes
_KEPT_BYTES, _WORKING_BYTES = 10, 64  # for each pair that is listed, and for each of a batch that is being made
_GIVE = 2.0**-15
_LOOSE = 0.05  # of a row's squared length: the squared distance to its neighbours, at which int16 is precise enough
_SHRINK = 1 - 1e-6  # covers the roundings to float32


class Scores(NamedTuple):
    """Tiles between two lists of rows. A pair's floor is `scale` times its score, or times the root of that."""

    tile: Callable[[np.ndarray, np.ndarray], np.ndarray]
    cost: float  # of a pair, in exact distances
    mirrored: bool = True  # whether using a tile both ways saves time
    root: bool = False
    scale: float = 1.0
    dtype: type = np.float64


def product_scores(scanner: Scanner, formula: Formula) -> Scores:
    """The Euclidean family, by the screen's product with the row's squared length added.

    With c the distance in the frame, and g and r for the parts of `bounds.blur` without and with c, the true one
    squared is at least (1 - 2r) c^2 - 2gc, and so at least (1 - 2r - _GIVE) c^2 - g^2 / _GIVE.
    """
    source, d = scanner.source, scanner.d

    def tile(a: np.ndarray, b: np.ndarray, coded: bool) -> np.ndarray:
        columns = scanner.columns(len(b), scanner.precise_plan(len(b), len(a)) if coded else Plan(Coding(1, d)))
        take(source.rows, b, columns.points)
        scanner.fill(columns, columns.points)
        out = np.empty((len(a), len(b)), np.float32)
        _squared_floors(source, a, columns, scanner.tile(columns), out)
        return out

    root, zoom, kept = formula == Formula.EUCLIDEAN, source.lens.zoom, 1 - 2 * (d + 8) * bounds.U - _GIVE
    scale = kept**0.5 / zoom if root else (0.5 if formula == Formula.HALF_SQEUCLIDEAN else 1) * kept / zoom**2
    # Codes are faster, but would blur the gaps within tight clusters.
    probe, others = heads.spread(scanner.n, 16), heads.spread(scanner.n, _SIDE * 4)
    pieces = [tile(probe, others[first : first + _SIDE // 4], False) for first in range(0, len(others), _SIDE // 4)]
    gaps = np.sort(np.hstack(pieces))[:, min(4, len(others) - 1)]
    coded = bool(np.mean(gaps > _LOOSE * source.squares[probe]) > 0.75)
    return Scores(partial(tile, coded=coded), 0.02, True, root, scale, np.float32)


@kernel
def _squared_floors(source: Source, rows: np.ndarray, columns: Columns, tile: Tile, out: np.ndarray) -> None:
    for top in range(0, len(rows), len(tile.scores)):
        members = rows[top : top + len(tile.scores)]
        score_tile(source, members, columns, out.shape[1], tile)
        for t, i in enumerate(members):
            square, scores, line = source.squares[i], tile.scores[t], out[top + t]
            own = np.float32(square * (1 - columns.slack) - 2 * bounds.blur(0.0, square, source.lens) ** 2 / _GIVE)
            for c in range(len(line)):
                line[c] = scores[c] + own


class _Pairs(NamedTuple):
    candidates: np.ndarray  # uint16: places in their batch
    rows: np.ndarray  # int32
    floors: np.ndarray  # float32, as shares of the greatest reach


class _Side(NamedTuple):
    """The rows along one side of a tile."""

    members: np.ndarray
    limits: np.ndarray  # the scores at their reach
    pairs: _Pairs  # room for the pairs in which these are the rows, and the other side's the candidates


class ListedLines:
    def __init__(self, pieces: list[_Pairs], count: int, reach: np.ndarray, unit: float) -> None:
        self._reach, self._unit, self._starts = reach, unit, np.zeros(count + 2, np.int64)
        for piece in pieces:
            _count(piece.candidates, self._starts[2:])
        self.size = int(np.cumsum(self._starts, out=self._starts)[-1])
        self._rows, self._floors = np.empty(self.size, np.int32), np.empty(self.size, np.float32)
        while pieces:
            _distribute(pieces.pop(), self._starts[1:], self._rows, self._floors)

    def bounds(self, standing: Standing, start: int, enough: float) -> np.ndarray:
        starts, changes = self._starts[start:-1], np.empty_like(standing.removal)
        out = np.empty(len(starts) - 1)
        return out[: _bound(starts, self._rows, self._floors, self._unit, *standing, enough, changes, out)]

    def floors(self, t: int) -> np.ndarray:
        line, listed = self._reach.copy(), slice(self._starts[t], self._starts[t + 1])
        line[self._rows[listed]] = self._floors[listed] * np.float64(self._unit)
        return line


class ListedFloors:
    def __init__(self, scores: Scores, n: int, workers: Workers, threads: int) -> None:
        self._scores, self._workers, self._threads = scores, workers, threads
        self.cost = scores.cost * n * n / 2
        self._kept: list[ListedLines] = []
        self._scratch = threading.local()

    def prepare(self, order: np.ndarray, reach: np.ndarray, room: int) -> int:
        n, scores, self._kept = len(order), self._scores, []
        self._reach, self._unit = reach, max(float(reach.max()), 1e-290)
        limits = (
            np.minimum(reach / _SHRINK, 2.0 ** (50 * (2 - scores.root)) * scores.scale)
            if (scores.dtype is np.float32)
            else reach
        )
        self._limits = ((limits / scores.scale) ** (1 + scores.root)).astype(scores.dtype)
        most = min(_SIDE, max(n // 6, 256), min(_BATCH_PAIRS, room // _WORKING_BYTES) // n)
        size = -(-n // -(-n // max(most, _LEAST_SIDE)))
        self._batches = batches = np.split(order, range(size, n, size))
        self._spans = np.split(np.arange(n), range(_SIDE, n, _SIDE))

        room = min(room // 2, _MOST_KEPT)
        wanted = n * n if n * n * _KEPT_BYTES <= room else self._listed(order[:64]).size * n / min(n, 64)
        count = min(int(len(batches) * room / (_KEPT_BYTES * wanted + 1)), len(batches))
        if not scores.mirrored:
            self._kept = [self._listed(batch) for batch in batches[:count]]
            return size
        waiting: list[list[_Pairs]] = [[] for _ in range(count)]
        jobs = ((i, j) for i in range(count) for j in range(i, len(batches)))
        for (i, j), (own, theirs) in self._workers.in_order(
            lambda job: self._pairs(batches[job[0]], batches[job[1]], job[0] < job[1] < count), jobs, self._threads
        ):
            waiting[i].append(own)
            if i < j < count:
                waiting[j].append(theirs)
            if j == len(batches) - 1:
                self._kept.append(ListedLines(waiting[i], len(batches[i]), reach, self._unit))
        return size

    def batch(self, number: int) -> ListedLines:
        return self._kept[number] if number < len(self._kept) else self._listed(self._batches[number])

    def _listed(self, candidates: np.ndarray) -> ListedLines:
        found = self._workers.in_order(lambda rows: self._pairs(candidates, rows, False)[0], self._spans, self._threads)
        return ListedLines([pairs for _, pairs in found], len(candidates), self._reach, self._unit)

    def _pairs(self, a: np.ndarray, b: np.ndarray, both_ways: bool) -> list[_Pairs]:
        """The pairs of a candidate in `a` and a row in `b`, and if asked for, those the other way round."""
        scores, scratch, size = self._scores, self._scratch, len(a) * len(b) + 1
        if getattr(scratch, "size", 0) < size:  # a thread keeps its own, which is touched only as far as it fills
            kinds = np.uint16, np.int32, np.float32
            scratch.size, scratch.pairs = size, [_Pairs(*(np.empty(size, kind) for kind in kinds)) for _ in "ab"]
        down = _Side(a, self._limits[a] if both_ways else np.full(len(a), -np.inf, scores.dtype), scratch.pairs[1])
        across = _Side(b, self._limits[b], scratch.pairs[0])
        excess, marks = np.full(len(b) + GROUP, np.inf, np.float32), np.empty(len(b) // 64 + 1, np.uint64)
        gain = _SHRINK * min(scores.scale / self._unit, 1e290)
        counts = _list_pairs(scores.tile(a, b), down, across, scores.root, gain, excess[: len(b)], marks)
        return [
            _Pairs(*(part[:count].copy() for part in pairs)) for pairs, count in zip(scratch.pairs, counts, strict=True)
        ]


@helper
def _append(pairs: _Pairs, at: Any, candidate: Any, row: int, floor: float) -> None:
    pairs.candidates[at], pairs.rows[at], pairs.floors[at] = candidate, row, floor


@kernel
def _list_pairs(
    tile: np.ndarray, down: _Side, across: _Side, root: bool, gain: float, excess: np.ndarray, marks: np.ndarray
) -> tuple[np.uint64, np.uint64]:
    direct = mirrored = np.uint64(0)
    for r in range(len(tile)):
        scores, limit = tile[r], down.limits[r]
        for j in range(len(excess)):
            excess[j] = scores[j] - greater(limit, across.limits[j])
        mark_at_most(excess, np.float32(0), marks)
        for word in range((len(excess) + 63) >> 6):
            bits = marks[word]
            while bits:
                c = np.uint64(64 * word + lowest_bit(bits))
                bits &= bits - np.uint64(1)
                score = greater(np.float64(scores[c]), 0.0)
                floor = lesser((np.sqrt(score) if root else score) * gain, 1.0)
                floor = floor if floor > 1e-30 else 0.0  # float32 would round a subnormal up by too much
                # Both are written, and only the counts depend on the scores, so there is no branch to mispredict.
                _append(across.pairs, direct, r, across.members[c], floor)
                _append(down.pairs, mirrored, c, down.members[r], floor)
                direct += np.uint64(scores[c] < across.limits[c])
                mirrored += np.uint64(scores[c] < limit)
    return direct, mirrored


@kernel
def _count(candidates: np.ndarray, counts: np.ndarray) -> None:
    for candidate in candidates:
        counts[candidate] += 1


@kernel
def _distribute(pairs: _Pairs, places: np.ndarray, rows: np.ndarray, floors: np.ndarray) -> None:
    for e in range(len(pairs.rows)):
        at = np.uint64(places[pairs.candidates[e]])
        rows[at], floors[at] = pairs.rows[e], pairs.floors[e]
        places[pairs.candidates[e]] += 1


@kernel
def _bound(
    starts: np.ndarray,
    rows: np.ndarray,
    floors: np.ndarray,
    unit: float,
    owners: np.ndarray,
    gaps: np.ndarray,
    removal: np.ndarray,
    enough: float,
    changes: np.ndarray,
    out: np.ndarray,
) -> int:
    for t in range(len(out)):
        for slot in range(len(changes)):
            changes[slot] = removal[slot]
        shared, listed, values = 0.0, rows[starts[t] : starts[t + 1]], floors[starts[t] : starts[t + 1]]
        for e in range(len(listed)):
            i, x = np.uint32(listed[e]), values[e] * unit
            a, b = gaps[i, 0], gaps[i, 1]
            shared += lesser(x, a) - a
            changes[np.uint32(owners[i])] += lesser(greater(x, a), b) - b
        least = np.inf
        for change in changes:
            least = lesser(least, change)
        out[t] = shared + least
        if out[t] < enough:
            return t + 1
    return len(out)
