"""Reading a condensed matrix: the upper triangle, row by row, as SciPy's `pdist` gives it."""

import numpy as np

from gpuclust.backends.cpu.jit import greater, helper, kernel, lesser

_STRIDE = 128


def row_offsets(n: int) -> np.ndarray:
    """In a condensed matrix, entry (i, j) for i < j is at offsets[i] + j."""
    rows = np.arange(n)
    return rows * (2 * n - rows - 3) // 2 - 1


@helper
def place(offsets: np.ndarray, a: int, b: int) -> np.uint64:
    """Of the pair's entry in a condensed matrix."""
    return np.uint64(offsets[np.uint64(lesser(a, b))] + greater(a, b))


@kernel
def gather(values: np.ndarray, offsets: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, len(columns), _STRIDE):  # the next row finds a strip's cache lines still there
        some = columns[first : first + _STRIDE]
        for t, i in enumerate(rows):
            line = out[t][first:]
            for c, j in enumerate(some):
                line[c] = greater(values[place(offsets, i, j)], 0.0) if i != j else 0.0
