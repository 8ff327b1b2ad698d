"""Memberships and the step of fuzzy c-means (see `backends/fuzzy.py`, kernels/fuzzy.cu and kernels/products.cu)."""

import math
from collections.abc import Iterator

import cupy
import numpy as np

from gpuclust.backends.cuda.distances import distance_tile
from gpuclust.backends.cuda.launch import WARP, Kernels
from gpuclust.backends.cuda.products import SPAN, multiply, split
from gpuclust.backends.cuda.screen import TILE
from gpuclust.backends.cuda.transfer import upload
from gpuclust.backends.fuzzy import Pull, doubt
from gpuclust.backends.protocol import Array, Backend, Block, Formula, Frame, Kind

_TILE_FLOATS = 1 << 23  # of a float64 tile
_CHUNK_BYTES = 1 << 30  # of a rough step's working arrays
_NARROWING, _GAIN = 2.0**-26, 2.0**14  # bring a frame's coordinates, and the pulls, under 2**15


def _as_block(points: np.ndarray) -> Block:
    return Block(upload(points), Kind.FLOAT64, cupy.full(len(points), 1.0))


def _tiles(block: Block, centres: np.ndarray) -> Iterator[tuple[slice, Array]]:
    """Squared distances, with a line for each centre."""
    points, step = _as_block(centres), max(_TILE_FLOATS // max(centres.shape), 1)
    for start in range(0, len(block.values), step):
        rows = block.slice(start, start + step)
        yield slice(start, start + step), distance_tile(points, rows, Formula.SQEUCLIDEAN, 2.0, centres.dtype)


def memberships(block: Block, centres: np.ndarray, m: float, out: np.ndarray) -> None:
    for some, tile in _tiles(block, centres):
        (k, n), result = tile.shape, cupy.empty(tile.shape[::-1], np.float64)
        Kernels("fuzzy.cu", Kind.FLOAT64).launch("memberships", n, tile, k, n, m, result, block=128)
        result.get(out=out[some])


def fuzzy_pull(backend: Backend, block: Block, weights: Array, centres: np.ndarray, m: float) -> Pull:
    sums, totals, cost = cupy.full(centres.shape, 0.0), cupy.full(len(centres), 0.0), cupy.full(1, 0.0)
    for some, tile in _tiles(block, centres):
        k, n = tile.shape
        costs, ones = cupy.empty((1, n), np.float64), cupy.full(n, 1.0)
        Kernels("fuzzy.cu", Kind.FLOAT64).launch("pulls", n, tile, k, n, m, weights[some], costs, block=128)
        sums += tile @ backend.take(block, upload(np.arange(some.start, some.start + n)))
        totals += tile @ ones
        cost += costs @ ones
    return Pull(sums.get(), totals.get(), float(cost.get()[0]))


class CudaRoughSteps:
    def __init__(self, backend: Backend, block: Block, weights: Array, frame: Frame, spare_bytes: int) -> None:
        self._block, self._weights, self._frame, self._room = block, weights, frame, spare_bytes
        self._origin, self._zoom = upload(frame.origin), frame.zoom * _NARROWING
        n, d = block.values.shape
        self._columns = d + -d % TILE
        self._squares = backend.own_distances(block, upload(frame.origin[None]), cupy.full(n, 0, np.int32))
        self._kept: dict[tuple[int, int], tuple[Array, Array]] = {}

    def pull(self, centres: np.ndarray, m: float) -> tuple[Pull, np.ndarray]:
        (k, d), n, columns = centres.shape, len(self._weights), self._columns
        code_bytes = 8 * SPAN * columns  # of a span, at most
        spans = max(min(_CHUNK_BYTES, self._room // 2) // (code_bytes + k * (8 * SPAN + 4 * columns)), 1)
        centre_codes = split(_as_block(centres), self._origin, self._zoom, k, group=1)
        lengths = upload(np.square((centres - self._frame.origin) * self._zoom).sum(axis=1).astype(np.float32))
        limits = doubt(m, fog=2.0**-24 * math.sqrt(d))
        both, unsure = cupy.full(k * columns + (k + 1) * SPAN // WARP, 0.0), cupy.empty(n, np.uint8)
        sums, totals = both[: k * columns], both[k * columns :]

        for start in range(0, n, spans * SPAN):
            stop = min(start + spans * SPAN, n)
            some, count = slice(start, stop), -(-(stop - start) // SPAN)
            rows, transposed = codes = self._kept.get((start, stop)) or self._codes(start, stop, count)
            if stop / SPAN * code_bytes <= self._room // 2:
                self._kept[start, stop] = codes
            dots = multiply(centre_codes, k, rows, SPAN)
            pulls, parts = cupy.empty((count * k, 4 * SPAN), np.int8), cupy.empty((count, len(totals)), np.float32)
            Kernels("fuzzy.cu", Kind.FLOAT64).launch(
                "rough_pulls", count * SPAN, dots, k, stop - start, m, self._weights[some], self._squares[some],
                lengths, self._zoom, *limits, _GAIN, pulls, parts, unsure[some],
            )  # fmt: skip
            _add_spans(multiply(pulls, k, transposed, columns), sums)
            _add_spans(parts, totals)

        sums, totals = np.split(both.get(), [len(sums)])
        weights = totals.reshape(k + 1, -1).sum(axis=1)
        framed = sums.reshape(k, columns)[:, :d] / (_GAIN * _NARROWING)
        return Pull(framed, weights[:k], weights[k] / _NARROWING**2), np.flatnonzero(unsure.get())

    def _codes(self, start: int, stop: int, spans: int) -> tuple[Array, Array]:
        """Some rows as points, and their columns as points."""
        framed, columns = (self._block.slice(start, stop), self._origin, self._zoom), self._columns
        return split(*framed, spans * SPAN, TILE), split(*framed, spans * columns, TILE, columns)


def _add_spans(parts: Array, totals: Array) -> None:
    Kernels("fuzzy.cu", Kind.FLOAT64).launch("add_spans", len(totals), parts, *parts.shape, totals)
