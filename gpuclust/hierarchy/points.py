"""The distinct rows in float64 on the host, for the spaces that keep no matrix."""

from typing import NamedTuple

import numpy as np

from gpuclust.data.rows import Rows
from gpuclust.scans.copies import first_copies
from gpuclust.scans.neighbours import Neighbours

_BLOCK_FLOATS, _SAMPLE_ROWS = 1 << 19, 63
_FINEST = 1e-9  # a gap under this share of a mean's length keeps fewer than seven digits
_FEW_MERGES = 0.01  # near-copies are no reason to start again


class Points(NamedTuple):
    values: np.ndarray
    rows: np.ndarray  # the first row that each stands for
    counts: np.ndarray  # and how many, as float64
    labels: np.ndarray  # each row's point
    copies: np.ndarray  # the merges that join the other rows to their first, at no distance


def distinct_points(search: Neighbours, other_bytes: int, centred: bool) -> Points:
    """The space needs `other_bytes` more for each. Means round less if `centred`."""
    rows, everyone = search.rows, np.arange(search.n)
    assert rows is not None
    first = first_copies(rows)
    leading = first == everyone
    distinct, labels = everyone[leading], (np.cumsum(leading) - 1)[first]
    remedy = "use linkage='single', or DivisiveClustering(split='kmeans')"
    search.budget.claim_host(len(distinct) * (8 * rows.d + other_bytes), "a float64 copy of the rows", remedy)
    values, step = np.empty((len(distinct), rows.d)), max(_BLOCK_FLOATS // rows.d, 1)
    origin = _origin(rows) * centred
    blocks = ((start, rows.take(distinct[start : start + step])) for start in range(0, len(distinct), step))

    def store(block: tuple[int, np.ndarray]) -> None:
        np.subtract(block[1], origin, out=values[block[0] : block[0] + step])

    for _ in search.workers.in_order(
        store, blocks, search.workers.count
    ):  # fresh pages are slow, so threads share them
        pass
    return Points(values, distinct, np.bincount(labels).astype(float), labels, np.c_[first, everyone][~leading])


def _origin(rows: Rows) -> np.ndarray:
    """Middling stored values, so that subtracting them seldom rounds."""
    sample = np.sort(rows.take(np.arange(0, rows.n, -(-rows.n // _SAMPLE_ROWS))), axis=0)
    return sample[len(sample) // 2]


def means_are_too_coarse(rows: Rows, ends: np.ndarray, gaps: np.ndarray) -> bool:
    """Whether the rounding of means shows in merges across these gaps, as in tight groups that lie far apart."""
    if not ((gaps > 0) & (gaps < _FINEST * 2 * np.linalg.norm(rows.extent.columns))).any():
        return False
    remoteness = np.sqrt(rows.distances_to(_origin(rows)[None]))[ends[:, 0]]
    return bool(((gaps > 0) & (gaps < _FINEST * remoteness)).mean() > _FEW_MERGES)
