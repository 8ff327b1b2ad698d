"""`swaps.Floors` on a GPU: dense tiles of distances, which stay there as far as they fit (see kernels/swaps.cu)."""

import cupy
import numpy as np

from gpuclust.backends.cuda.distances import distance_tile, kind_of
from gpuclust.backends.cuda.launch import WARP, Kernels
from gpuclust.backends.cuda.transfer import upload
from gpuclust.backends.protocol import Array, Block, Formula
from gpuclust.backends.swaps import Standing

_THREADS, _EACH = 256, 8  # as in swaps.cu
_BATCH_BYTES, _MOST_CANDIDATES = 1 << 28, 2048  # the rest of a batch is bounded again after each swap
_SHRINK = 1 - 2e-5  # twice what `Backend.distances` allows itself


class _StandingCopy:
    """The latest standing on the GPU. It changes only with a swap, and most batches bring none."""

    _standing: Standing | None = None

    def of(self, standing: Standing) -> list[Array]:
        if standing is not self._standing:
            self._arrays, self._standing = list(map(upload, standing)), standing
        return self._arrays


class DenseLines:
    def __init__(self, tile: Array, copy: _StandingCopy) -> None:
        self._tile, self._copy = tile, copy

    def bounds(self, standing: Standing, start: int, enough: float) -> np.ndarray:
        lines, k, kernels = self._tile[start:], len(standing.removal), Kernels("swaps.cu", kind_of(self._tile))
        (count, n), (owners, gaps, removal) = lines.shape, self._copy.of(standing)
        changes, out = cupy.full((count, k + 1), 0.0), cupy.empty(count, np.float64)
        threads = count * -(-n // (_THREADS * _EACH)) * _THREADS
        kernels.launch("add_changes", threads, lines, count, n, _SHRINK, owners, gaps, k, changes, block=_THREADS)
        kernels.launch("least_changes", count * WARP, changes, count, removal, k, out)
        return out.get()

    def floors(self, t: int) -> np.ndarray:
        return self._tile[t : t + 1].get()[0] * np.float64(_SHRINK)


class DenseFloors:
    cost = 0.0

    def __init__(self, block: Block, formula: Formula, p: float, precision: np.dtype) -> None:
        self._block, self._formula, self._p, self._precision = block, formula, p, precision
        self._kept: dict[int, DenseLines] = {}
        self._batches: list[np.ndarray] = []
        self._copy = _StandingCopy()

    def prepare(self, order: np.ndarray, reach: np.ndarray, room: int) -> int:
        if not self._batches:
            line_bytes = len(order) * self._precision.itemsize
            size = min(max(min(_BATCH_BYTES, room // 8) // line_bytes, 1), _MOST_CANDIDATES)
            size -= size % 64 if size > 64 else 0  # whole tiles of distances.cu
            self._batches = np.split(order, range(size, len(order), size))
            self._most_kept = room // 2 // (size * line_bytes)
        return len(self._batches[0])

    def batch(self, number: int) -> DenseLines:
        if (lines := self._kept.get(number)) is None:
            candidates = self._block.gather(self._batches[number])
            tile = distance_tile(candidates, self._block, self._formula, self._p, self._precision)
            lines = DenseLines(tile, self._copy)
            if number < self._most_kept:
                self._kept[number] = lines
        return lines
