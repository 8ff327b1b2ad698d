"""A block prepared for screened scans: chooses each scan's width, and builds heads when they pay."""

import threading
from collections.abc import Callable

import numpy as np

from gpuclust.backends.cpu import bounds, heads
from gpuclust.backends.cpu.blas import SGEMM
from gpuclust.backends.cpu.bounds import STAGE_FLOATS, STAGE_WIDTH
from gpuclust.backends.cpu.rows import raw_rows, read_cost
from gpuclust.backends.cpu.simd import aligned_floats
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.cpu.tiles import (
    Columns,
    Source,
    Tile,
    empty_tile,
    fill_columns,
    fill_plain_factor,
    fill_rests,
    store_heads,
)
from gpuclust.backends.protocol import Block, Frame

_OTHER_BYTES_A_ROW = 128


class Scanner:
    def __init__(self, block: Block, frame: Frame, spare_bytes: Callable[[], int], workers: Workers) -> None:
        self.workers = workers
        self.n, self.d = block.values.shape
        lens, no_heads = bounds.lens_for(frame, block.kind), np.empty((0, 0), np.int16)
        self.source = Source(raw_rows(block), lens, np.full(self.n, -1, np.float32), no_heads, SGEMM)
        # A fit keeps to half its input's size plus 256 MB, so the heads get what its other arrays leave.
        self._widest = heads.widest(self.d, (block.values.nbytes / 2 + 96e6) / self.n - _OTHER_BYTES_A_ROW)
        self._spare_bytes, self._choosing = spare_bytes, threading.Lock()
        self._axes = self._staged_axes = np.empty((0, 0), np.float32)
        self._plain_work = self._forgone = 0.0

    def choose_width(
        self,
        points: np.ndarray,
        reach: Callable[[np.ndarray, np.ndarray], np.ndarray],
        scans: float = 1,
        probe: np.ndarray | None = None,
    ) -> int:
        """The width for `scans` scans of these centres. `reach(rows, squared distances)` gives the rows' limits.

        The basis and the heads are each made only once the work they would have saved pays for them.
        """
        with self._choosing:  # several k-means runs may share the rows
            return self._choose_width(points, reach, scans, probe)

    def _choose_width(
        self, points: np.ndarray, reach: Callable[..., np.ndarray], scans: float, probe: np.ndarray | None
    ) -> int:
        n, d = self.n, self.d
        pairs = n * len(points) * scans
        self._plain_work += pairs * d
        if len(points) < 32 or not self._widest or self._plain_work < 8 * heads.basis_cost(n, d, self._widest):
            return d
        if not self._axes.size:
            self._widest = min(self._widest, heads.widest(d, (spare := self._spare_bytes()) / n))
            if not self._widest:
                return d
            sample = heads.spread(n, min(heads.basis_rows(n, d), spare // (4 * d) + self._widest))
            self._axes = heads.principal_axes(self._framed_rows(sample), self._widest)
        framed = np.empty(points.shape, np.float32)
        bounds.frame_points(points, self.source.lens, framed, np.empty(len(points), np.float32))
        tried = heads.spread(n, heads.PROBE_ROWS) if probe is None else probe
        rates = heads.survival_rates(self._framed_rows(tried), framed, self._axes, lambda gaps: reach(tried, gaps))
        if not self.source.heads.size:
            stored = min(rates, key=lambda w: pairs * heads.cheapest_width(rates, d, w)[0] + n * d * w)
            self._forgone += pairs * (d - heads.cheapest_width(rates, d, stored)[0])
            if self._forgone < n * d * stored:
                return d
            self._axes = self._axes[:, :stored]
            gaps = (0, 0), (0, 0), (0, STAGE_FLOATS - STAGE_WIDTH)  # leave room for each stage's two lengths
            self._staged_axes = np.pad(self._axes.reshape(d, -1, STAGE_WIDTH), gaps).reshape(d, -1)
            self.source = self.source._replace(heads=self._rotated_rows())
        return heads.cheapest_width(rates, d, self._axes.shape[1])[1]

    def columns(self, k: int, width: int) -> Columns:
        """Room for k centres, for `fill` to fill."""
        plain = width == self.d
        stored = self.d if plain else self._axes.shape[1]
        factor = np.empty((k, width + 2 if plain else width // STAGE_WIDTH * STAGE_FLOATS), np.float32)
        later = aligned_floats((stored - width) // STAGE_WIDTH, k, STAGE_FLOATS)
        points, framed = np.empty((k, self.d)), aligned_floats(k, self.d)
        return Columns(points, framed, np.arange(k), np.arange(k), factor, later, plain, bounds.slack(self.d, stored))

    def fill(self, columns: Columns, points: np.ndarray) -> None:
        """Put these centres in `columns`, in its order."""
        if points is not columns.points:
            columns.points[:] = points
        columns.position[columns.order] = np.arange(len(points))

        def task(start: int, stop: int) -> None:
            coordinates, squares = columns.framed[start:stop], np.empty(stop - start, np.float32)
            bounds.frame_points(columns.points[start:stop], self.source.lens, coordinates, squares)
            if not columns.plain:
                coordinates = coordinates @ self._staged_axes
                fill_rests(coordinates, squares, columns.slack)
            fill_columns(coordinates, squares, start, columns)

        self.workers.over_ranges(task, len(points), 2 * read_cost(self.d) + self._staged_axes.size)

    def scan(self, task: Callable[[int, int, Tile], np.ndarray | None], columns: Columns, n: int | None = None) -> list:
        """The results of task(start, stop, tile) over n rows, by default all."""

        def with_tile(start: int, stop: int) -> np.ndarray | None:
            # A thread keeps its tile, because a fresh one would fault its pages in again.
            own, shape = self.workers.own, (self.d, *columns.factor.shape, len(columns.later))
            if getattr(own, "shape", None) != shape:
                own.shape, own.tile = shape, empty_tile(columns)
            return task(start, stop, own.tile)

        work_each = columns.factor.size + 16 * len(columns.factor) + read_cost(self.d)
        return self.workers.over_ranges(with_tile, self.n if n is None else n, work_each)

    def _framed_rows(self, members: np.ndarray) -> np.ndarray:
        factor = np.empty((len(members), self.d + 2), np.float32)
        fill_plain_factor(self.source, members, np.empty(self.d), factor)
        return factor[:, : self.d]

    def _rotated_rows(self) -> np.ndarray:
        rotated, slack = np.empty((self.n, self._staged_axes.shape[1]), np.int16), bounds.slack(*self._axes.shape)

        def task(start: int, stop: int) -> None:
            for at in range(start, stop, 512):
                some = slice(at, min(at + 512, stop))
                stages = self._framed_rows(np.arange(some.start, some.stop)) @ self._staged_axes
                fill_rests(stages, self.source.squares[some], slack)
                store_heads(stages, self.source.squares[some], slack, rotated[some])

        self.workers.over_ranges(task, self.n, self._axes.size)
        return rotated
