"""Weighted sums of rows by label, the same to the last bit in any order and on any backend."""

import math
from dataclasses import replace

import numpy as np

from gpuclust.backends.protocol import SHIFT_UNIT, Array, FixedPoint
from gpuclust.data.rows import Rows

_MOST_LIMBS = 12  # spans float32's whole range, with room for uneven weights
_LEAST_WEIGHT = 2.0**-200  # as a share of the largest; the limbs might not reach anything smaller


def summable_weights(weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights in a unit that puts the largest between 1 and 2, and that unit: a power of two, so nothing rounds."""
    unit = 2.0 ** (math.frexp(weights.max())[1] - 1)
    scaled = weights / unit
    return np.where(scaled < _LEAST_WEIGHT, 0.0, scaled), unit


class LabelSums:
    """Running sums, updated from the rows that changed label. `weights` come from `summable_weights`."""

    def __init__(self, rows: Rows, k: int, weights: np.ndarray | None = None) -> None:
        self._rows, backend = rows, rows.backend
        self._fixed = _fixed_point(rows, weights)
        shape = (k, self._fixed.limbs, rows.d + 1)
        rows.budget.claim(8 * math.prod(shape) + 12 * rows.n, "the cluster sums", "use fewer clusters")
        self._weights = backend.full(rows.n, 1.0, np.float64) if weights is None else backend.to_device(weights)
        self._labels = backend.full(rows.n, -1, np.int32)
        self._sums = backend.full(shape, 0, np.int64)

    def relabel(self, labels: Array) -> None:
        self._rows.backend.move_rows(self._rows.block, self._weights, self._fixed, self._labels, labels, self._sums)

    def means(self, previous: Array, unit: bool, tolerance: float) -> tuple[Array, int, float]:
        """The clusters' means, how many clusters are empty, and the total squared shift over `tolerance`.

        The shift is zero only if no centre moved. Past 2 it says only that it is past 2.
        """
        backend = self._rows.backend
        means, status = backend.centroids(self._sums, self._fixed, previous, unit, max(tolerance, 1e-300))
        empty, shift = backend.to_host(status).tolist()
        return means, empty, shift / SHIFT_UNIT


def label_means(
    rows: Rows, labels: np.ndarray, fallback: np.ndarray, weights: np.ndarray | None = None, unit: bool = False
) -> np.ndarray:
    """The mean of each label's rows, or its row of `fallback` if it has none."""
    backend = rows.backend
    sums = LabelSums(replace(rows, budget=rows.budget.scratch()), len(fallback), weights)
    sums.relabel(backend.to_device(labels))
    return backend.to_host(sums.means(backend.to_device(fallback), unit, tolerance=1.0)[0])


def rounding_of(means: np.ndarray) -> np.ndarray:
    """For each mean, a squared distance that its own rounding can put between it and copies of one row."""
    return 2.0**-102 * np.square(means).sum(axis=1)


def mean_variance(rows: Rows) -> float:
    """The variance of a column, averaged over the columns."""
    # Several groups keep threads and atomics apart. Their number depends on the shape alone.
    groups = min(rows.n * rows.d // 2**18 + 1, 64, rows.n)
    sizes = np.diff(np.arange(groups + 1) * rows.n // groups)
    means = label_means(rows, np.repeat(np.arange(groups, dtype=np.int32), sizes), np.zeros((groups, rows.d)))
    mean = (means * (sizes / rows.n)[:, None]).sum(axis=0, keepdims=True)
    return float(rows.distances_to(mean).mean()) / rows.d


def _fixed_point(rows: Rows, weights: np.ndarray | None) -> FixedPoint:
    """Digits small enough that n of them fit int64, and enough digits that the faintest row keeps 53 bits."""
    bits = min(49, 61 - rows.n.bit_length())  # a weight may double a digit
    columns, faintest = rows.extent
    spread = math.log2(columns.max()) - math.log2(faintest) if math.isfinite(faintest) else 0.0
    if weights is not None:
        spread -= math.log2(weights[weights > 0].min())
    exponents = np.frexp(np.append(columns, 1.0))[1]
    scales = np.ldexp(1.0, np.minimum(bits - exponents, 900))
    return FixedPoint(rows.backend.to_device(scales), 2.0**bits, min(math.ceil((54 + spread) / bits), _MOST_LIMBS))
