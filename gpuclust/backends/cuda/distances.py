"""Dense tiles of distances on the GPU, and their reductions."""

import cupy
import numpy as np

from gpuclust.backends.cuda.launch import Kernels
from gpuclust.backends.cuda.sources import C_TYPES
from gpuclust.backends.cuda.transfer import upload
from gpuclust.backends.protocol import Array, Block, Fold, Formula, Kind

_DISTANCE_TILE, _DISTANCE_THREADS = 64, 256  # as in distances.cu


def kind_of(tile: Array) -> Kind:
    return Kind.FLOAT64 if tile.dtype == np.float64 else Kind.FLOAT32


def fold_runs(tile: Array, axis: int, starts: np.ndarray, fold: Fold) -> Array:
    (n, m), runs = tile.shape, len(starts) - 1
    if runs == tile.shape[axis]:
        return tile
    out = cupy.empty((n, runs) if axis else (runs, m), np.float64)
    kernels = Kernels("reduce.cu", kind_of(tile))
    layout = (n, m, 1) if axis else (1, n, m)
    kernels.launch("fold_runs", out.shape[0] * out.shape[1], tile, *layout, upload(starts), runs, int(fold), out)
    return out


def distance_tile(x: Block, y: Block, formula: Formula, p: float, dtype: np.dtype) -> Array:
    (n, d), m = x.values.shape, len(y.values)
    result = "float" if dtype == np.float32 else "double"
    real = "double" if Kind.FLOAT64 in (x.kind, y.kind) else result
    kernels = Kernels("distances.cu", x.kind, OTHER=C_TYPES[y.kind], FORMULA=formula.name, REAL=real, RESULT=result)
    out, tiles = cupy.empty((n, m), dtype), -(-n // _DISTANCE_TILE) * -(-m // _DISTANCE_TILE)
    kernels.launch(
        "distances", tiles * _DISTANCE_THREADS, x.values, x.scale, n, y.values, y.scale, m, d, p, out,
        block=_DISTANCE_THREADS,
    )  # fmt: skip
    return out
