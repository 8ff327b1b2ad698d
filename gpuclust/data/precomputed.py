"""Distances that the user computed: a square or condensed matrix, or a sparse graph, validated and kept on the host."""

import math
import zlib
from typing import Any

import numpy as np
from scipy import sparse

from gpuclust.backends.cpu.condensed import gather, row_offsets
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.protocol import floats_of
from gpuclust.data.inputs import Matrix, as_host_floats, as_host_numbers
from gpuclust.data.rows import workspace

_SIDE = 512
_ALL_BITS = 2**63 - 1
_ROUNDING = 1e-5  # of the largest distance: how far under zero `1 - similarity` may fall
_SLOPPINESS = 0.01  # of the largest distance: more than rounding could put on the diagonal, or between the halves
_CLOSE = 1e-3  # of the largest distance: between the halves, if either is to stand for both
_UNDERFLOW = 1e-37  # float32 rounds anything smaller by more than its share


class DenseDistances:
    """With `square`, they are between the rows of one set, and the lesser of [i, j] and [j, i] counts."""

    def __init__(self, matrix: Matrix, square: bool) -> None:
        with workspace("cpu", None) as space, (workers := Workers()).running():
            rows = space.load(matrix)
            self._values, self._kind, self.shape = rows.block.values, matrix.kind, (rows.n, rows.d)
            self._largest, tops = float(rows.extent.columns.max()), range(0, rows.n, _SIDE)
            threads = workers.count if rows.n > _SIDE else 1
            for _ in workers.in_order(self._check_signs, tops, threads):
                pass
            if square:
                _require_square(self.shape)
                _require_zero_diagonal(floats_of(self._values.diagonal(), self._kind), _SLOPPINESS * self._largest)
            self._skew = max(skew for _, skew in workers.in_order(self._check_halves, tops, threads)) if square else 0.0
        self._blotted = square and self._values.diagonal().any()

    def tile(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        tile = self._read(_run(rows), _run(columns))
        if self._skew:
            tile = np.minimum(tile, self._read(_run(columns), _run(rows)).T)
        return self._unblotted(np.maximum(tile, 0, dtype=np.float64, order="C"), rows, columns)

    @property
    def has_floors(self) -> bool:
        """Whether `floors` would be close, and within float32's range."""
        return 1e-20 < self._largest < 1e20 and self._skew <= _CLOSE * self._largest

    def floors(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """At most `tile`, up to float32's rounding. It reads one half only, as the other would miss the cache."""
        tile = self._read(_run(rows), _run(columns)) - (self._skew * (1 + 1e-6) + _UNDERFLOW)
        return self._unblotted(tile.astype(np.float32, "C", copy=False), rows, columns, -_UNDERFLOW)

    def _unblotted(self, tile: np.ndarray, rows: np.ndarray, columns: np.ndarray, own: float = 0) -> np.ndarray:
        if self._blotted:
            tile[rows[:, None] == columns] = own
        return tile

    def _read(self, rows: np.ndarray | slice, columns: np.ndarray | slice) -> np.ndarray:
        both_listed = isinstance(rows, np.ndarray) and isinstance(columns, np.ndarray)
        return floats_of(self._values[rows[:, None] if both_listed else rows, columns], self._kind)  # type: ignore[index]

    def _check_signs(self, top: int) -> None:
        negative = self._read(slice(top, top + _SIDE), slice(None)).min(axis=1) < -_ROUNDING * self._largest
        if negative.any():
            raise ValueError(f"the precomputed X has a negative distance in row {top + negative.argmax()}")

    def _check_halves(self, top: int) -> float:
        """Returns the most by which these rows differ from their columns."""
        skew, tolerance = 0.0, _SLOPPINESS * self._largest
        for left in range(top, self.shape[0], _SIDE):
            down, across = slice(top, top + _SIDE), slice(left, left + _SIDE)
            gaps = self._read(down, across) - self._read(across, down).T
            if (skew := max(skew, float(np.abs(gaps, out=gaps).max()))) > tolerance:
                i, j = np.argwhere(gaps > tolerance)[0] + (top, left)
                raise ValueError(f"the precomputed X is not symmetric: [{i}, {j}] and [{j}, {i}] differ")
        return skew


def is_flat(data: Any) -> bool:
    """Whether it is a plain list of numbers, and not of rows."""
    listed = isinstance(data, list | tuple) or (getattr(data, "ndim", 0) == 1 and not sparse.issparse(data))
    return listed and len(data) > 0 and not np.ndim(next(iter(data)))


class CondensedDistances:
    """The upper triangle, row by row, as SciPy's `pdist` gives it."""

    def __init__(self, data: Any) -> None:
        values = as_host_numbers(data, "X")
        self.values = values = np.asarray(
            values, np.float32 if values.dtype.itemsize <= 2 or values.dtype == np.float32 else np.float64
        )
        n = (1 + math.isqrt(1 + 8 * len(values))) // 2
        if n * (n - 1) // 2 != len(values):
            raise ValueError(f"a condensed X has n(n - 1)/2 entries for some n, but this one has {len(values):,}")
        self.shape, self._offsets = (n, n), row_offsets(n)
        largest = values.max()
        least = -_ROUNDING * largest if np.isfinite(largest) else 0
        if not (values.min() >= least and np.isfinite(largest)):
            first = np.argmin(np.isfinite(values) & (values >= least))
            cause = "a negative distance" if values[first] < 0 else "NaN or infinity"
            row = np.searchsorted(self._offsets + np.arange(n) + 1, first, "right") - 1
            raise ValueError(f"the precomputed X has {cause} in row {row}")

    def tile(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        gather(self.values, self._offsets, rows, columns, tile := np.empty((len(rows), len(columns))))
        return tile


def as_graph(data: Any, square: bool) -> sparse.csr_array:
    """The stored entries as float64, zeros included. With `square` they go both ways, at the lesser length."""
    if data.ndim != 2 or 0 in data.shape:
        raise ValueError(f"the precomputed X must be a matrix with at least one row, but has shape {data.shape}")
    # Turning a graph sorts it in linear time, and leaves the user's alone.
    turned = sparse.csr_array(data).T.tocsr()
    turned.sum_duplicates()  # as SciPy reads repeated entries
    turned.data = lengths = as_host_floats(turned.data, "X")
    if not (lengths.min(initial=0) >= 0 and lengths.max(initial=0) < np.inf):
        bad = np.flatnonzero(~(np.isfinite(lengths) & (lengths >= 0)))
        first = bad[turned.indices[bad].argmin()]
        cause = "a negative distance" if lengths[first] < 0 else "NaN or infinity"
        raise ValueError(f"the precomputed X has {cause} in row {turned.indices[first]}")
    if not square:
        return turned.T.tocsr()
    _require_square(data.shape)
    _require_zero_diagonal(turned.diagonal(), _SLOPPINESS * lengths.max(initial=0))
    return undirected(turned)


def fingerprint(data: Any) -> tuple[int, ...] | None:
    """Tells one sparse graph from another. Anything else has none."""
    if not sparse.issparse(data):
        return None
    graph = sparse.csr_array(data)
    parts = graph.indptr.astype(np.int64), graph.indices.astype(np.int32, copy=False), graph.data
    return (*graph.shape, *(zlib.crc32(np.ascontiguousarray(part).data) for part in parts))


def with_zero_diagonal(graph: sparse.csr_array) -> sparse.csr_array:
    edges, everyone = graph.tocoo(), np.arange(graph.shape[0])
    i, j, lengths = (part[edges.row != edges.col] for part in (edges.row, edges.col, edges.data))
    ends = np.append(i, everyone), np.append(j, everyone)
    return sparse.csr_array((np.append(lengths, np.zeros(len(everyone))), ends), shape=graph.shape)


def undirected(graph: sparse.csr_array) -> sparse.csr_array:
    """Each edge both ways, at the lesser of its lengths. The graph's own are overwritten."""
    # SciPy takes a missing entry for zero. Inverted, a length's bits are never zero, and the least length wins.
    graph.data = bits = np.abs(graph.data, out=graph.data).view(np.int64)
    bits ^= _ALL_BITS
    merged = graph.maximum(graph.T.tocsr())
    merged.data ^= _ALL_BITS
    merged.data = merged.data.view(np.float64)
    return merged


def _run(indices: np.ndarray) -> np.ndarray | slice:
    """A slice, which is much faster, if the indices are consecutive."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices


def _require_square(shape: tuple[int, int]) -> None:
    if shape[0] != shape[1]:
        raise ValueError(f"a precomputed X must be square, but has shape {shape}")


def _require_zero_diagonal(diagonal: np.ndarray, tolerance: float) -> None:
    if (bad := diagonal > tolerance).any():
        raise ValueError(
            f"the precomputed X puts row {bad.argmax()} at {diagonal[bad][0]:.3g} from itself: "
            "it must hold distances, not similarities"
        )
