"""The int8 screen: rows quantised once, then scanned against any points (see kernels/tiles.cuh)."""

import copy
import functools
import math
from typing import NamedTuple

import cupy
import numpy as np

from gpuclust.backends.cuda.launch import WARP, Kernels
from gpuclust.backends.protocol import Array, Block, Frame

TILE, SLICE, STAGES = 128, 64, 3  # as in codes.cuh and tiles.cuh
_SLOT_BYTES = TILE * SLICE
_BLOCK_OVERHEAD = 8 << 10  # covers the kernels' static shared memory, and the 1 KB that the driver reserves


def pitch(d: int) -> int:
    return d + -d % SLICE


def screen_bytes(n: int, d: int) -> int:
    return n * (pitch(d) + 32)  # the codes, four terms, a label and a place on the unsure list


@functools.cache
def _slots_for_rows(gpu: int) -> int:
    """The shared-memory slots left for rows when two blocks share a multiprocessor, or one if two do not fit."""
    shared = cupy.cuda.Device(gpu).attributes["MaxSharedMemoryPerMultiprocessor"]
    paired, alone = ((shared // blocks - _BLOCK_OVERHEAD) // _SLOT_BYTES - STAGES for blocks in (2, 1))
    return paired if paired >= STAGES else alone


class _Points(NamedTuple):
    codes: Array
    terms: Array
    zoomed: Array
    tiles: int


class CodedRows:
    """A block's int8 codes, and how a scan of them uses shared memory. A join needs them `for_radius`."""

    def __init__(self, block: Block, frame: Frame, for_radius: bool, row_slots: int | None = None) -> None:
        self.block, self.zoom, self.origin = block, frame.zoom, cupy.asarray(frame.origin)
        self.origin_length = math.hypot(*(frame.origin * frame.zoom))
        self.n, self.d = n, d = block.values.shape
        self.pitch = pitch(d)
        slices, slots = self.pitch // SLICE, row_slots or _slots_for_rows(cupy.cuda.Device().id)
        self.kept = slices if slices <= slots else slots - STAGES
        self.shared_bytes = (STAGES + min(slices, slots)) * _SLOT_BYTES

        self.codes, self.terms = cupy.empty((n, self.pitch), np.int8), cupy.empty((n, 4), np.float32)
        Kernels("quantise.cu", block.kind).launch(
            "quantise_rows", n * WARP, block.values, block.scale, n, d, self.origin, self.zoom, self.pitch,
            int(for_radius), self.codes, self.terms,
        )  # fmt: skip


class CudaScreen:
    def __init__(self, rows: CodedRows) -> None:
        self._rows = rows

    def tracker(self, k: int) -> "CudaScreen":
        return self  # every scan starts afresh, so there is nothing to track

    def assign(self, centres: Array) -> Array:
        return self.nearest(centres)

    def nearest(self, centres: Array, exclude: Array | None = None) -> Array:
        rows, block, points = self._rows, self._rows.block, self._quantise(centres)
        labels, exclusion, unsure = self._screen(points, exclude)
        self._scan(
            "nearest.cu", "recheck_nearest", block.values, block.scale, rows.d, points.codes, points.terms, centres,
            points.zoomed, rows.pitch, points.tiles, rows.kept, rows.zoom, rows.origin_length, *exclusion,
            *unsure, labels,
        )  # fmt: skip
        return labels

    def sieve(self) -> "CudaScreen":
        """The screen without the rows themselves, which can only `sift`."""
        codes = copy.copy(self._rows)
        codes.block = Block(None, codes.block.kind, None)
        return CudaScreen(codes)

    def sift(self, centres: Array) -> tuple[np.ndarray, np.ndarray]:
        """On the host: each row's nearest centre by its codes, and the rows for which that may be wrong."""
        labels, _, (unsure, _, count) = self._screen(self._quantise(centres), None)
        return labels.get(), np.sort(unsure[: int(count.get()[0])].get())

    def _screen(self, points: _Points, exclude: Array | None) -> tuple[Array, tuple, tuple]:
        rows, n = self._rows, self._rows.n
        labels = cupy.empty(n, np.int32)
        unsure = cupy.empty(n, np.int64), cupy.empty(n, np.float32), cupy.full(1, 0, np.int64)
        exclusion = (0, labels) if exclude is None else (1, exclude)  # the pointer is not read without the flag
        self._scan(
            "nearest.cu", "screen_nearest", n, rows.d, points.codes, points.terms, rows.pitch, points.tiles, rows.kept,
            *exclusion, labels, *unsure,
        )  # fmt: skip
        return labels, exclusion, unsure

    def gains(self, candidates: Array, closest: Array, worth: Array) -> tuple[Array, Array]:
        rows, block, points = self._rows, self._rows.block, self._quantise(candidates)
        saved, lowered = cupy.full(len(candidates), 0, np.int64), cupy.empty(rows.n, np.float64)
        self._scan(
            "gains.cu", "gains", block.values, block.scale, rows.n, rows.d, points.codes, points.terms, candidates,
            rows.pitch, points.tiles, rows.kept, rows.zoom, closest, worth, saved, lowered,
        )  # fmt: skip
        return saved, lowered

    def _quantise(self, points: Array) -> _Points:
        rows, k = self._rows, len(points)
        padded = k + -k % TILE
        codes, terms = cupy.empty((padded, rows.pitch), np.int8), cupy.empty((padded, 4), np.float32)
        zoomed = cupy.empty((k, rows.d), np.float32)
        Kernels("quantise.cu", rows.block.kind).launch(
            "quantise_points", padded * WARP, points, k, padded, rows.d, rows.origin, rows.zoom, rows.pitch,
            codes, terms, zoomed,
        )  # fmt: skip
        return _Points(codes, terms, zoomed, padded // TILE)

    def _scan(self, file: str, name: str, *args: Array) -> None:
        rows = self._rows
        Kernels(file, rows.block.kind).launch(
            name, rows.n, rows.codes, rows.terms, *args, block=TILE, shared_bytes=rows.shared_bytes
        )
