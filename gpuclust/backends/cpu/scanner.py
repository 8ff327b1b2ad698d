"""A block prepared for screened scans: chooses each scan's coding, and stores the rows' codes when that pays."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import bounds, costs, heads
from gpuclust.backends.cpu.codes import Codes, Coding, empty_codes, encode_rows
from gpuclust.backends.cpu.multiply import OFFSET, SQUARE
from gpuclust.backends.cpu.rows import raw_rows, read_cost
from gpuclust.backends.cpu.simd import GROUP, aligned_floats
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.cpu.tiles import Columns, Source, Tile, empty_tile, fill_columns, frame_rows
from gpuclust.backends.protocol import Block, Frame

_OTHER_BYTES_A_ROW = 128
_PROBE_ROWS, _PROBE_COST = (16, 64), 6e7
_PAYBACK = 6  # a probe or a basis waits for this many times its cost in scans
_NO_CODES = empty_codes(0, 0)

Reach = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Plan(NamedTuple):
    coding: Coding
    codes: Codes = _NO_CODES  # the rows', if they are stored


class Scanner:
    def __init__(self, block: Block, frame: Frame, spare_bytes: Callable[[], int], workers: Workers) -> None:
        self.workers = workers
        self.n, self.d = block.values.shape
        self.source = Source(raw_rows(block), bounds.lens_for(frame, block.kind), np.full(self.n, -1, np.float32))
        # A fit keeps to half its input's size plus 256 MB, so the codes get what its other arrays leave.
        self._most_bytes = block.values.nbytes / 2 + 96e6 - _OTHER_BYTES_A_ROW * self.n
        self._spare_bytes, self._choosing = spare_bytes, threading.Lock()
        self._axes = np.empty((0, 0), np.float32)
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
            work = n * scans * (costs.product_cost(usual.coding, k) + read_cost(d))
            self._work += work
            if work < _PAYBACK * (_PROBE_COST + 4 * len(points) * read_cost(d)):
                return usual
            if len(points) >= 32 and not self._axes.size and self._work > 2 * _PAYBACK * heads.basis_cost(n, d):
                self._find_axes()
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

        at_hand = [Plan(coding) for coding in scan_costs if coding.width == self.d] + [self._stored] * bool(
            self._stored
        )
        least, best = min(
            ((cost(plan.coding, bool(plan.codes.words.size)), plan) for plan in at_hand if plan),
            key=lambda pair: pair[0],
        )
        # The codes that new ones replace may still be in use.
        room = min(self._most_bytes, self._spare_bytes()) - (self._stored.codes.words.nbytes if self._stored else 0)
        storable = [
            coding for coding in scan_costs if coding.depth > 1 and 4 * (coding.words + SQUARE) * self.n <= room
        ]
        if not storable:
            return best
        new = min(storable, key=lambda coding: cost(coding, True) + costs.storing_cost(coding, self.d))
        self._forgone += max(0.9 * least - cost(new, True), 0)
        if self._forgone < costs.storing_cost(new, self.d):
            return best
        self._stored, self._forgone = Plan(new, self._coded_rows(new)), 0.0
        return self._stored

    def _find_axes(self) -> None:
        width, spare = heads.widest(self.d), self._spare_bytes()
        if width and min(self._most_bytes, spare) >= self.n * heads.WIDTHS[2]:
            sample = heads.spread(self.n, min(heads.basis_rows(self.n, self.d), spare // (4 * self.d) + width))
            self._axes = heads.principal_axes(self._framed(sample), width)

    def columns(self, k: int, plan: Plan) -> Columns:
        """Room for k centres, for `fill` to fill."""
        (depth, width), groups = plan.coding, -(-k // GROUP)
        panels, terms = aligned_floats(groups, plan.coding.words, GROUP), aligned_floats(groups, OFFSET + 1, GROUP)
        panels[-1] = terms[-1] = 0
        terms[-1, SQUARE] = np.inf
        sides = np.empty((k, self.d)), aligned_floats(k, self.d), np.arange(k), np.arange(k), panels.view(np.int32)
        return Columns(*sides, terms, plan.codes, depth, width == self.d, bounds.slack(self.d, width))

    def fill(self, columns: Columns, points: np.ndarray) -> None:
        """Put these centres in `columns`, in its order."""
        columns.position[columns.order] = np.arange(len(points))
        words = columns.panels.shape[1]
        axes = self._axes[:, : 0 if columns.whole else words * columns.depth]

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

    def _coded_rows(self, coding: Coding) -> Codes:
        codes, whole, slack = (
            empty_codes(self.n, coding.words),
            coding.width == self.d,
            bounds.slack(self.d, coding.width),
        )
        axes = np.ascontiguousarray(self._axes[:, : 0 if whole else coding.width])
        step = 128 if whole else 512

        def task(start: int, stop: int) -> None:
            for at in range(start, stop, step):
                framed = self._framed(np.arange(at, min(at + step, stop)))
                squares = self.source.squares[at:]
                encode_rows(framed if whole else framed @ axes, squares, whole, coding.depth, slack, at, codes)

        self.workers.over_ranges(task, self.n, costs.storing_cost(coding, self.d))
        return codes
