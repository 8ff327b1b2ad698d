"""Matrix products to float32's precision on tensor cores (see kernels/products.cu)."""

import cupy
import numpy as np

from gpuclust.backends.cuda.launch import Kernels
from gpuclust.backends.cuda.screen import SLICE, STAGES, TILE
from gpuclust.backends.protocol import Array, Block, Kind

SLICE_NUMBERS, SPAN = 16, 1024  # as in halves.cuh


def split(block: Block, origin: Array, zoom: float, vectors: int, group: int, columns: int = 0) -> Array:
    """The framed rows as halves, or with `columns` each span's columns, padded to this many vectors."""
    n, d = block.values.shape
    slices = -(-(SPAN if columns else d) // SLICE_NUMBERS)
    codes, size = cupy.empty((vectors, slices * SLICE), np.int8), vectors * slices
    Kernels("products.cu", block.kind).launch(
        "split", size, block.values, block.scale, n, d, origin, zoom, columns, slices, group, size, codes
    )
    return codes


def multiply(rows: Array, count: int, points: Array, width: int) -> Array:
    """For each batch of `width` points, a line with its (count, width) products: with its own rows, or shared ones."""
    batches, pitch = len(points) // width, points.shape[1]
    out = cupy.empty((batches, count * width), np.float32)
    Kernels("products.cu", Kind.FLOAT64).launch(
        "multiply", batches * (count + -count % TILE), rows, count, count * (len(rows) > count), points, width // TILE,
        pitch, out, block=TILE, shared_bytes=2 * STAGES * TILE * SLICE,
    )  # fmt: skip
    return out
