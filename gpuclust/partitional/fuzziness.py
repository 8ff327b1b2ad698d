"""Choosing the exponent m of fuzzy c-means, and noticing centres that have run together."""

import numpy as np
from scipy import linalg

from gpuclust.backends.protocol import SHORT_ROW
from gpuclust.data.rows import Rows
from gpuclust.fitting.model import sample_of
from gpuclust.scans.search import Search
from gpuclust.scans.sums import label_means

USUAL_M = 2.0
_SHARE_OF_BOUND = 0.4  # centres begin to merge well below the bound, at which they all have
_SAMPLE_FLOATS, _SAMPLE_ROWS = 1 << 21, (1024, 16384)
_MERGED = 0.25  # of the distance between their rows' means


def suitable_m(rows: Rows, weights: np.ndarray) -> float:
    """From the bound 1 / (1 - 2λ), above which the mean of all the rows attracts every centre.

    λ is the top eigenvalue of the mean outer product of the centred rows at length one. A sample gives it.
    """
    sample = sample_of(np.flatnonzero(weights), max(min(_SAMPLE_FLOATS // rows.d, _SAMPLE_ROWS[1]), _SAMPLE_ROWS[0]))
    values, shares = rows.take(sample), weights[sample] / weights[sample].sum()
    values -= shares @ values
    squares = np.einsum("ij,ij->i", values, values)
    values *= np.sqrt(shares / np.where(squares > 1e-290, squares, np.inf))[:, None]
    moments = values.T @ values if rows.d <= len(sample) else values @ values.T
    top = linalg.eigvalsh(moments, subset_by_index=[len(moments) - 1] * 2)[0]
    if rows.d <= SHORT_ROW and top > 0.25:  # the bound is above 2, and in so few columns clusters stand well apart
        return USUAL_M
    return _rounded(_SHARE_OF_BOUND * 2 * top / (1 - 2 * top)) if 0 < top < 0.5 else USUAL_M


def lowered(m: float) -> float:
    return _rounded(0.7 * (m - 1))


def _rounded(excess: float) -> float:
    """Two digits are all that the rule can claim."""
    return min(round(1 + float(f"{excess:.2g}"), 12), USUAL_M)


def merged_centres(search: Search, centres: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> int:
    """How many centres are far nearer to another than the rows that they label are, or label none.

    Centres that differ only by rounding still cut the rows into plausible groups, so the labels alone do not tell.
    """
    k = len(centres)
    if k == 1:
        return 0
    means = label_means(search.rows, labels, centres, weights, search.rows.unit)
    partner = search.nearest_from(centres, centres, exclude=np.arange(k, dtype=np.int32))
    gaps, apart = (np.square(points - points[partner]).sum(axis=1) for points in (centres, means))
    return int(np.count_nonzero((gaps <= _MERGED**2 * apart) | (np.bincount(labels, weights, k) == 0)))
