"""The distinct rows in float64 on the host, for the spaces that keep no matrix."""

from typing import NamedTuple

import numpy as np

from gpuclust.scans.copies import first_copies
from gpuclust.scans.neighbours import Neighbours

_BLOCK_FLOATS, _SAMPLE_ROWS = 1 << 22, 63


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
    sample = np.sort(rows.take(distinct[:: -(-len(distinct) // _SAMPLE_ROWS)]), axis=0)
    origin = sample[len(sample) // 2] * centred  # of stored values, so that subtracting it seldom rounds
    for start in range(0, len(distinct), step):
        np.subtract(rows.take(distinct[start : start + step]), origin, out=values[start : start + step])
    return Points(values, distinct, np.bincount(labels).astype(float), labels, np.c_[first, everyone][~leading])
