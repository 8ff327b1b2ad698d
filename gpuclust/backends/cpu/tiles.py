"""Produces tiles of scores: lower bounds on the distances from a block's rows to some centres."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import bounds, heads
from gpuclust.backends.cpu.bounds import Columns, Tile
from gpuclust.backends.cpu.rows import raw_rows, read_cost
from gpuclust.backends.cpu.simd import MARK_WIDTH, aligned_floats
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.protocol import Block, Frame

TILE_FLOATS = 1 << 19
TILE_ROWS = (96, 2048)  # fewer rows starve BLAS, and more leave the cache


class Scratch(NamedTuple):
    """One thread's view of the row it is working on."""

    value: np.ndarray  # (d,) float64
    framed: np.ndarray  # (d,) float32
    marks: np.ndarray  # a bit for each column


class Tiles:
    def __init__(self, block: Block, frame: Frame, spare_bytes: int | None, workers: Workers) -> None:
        self.rows, self.lens, self.workers = raw_rows(block), bounds.lens_for(frame, block.kind), workers
        self.n, self.d = block.values.shape
        self.squares = np.empty(self.n, np.float32)  # of the framed rows, set when a row first enters a tile
        budget = 0.4 * block.values.nbytes + 2**26
        self._widest = heads.widest(self.d, (budget if spare_bytes is None else min(budget, spare_bytes)) / self.n)
        self._axes: np.ndarray | None = None
        self._heads: np.ndarray | None = None
        self._plain_work = 0.0
        self._forgone = 0.0
        self._local = threading.local()

    def scratch(self, columns: Columns) -> Scratch:
        return Scratch(np.empty(self.d), aligned_floats(1, self.d)[0], np.empty(len(columns.order) // 64 + 1, np.uint64))

    def framed(self, points: np.ndarray) -> np.ndarray:
        framed = aligned_floats(*points.shape)
        bounds.frame_points(points, self.lens, framed)
        return framed

    def choose_width(
        self, framed: np.ndarray, reach: Callable[[np.ndarray, np.ndarray], np.ndarray], scans: int = 1
    ) -> int:
        """The width for `scans` scans of these centres. `reach(rows, squared distances)` gives the rows' limits.

        The basis and the heads are each made only once the work they would have saved pays for them.
        """
        pairs = self.n * len(framed) * scans
        self._plain_work += pairs * self.d
        worthwhile = 8 * heads.basis_cost(self.n, self.d, self._widest)
        if len(framed) < 32 or not self._widest or self._plain_work < worthwhile:
            return self.d
        if self._axes is None:
            sample = self._plain_tile(heads.spread(self.n, heads.basis_rows(self.n, self.d)))[:, : self.d]
            self._axes = heads.principal_axes(sample, self._widest)
            del self._local.factor  # far larger than a tile needs
        probe = heads.spread(self.n, heads.PROBE_ROWS)
        rates = heads.survival_rates(
            self._plain_tile(probe)[:, : self.d], framed, self._axes, lambda squared: reach(probe, squared)
        )
        if self._heads is None:
            stored = min(rates, key=lambda w: pairs * heads.cheapest_width(rates, self.d, w)[0] + self.n * self.d * w)
            self._forgone += pairs * (self.d - heads.cheapest_width(rates, self.d, stored)[0])
            if self._forgone < self.n * self.d * stored:
                return self.d
            self._axes = np.ascontiguousarray(self._axes[:, :stored])
            self._heads = self._rotate(self._axes)
        return heads.cheapest_width(rates, self.d, self._axes.shape[1])[1]

    def columns(self, points: np.ndarray, framed: np.ndarray, order: np.ndarray, width: int) -> Columns:
        k, plain = len(points), width == self.d
        leading = framed if plain else framed @ self._axes
        factor = np.empty((k + -k % MARK_WIDTH, width + 2), np.float32)
        deep = aligned_floats(k, 0 if plain else leading.shape[1] - width + bounds.DEEP_ENDING)
        slack = bounds.slack(self.d, leading.shape[1])
        columns = Columns(points, framed, order, np.argsort(order), factor, deep, slack)
        bounds.fill_columns(leading, columns)
        return columns

    def work_each(self, columns: Columns) -> int:
        return columns.factor.size + 16 * len(columns.factor) + 2 * read_cost(self.d)

    def tile_rows(self, columns: Columns, count: int) -> int:
        """How many rows to score at once against the first `count` columns."""
        return min(max(TILE_FLOATS // (count + columns.factor.shape[1]), TILE_ROWS[0]), TILE_ROWS[1])

    def score(self, members: np.ndarray, columns: Columns, count: int) -> Tile:
        """Rows `members` against the first `count` columns. The tile lasts until this thread's next one."""
        deep = self._buffer("deep", len(members), columns.deep.shape[1])
        if deep.size:
            factor = self._buffer("factor", len(members), columns.factor.shape[1])
            bounds.fill_head_tile(self._heads, self.squares, members, columns.slack, factor, deep)
        else:
            factor = self._plain_tile(members)
        scores = np.matmul(factor, columns.factor[:count].T, out=self._buffer("scores", len(members), count))
        return Tile(members, scores, deep)

    def _plain_tile(self, members: np.ndarray) -> np.ndarray:
        tile = self._buffer("factor", len(members), self.d + 2)
        bounds.fill_plain_tile(self.rows, self.lens, members, np.empty(self.d), self.squares, tile)
        return tile

    def _rotate(self, axes: np.ndarray) -> np.ndarray:
        rotated = np.empty((self.n, axes.shape[1]), np.float32)

        def task(start: int, stop: int) -> None:
            for at in range(start, stop, 512):
                end = min(at + 512, stop)
                np.matmul(self._plain_tile(np.arange(at, end))[:, : self.d], axes, out=rotated[at:end])

        self.workers.over_ranges(task, self.n, axes.size)
        return rotated

    def _buffer(self, name: str, rows: int, columns: int) -> np.ndarray:
        """This thread's reusable float32 matrix: a fresh one would fault its pages in for every tile."""
        buffer = getattr(self._local, name, None)
        if buffer is None or buffer.size < rows * columns:
            buffer = aligned_floats(1, rows * columns)[0]
            setattr(self._local, name, buffer)
        return buffer[: rows * columns].reshape(rows, columns)
