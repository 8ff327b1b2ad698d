"""`protocol.Backend` on one CUDA device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import cupy
import numpy as np

from gpuclust.backends.cuda.launch import WARP, Kernels
from gpuclust.backends.cuda.screen import CudaScreen, screen_bytes
from gpuclust.backends.cuda.selfcheck import check_screen
from gpuclust.backends.cuda.sources import C_TYPES
from gpuclust.backends.protocol import Array, Block, Extent, FixedPoint, Formula, Frame, Kind

TRANSFER_BYTES = 1 << 26  # the most that one copy to or from the host stages
_BUSY_THREADS = 1 << 18  # enough to fill any card
_DISTANCE_TILE, _DISTANCE_THREADS = 64, 256  # as in distances.cu


class CudaBackend:
    def __init__(self, index: int | None) -> None:
        self._gpu = cupy.cuda.Device(index)
        self.name = f"cuda:{self._gpu.id}"

    def activate(self) -> AbstractContextManager[Any]:
        return self._gpu

    def describe(self) -> str:
        card = cupy.cuda.runtime.getDeviceProperties(self._gpu.id)["name"].decode()
        return f"{card}, compute capability {int(self._gpu.compute_capability) / 10}, CuPy {cupy.__version__}"

    def free_memory(self) -> int:
        return self._gpu.mem_info[0] + cupy.get_default_memory_pool().free_bytes()

    def to_device(self, array: Any) -> Array:
        if isinstance(array, cupy.ndarray):
            return cupy.ascontiguousarray(array)
        copy = cupy.empty(array.shape, array.dtype)
        step = max(1, TRANSFER_BYTES // array[:1].nbytes)
        for start in range(0, len(array), step):
            copy[start : start + step].set(np.ascontiguousarray(array[start : start + step]))
        return copy

    def to_host(self, array: Array) -> np.ndarray:
        return array.get()

    def full(self, shape: int | tuple[int, ...], value: float, dtype: type) -> Array:
        return cupy.full(shape, value, dtype)

    def extent(self, block: Block) -> Extent:
        (n, d), kernels = block.values.shape, Kernels("rows.cu", block.kind)
        largest, faintest = cupy.full(d, 0.0, np.float64), cupy.full(1, np.inf, np.float64)
        strips, warps = min(-(-n // 16), -(-_BUSY_THREADS // d)), min(-(-n // 4), _BUSY_THREADS // WARP)
        kernels.launch("column_extent", strips * d, block.values, block.scale, n, d, strips, largest)
        kernels.launch("row_extent", warps * WARP, block.values, block.scale, n, d, warps, faintest)
        return Extent(np.fmin(largest.get(), np.inf), float(faintest.get()[0]))

    def take(self, block: Block, indices: Array) -> Array:
        count, d = len(indices), block.values.shape[1]
        out = cupy.empty((count, d), np.float64)
        Kernels("rows.cu", block.kind).launch(
            "take_rows", count * WARP, block.values, block.scale, d, indices, count, out
        )
        return out

    def own_distances(self, block: Block, centres: Array, labels: Array) -> Array:
        n, d = block.values.shape
        out = cupy.empty(n, np.float64)
        Kernels("rows.cu", block.kind).launch(
            "own_distances", n * WARP, block.values, block.scale, n, d, centres, labels, out
        )
        return out

    def distances(self, x: Block, y: Block, formula: Formula, p: float, out: np.ndarray) -> None:
        (n, m), d = out.shape, x.values.shape[1]
        result = "float" if out.dtype == np.float32 else "double"
        real = "double" if Kind.FLOAT64 in (x.kind, y.kind) else result
        kernels = Kernels("distances.cu", x.kind, OTHER=C_TYPES[y.kind], FORMULA=formula.name, REAL=real, RESULT=result)
        step = max(1, TRANSFER_BYTES // out[0].nbytes)
        for start in range(0, n, step):
            part, target = x.slice(start, start + step), out[start : start + step]
            strip = cupy.empty(target.shape, out.dtype)
            tiles = -(-len(target) // _DISTANCE_TILE) * -(-m // _DISTANCE_TILE)
            kernels.launch(
                "distances", tiles * _DISTANCE_THREADS, part.values, part.scale, len(target), y.values, y.scale, m,
                d, p, strip, block=_DISTANCE_THREADS,
            )  # fmt: skip
            strip.get(out=target)

    def screen_bytes(self, block: Block) -> int:
        return screen_bytes(*block.values.shape)

    def screen(self, block: Block, frame: Frame, spare_bytes: Callable[[], int]) -> CudaScreen:
        check_screen(self._gpu.id, block.kind)
        return CudaScreen(block, frame)

    def move_rows(self, block: Block, weights: Array, fixed: FixedPoint, old: Array, new: Array, sums: Array) -> None:
        n, d = block.values.shape
        Kernels("sums.cu", block.kind).launch(
            "move_rows", n, block.values, block.scale, n, d, weights, *fixed, old, new, sums
        )

    def centroids(
        self, sums: Array, fixed: FixedPoint, previous: Array, unit: bool, tolerance: float
    ) -> tuple[Array, Array]:
        k, d = previous.shape
        centres, status = cupy.empty((k, d), np.float64), cupy.full(2, 0, np.int64)
        Kernels("sums.cu", Kind.FLOAT64).launch(
            "centroids", k * WARP, sums, k, d, *fixed, previous, int(unit), float(tolerance), centres, status
        )
        return centres, status
