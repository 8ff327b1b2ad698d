"""Lengths that the data suggests, for thresholds left at "auto". None depends on the order of the rows."""

import numpy as np

from gpuclust.scans.neighbours import Neighbours

SAMPLE_ROWS = 2048
_PROBES = 512
_SHARE = 0.3  # scikit-learn's, for a bandwidth
_STRAY = 4  # times the median distance
# A gap: a step of 15% in a row's sorted distances, from its 8th on, that is half as wide as all before it.
_GAP_AFTER, _GAP_RATIO, _GAP_WIDTH = 8, 1.15, 0.5


def representatives(search: Neighbours, count: int) -> np.ndarray:
    """Ascending row numbers: `count` rows evenly spaced by distance from a fixed point, or all if there are no rows."""
    rows = search.rows
    if rows is None or rows.n <= count:
        return np.arange(search.n)
    point = np.random.default_rng(0).uniform(-1, 1, (1, rows.d)) * rows.extent.columns
    return np.sort(np.argsort(rows.distances_to(point))[np.arange(count) * rows.n // count])


def upper_fence(distances: np.ndarray) -> float:
    """Tukey's fence, beyond which a distance is an outlier. Zeros and infinities say nothing of the scale."""
    return tukey_fence(distances[(distances > 0) & (distances < np.inf)])


def tukey_fence(values: np.ndarray) -> float:
    low, high = np.quantile(values, [0.25, 0.75]) if len(values) else (0, 0)
    return float(high + 1.5 * (high - low))


def cluster_radius(search: Neighbours, most_neighbours: int | None = None, into_gap: float = 0.0) -> float:
    """How far a row's own cluster reaches.

    If most rows see a gap among their nearest 30%, it is the median distance at which the gap opens,
    plus the share `into_gap` of its width.
    Otherwise it is the mean distance to the last of them, strays apart. With `most_neighbours`, rows
    look no further than that many of all the rows; without, they look at a sample.
    """
    columns = np.arange(search.n) if most_neighbours else representatives(search, SAMPLE_ROWS)
    k = max(min(int(_SHARE * len(columns)) - 1, most_neighbours or search.n), 1)
    keys = search.nearest(k, representatives(search, _PROBES), columns, stage="choosing a scale")[1]
    distances = search.metric.distances(keys)
    distances = np.maximum.accumulate(np.where(distances < np.inf, distances, 0), axis=1)  # a sparse graph runs out
    before, after = distances[:, _GAP_AFTER - 1 : -1], distances[:, _GAP_AFTER:]
    gaps = (before > 0) & (after > _GAP_RATIO * before) & (after - before > _GAP_WIDTH * (before - distances[:, :1]))
    if 2 * (sees := gaps.any(axis=1)).sum() > len(sees):
        widest = np.where(gaps[sees], before[sees] / np.maximum(after[sees], 1e-300), 1).argmin(axis=1)
        return float(np.median((before + into_gap * (after - before))[sees, widest]))
    last = np.sort(distances[:, -1])
    return float(last[last <= _STRAY * np.median(last[last > 0])].mean()) if last.any() else 0.0
