"""A block prepared for screened scans: chooses each scan's coding, and stores the rows' codes when that pays."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import bounds, costs, heads
from gpuclust.backends.cpu.codes import Codes, Coding, empty_codes, encode_heads
from gpuclust.backends.cpu.multiply import OFFSET, SQUARE
from gpuclust.backends.cpu.rows import raw_rows, read_cost
from gpuclust.backends.cpu.simd import GROUP, aligned_floats
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.cpu.tiles import Columns, Source, Tile, empty_tile, encode_whole_rows, fill_columns, frame_rows
from gpuclust.backends.protocol import Block, Frame

_OTHER_BYTES_A_ROW, _ROTATED_ROWS = 128, 512
_PROBE_ROWS, _PROBE_COST = (16, 64), 6e7
_LEAST_POINTS, _LEAST_WIDTH = 64, 64  # for a basis
_BETTER = 0.9  # new codes must beat the plan at hand by more than a probe is off
_PAYBACK = 6  # a probe or a basis waits for this many times its cost in scans
_NO_CODES, _NO_AXES = empty_codes(0, 0), np.empty((0, 0), np.float32)

Reach = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Plan(NamedTuple):
    coding: Coding
    codes: Codes = _NO_CODES  # the rows', if they are stored
    axes: np.ndarray = _NO_AXES


class Scanner:
    def __init__(self, block: Block, frame: Frame, spare_bytes: Callable[[], int], workers: Workers) -> None:
        self.workers = workers
        self.n, self.d = block.values.shape
        self.source = Source(raw_rows(block), bounds.lens_for(frame, block.kind), np.full(self.n, -1, np.float32))
        # A fit keeps to half its input's size plus 256 MB, so the codes get what its other arrays leave.
        self._most_bytes = block.values.nbytes / 2 + 96e6 - _OTHER_BYTES_A_ROW * self.n
        self.spare_bytes, self._choosing = spare_bytes, threading.Lock()
        self._axes = _NO_AXES
        self._stored: Plan | None = None
        self._work = self._forgone = 0.0

    def precise_plan(self, k: int, rows: int) -> Plan:
        """The cheaper of the two codings that resolve about as well as float32 does."""

        def cost(coding: Coding) -> float:
            return rows * costs.product_cost(coding, k) + (rows + k) * costs.fetch_cost(coding, self.d, False)

        return Plan(min(Coding(1, self.d), Coding(2, self.d), key=cost))

    def plan(
        self, points: np.ndarray, reach: Reach, scans: float = 1, joined: np.ndarray | None = None, k: int = 0
    ) -> Plan:
        """The plan for `scans` scans of these centres. `reach(rows, squared distances)` gives the rows' limits.

        A join gives the rows to probe, and a sample of its columns, of which it scans `k` at a time.
        The probe, the basis and the stored codes are each made only once the work they would save pays for them.
        """
        with self._choosing:  # several k-means runs may share the rows
            k, n, d = k or len(points), self.n, self.d
            usual = self.precise_plan(k, int(n * min(scans, 1)))
            product = n * scans * costs.product_cost(usual.coding, k)
            self._work += product  # which is all that a head could save
            if product + n * scans * read_cost(d) < _PAYBACK * (_PROBE_COST + 4 * len(points) * read_cost(d)):
                return usual
            width = heads.affordable_width(n, d, self._work / (2 * _PAYBACK)) * (len(points) >= _LEAST_POINTS)
            if width >= max(min(_LEAST_WIDTH, d // 4), 1.5 * self._axes.shape[1], 1):
                self._find_axes(width)
                self._work = -self._work  # wider axes must wait for twice as much again
            count = min(max(int(n * scans) // 512, _PROBE_ROWS[0]), _PROBE_ROWS[1])
            tried = heads.spread(n, count) if joined is None else joined
            framed = np.empty(points.shape, np.float32)
            bounds.frame_points(points, self.source.lens, framed, np.empty(len(points), np.float32))
            shares = costs.needless_survivors(self._framed(tried), framed, self._axes, lambda gaps: reach(tried, gaps))
            scan_costs = {
                coding: costs.product_cost(coding, k) + costs.recheck_cost(share * k, coding, d, joined is None)
                for coding, share in shares.items()
            }
            return self._cheapest(scan_costs, scans)

    def _cheapest(self, scan_costs: dict[Coding, float], scans: float) -> Plan:
        def cost(coding: Coding, stored: bool) -> float:
            return scans * (scan_costs[coding] + costs.fetch_cost(coding, self.d, stored))

        def worth_storing(room: float) -> Coding | None:
            fitting = (one for one in scan_costs if one.depth > 1 and 4 * (one.words + SQUARE) * self.n <= room - held)
            return min(fitting, key=lambda one: cost(one, True) + costs.storing_cost(one, self.d), default=None)

        best = Plan(min((one for one in scan_costs if one.width == self.d), key=lambda one: cost(one, False)))
        least, held = cost(best.coding, False), 0
        if old := self._stored:
            held = old.codes.words.nbytes  # they may still be in use when new ones replace them
            if cost(old.coding, True) < least:
                best, least = old, cost(old.coding, True)
        new = worth_storing(self._most_bytes)
        if new and cost(new, True) < _BETTER * least:  # only then is it worth asking what memory is free
            new = worth_storing(min(self._most_bytes, self.spare_bytes()))
        if not new or cost(new, True) >= _BETTER * least:
            return best
        self._forgone += _BETTER * least - cost(new, True)
        if self._forgone < costs.storing_cost(new, self.d):
            return best
        self._stored, self._forgone = self._storing(new), 0.0
        return self._stored

    def _find_axes(self, width: int) -> None:
        spare = self.spare_bytes()
        if min(self._most_bytes, spare) >= self.n * _LEAST_WIDTH:
            sample = heads.spread(self.n, min(heads.basis_rows(self.n, self.d), spare // (4 * self.d) + width))
            self._axes = heads.principal_axes(self._framed(sample), width)

    def columns(self, k: int, plan: Plan) -> Columns:
        """Room for k centres, for `fill` to fill."""
        (depth, width), groups = plan.coding, -(-k // GROUP)
        panels, terms = aligned_floats(groups, plan.coding.words, GROUP), aligned_floats(groups, OFFSET + 1, GROUP)
        panels[-1] = terms[-1] = 0
        terms[-1, SQUARE] = np.inf
        sides = np.empty((k, self.d)), aligned_floats(k, self.d), np.arange(k), np.arange(k), panels.view(np.int32)
        return Columns(*sides, terms, plan.codes, plan.axes, depth, width == self.d, bounds.slack(self.d, width))

    def fill(self, columns: Columns, points: np.ndarray) -> None:
        """Put these centres in `columns`, in its order."""
        columns.position[columns.order] = np.arange(len(points))
        words, axes = columns.panels.shape[1], columns.axes

        def task(start: int, stop: int) -> None:
            if points is not columns.points:
                columns.points[start:stop] = points[start:stop]
            framed, squares = columns.framed[start:stop], np.empty(stop - start, np.float32)
            bounds.frame_points(columns.points[start:stop], self.source.lens, framed, squares)
            room = np.empty(words, np.int32), np.empty(SQUARE, np.float32)
            fill_columns(framed if columns.whole else framed @ axes, squares, start, columns, *room)

        self.workers.over_ranges(task, len(points), 4 * read_cost(self.d) + axes.size)

    def tile(self, columns: Columns) -> Tile:
        """A thread keeps its tile, because a fresh one would fault its pages in again."""
        own, shape = self.workers.own, (self.d, columns.depth, *columns.panels.shape)
        if getattr(own, "shape", None) != shape:
            own.shape, own.tile = shape, empty_tile(columns)
        return own.tile

    def scan(self, task: Callable[[int, int, Tile], np.ndarray | None], columns: Columns, n: int | None = None) -> list:
        """The results of task(start, stop, tile) over n rows, by default all."""
        work_each = columns.panels.size + 16 * len(columns.order) + read_cost(self.d)
        return self.workers.over_ranges(
            lambda start, stop: task(start, stop, self.tile(columns)), self.n if n is None else n, work_each
        )

    def _framed(self, members: np.ndarray) -> np.ndarray:
        framed = np.empty((len(members), self.d), np.float32)
        frame_rows(self.source, members, np.empty(self.d), framed)
        return framed

    def _storing(self, coding: Coding) -> Plan:
        source, d, (depth, width) = self.source, self.d, coding
        codes, slack = empty_codes(self.n, coding.words), bounds.slack(d, width)
        axes = _NO_AXES if width == d else np.ascontiguousarray(self._axes[:, :width])

        def task(start: int, stop: int) -> None:
            if width == d:
                encode_whole_rows(source, start, stop, depth, slack, np.empty(d), aligned_floats(d), codes)
                return
            for at in range(start, stop, _ROTATED_ROWS):
                framed = self._framed(np.arange(at, min(at + _ROTATED_ROWS, stop)))
                encode_heads(framed @ axes, source.squares[at:], depth, slack, at, codes)

        self.workers.over_ranges(task, self.n, costs.storing_cost(coding, d))
        return Plan(coding, codes, axes)
