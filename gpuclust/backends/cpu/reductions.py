"""Reductions of a tile of distances over runs of its rows and columns."""

import numpy as np

from gpuclust.backends.cpu.jit import helper, kernel, unordered_helper
from gpuclust.backends.cpu.simd import vector_max, vector_min
from gpuclust.backends.protocol import Fold, Reduction


def reduce_tile(tile: np.ndarray, reduction: Reduction) -> np.ndarray:
    shape = len(reduction.row_starts) - 1, len(reduction.column_starts) - 1
    if shape == tile.shape:
        return tile
    out = np.empty(shape)
    _reduce(tile, int(reduction.fold), *reduction[1:], np.empty(tile.shape[1]), out)
    return out


@helper
def folded(fold: int, a: float, b: float) -> float:
    return a + b if fold == Fold.SUM else vector_max(a, b) if fold == Fold.MAX else vector_min(a, b)


@unordered_helper
def _fold_run(fold: int, run: np.ndarray) -> float:
    total = 0.0 if fold == Fold.SUM else run[0]
    for t in range(len(run) if fold == Fold.SUM else 0):
        total += run[t]
    for t in range(0 if fold == Fold.SUM else len(run)):
        total = folded(fold, total, run[t])
    return total


@kernel
def _reduce(
    tile: np.ndarray, fold: int, rows: np.ndarray, columns: np.ndarray, room: np.ndarray, out: np.ndarray
) -> None:
    for r in range(len(out)):
        line = tile[rows[r]]
        for i in range(rows[r] + 1, rows[r + 1]):
            other = tile[i]
            for j in range(len(room) if i == rows[r] + 1 else 0):
                room[j] = line[j]
            for j in range(len(room)):
                room[j] = folded(fold, room[j], other[j])
            line = room
        for c in range(out.shape[1]):
            out[r, c] = _fold_run(fold, line[columns[c] : columns[c + 1]])
