"""`protocol.Backend` on one CUDA device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np

from gpuclust.backends.cuda.distances import distance_tile, fold_runs
from gpuclust.backends.cuda.floors import DenseFloors
from gpuclust.backends.cuda.fuzzy import CudaRoughSteps, fuzzy_pull, memberships
from gpuclust.backends.cuda.join import CudaJoin
from gpuclust.backends.cuda.launch import WARP, Kernels
from gpuclust.backends.cuda.screen import CodedRows, CudaScreen, screen_bytes
from gpuclust.backends.cuda.selfcheck import check_join, check_products, check_screen
from gpuclust.backends.cuda.transfer import TRANSFER_BYTES, Uploader, upload
from gpuclust.backends.fuzzy import Pull
from gpuclust.backends.protocol import (
    Array,
    Block,
    Extent,
    FixedPoint,
    Formula,
    Frame,
    Kind,
    Reduction,
    Weighting,
)

_BUSY_THREADS = 1 << 18  # enough to fill any card
_WEIGHT_FLOATS, _WEIGHT_POINTS = 1 << 22, 2048  # a tile of weights


class CudaBackend:
    def __init__(self, index: int | None) -> None:
        self._gpu = cupy.cuda.Device(index)
        self.name = f"cuda:{self._gpu.id}"

    @contextmanager
    def activate(self) -> Iterator[None]:
        with self._gpu, Uploader(self._gpu.id) as self._uploader:
            yield

    def describe(self) -> str:
        card = cupy.cuda.runtime.getDeviceProperties(self._gpu.id)["name"].decode()
        return f"{card}, compute capability {int(self._gpu.compute_capability) / 10}, CuPy {cupy.__version__}"

    def free_memory(self) -> int:
        return self._gpu.mem_info[0] + cupy.get_default_memory_pool().free_bytes()

    def to_device(self, array: Any) -> Array:
        return cupy.ascontiguousarray(array) if isinstance(array, cupy.ndarray) else upload(array)

    def prefetch(self, array: np.ndarray) -> Callable[[], Array]:
        return self._uploader.start(array)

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
        step = max(1, TRANSFER_BYTES // out[0].nbytes)
        for start in range(0, len(out), step):
            distance_tile(x.slice(start, start + step), y, formula, p, out.dtype).get(out=out[start : start + step])

    def reduce_distances(
        self, x: Block, y: Block, formula: Formula, p: float, precision: np.dtype, reductions: list[Reduction]
    ) -> list[np.ndarray]:
        tile, results = distance_tile(x, y, formula, p, precision), []
        for fold, rows, columns in reductions:
            folded = fold_runs(fold_runs(tile, 0, rows, fold), 1, columns, fold)
            results.append(folded.get().astype(np.float64, copy=False))
        return results

    def screen_bytes(self, block: Block) -> int:
        return screen_bytes(*block.values.shape)

    def screen(self, block: Block, frame: Frame, spare_bytes: Callable[[], int]) -> CudaScreen:
        check_screen(self._gpu.id, block.kind)
        return CudaScreen(CodedRows(block, frame, for_radius=False))

    def join_bytes(self, x: Block, y: Block) -> int:
        return self.screen_bytes(x) + self.screen_bytes(y)

    def join(self, x: Block, y: Block, frame: Frame, spare_bytes: Callable[[], int]) -> CudaJoin:
        check_join(self._gpu.id, x.kind)
        return CudaJoin(CodedRows(x, frame, for_radius=True), y)

    def floors(self, block: Block, frame: Frame, formula: Formula, p: float, precision: np.dtype) -> DenseFloors:
        return DenseFloors(block, formula, p, precision)

    def weighted_sums(
        self, block: Block, points: np.ndarray, weighting: Weighting, limit: float
    ) -> tuple[np.ndarray, np.ndarray]:
        (n, d), kernels = block.values.shape, Kernels("weights.cu", Kind.FLOAT64)
        step = max(_WEIGHT_FLOATS // max(min(len(points), _WEIGHT_POINTS), d), 1)
        indices, ones = upload(np.arange(min(step, n))), cupy.full(max(step, _WEIGHT_POINTS), 1.0, np.float64)
        sums, totals = np.empty(points.shape), np.empty(len(points))
        for top in range(0, len(points), _WEIGHT_POINTS):
            some = upload(points[top : top + _WEIGHT_POINTS])
            m, total_rows, total_weights = len(some), cupy.full(some.shape, 0.0), cupy.full(len(some), 0.0)
            for start in range(0, n, step):
                rows = self.take(block.slice(start, start + step), indices[: n - start])
                x, y = (Block(side, Kind.FLOAT64, ones) for side in (some, rows))
                weights = distance_tile(x, y, Formula.SQEUCLIDEAN, 2.0, points.dtype)
                if weighting == Weighting.FLAT:
                    kernels.launch("flat_weights", m * len(rows), some, rows, m, len(rows), d, limit, weights)
                else:
                    kernels.launch("gaussian_weights", m * len(rows), m * len(rows), limit, weights)
                total_rows += weights @ rows  # float64, which no TF32 setting touches
                total_weights += weights @ ones[: len(rows)]
            total_rows.get(out=sums[top : top + m])
            total_weights.get(out=totals[top : top + m])
        return sums, totals

    def memberships(self, block: Block, centres: np.ndarray, m: float, out: np.ndarray) -> None:
        memberships(block, centres, m, out)

    def fuzzy_pull(self, block: Block, weights: Array, centres: np.ndarray, m: float) -> Pull:
        return fuzzy_pull(self, block, weights, centres, m)

    def rough_steps(self, block: Block, weights: Array, frame: Frame, spare_bytes: Callable[[], int]) -> CudaRoughSteps:
        check_products(self._gpu.id)
        return CudaRoughSteps(self, block, weights, frame, spare_bytes())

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
