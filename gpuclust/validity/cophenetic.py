"""How faithfully a tree keeps the distances (Sokal and Rohlf, 1962), with no n x n matrix."""

import math
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import leaves_list

from gpuclust.backends.cpu.jit import greater, kernel
from gpuclust.backends.protocol import Fold, Reduction
from gpuclust.data.precomputed import is_flat
from gpuclust.data.trees import as_linkage
from gpuclust.scans.groups import Groups, tiles
from gpuclust.scans.metric import Metric, resolve_metric
from gpuclust.scans.opening import as_source, open_scans, values_of


def cophenetic_correlation(
    Z: Any,
    X: Any,
    *,
    metric: Any = "euclidean",
    metric_params: dict[str, Any] | None = None,
    device: str = "auto",
    max_memory: float | str | None = None,
    verbose: bool | int = False,
) -> float:
    """The correlation between each pair's distance and the height at which the linkage matrix Z joins it.

    It is NaN if either is constant. As for `linkage`, a 1-d X is condensed distances.

    Examples
    --------
    >>> from gpuclust import cophenetic_correlation, linkage
    >>> X = [[0], [1], [5]]
    >>> round(cophenetic_correlation(linkage(X, "average"), X), 4)
    0.9707
    """
    Z, resolved = as_linkage(Z), Metric("precomputed") if is_flat(X) else resolve_metric(metric, metric_params)
    source, n = as_source(X, resolved), len(Z) + 1
    if (rows := values_of(source).shape[0]) != n:
        raise ValueError(f"Z joins {n} rows, but X has {rows}")
    if n < 3 or not np.ptp(Z[:, 2]):
        return math.nan
    children, sizes = Z[:, :2].astype(np.int64, order="C"), np.append(np.ones(n, np.int64), Z[:, 3].astype(np.int64))
    pairs, unit = sizes[children].prod(axis=1), float(Z[:, 2].max())
    heights = Z[:, 2] / unit
    heights -= np.average(heights, weights=pairs)
    seams = np.zeros(n, np.int64)
    _find_seams(children, sizes, np.zeros(2 * n - 1, np.int64), seams)

    totals, shift, order = np.zeros(3), None, Groups.singles(leaves_list(Z).astype(np.int64))
    with open_scans(source, resolved, device, max_memory, verbose, streams=True) as search:
        for p, q, (tile,) in tiles(
            search, order, order, lambda p, q: [Reduction(Fold.SUM, p.each, q.each)], "distances"
        ):
            if shift is None:  # near the mean, so that the variance keeps its digits
                shift, unit = tile[0, 1:].mean(), float(tile.max()) or unit
            first = seams[p.places.stop - 1 : q.places.start].max(initial=0)
            _add_tile(tile, shift, 1 / unit, seams, heights, p.places.start, q.places.start, first, totals)
    variance = totals[1] - totals[0] ** 2 / pairs.sum()
    return float(totals[2] / math.sqrt(variance * (pairs @ heights**2))) if variance > 0 else math.nan


@kernel
def _find_seams(children: np.ndarray, sizes: np.ndarray, starts: np.ndarray, seams: np.ndarray) -> None:
    """The merge that joins each leaf to the next, left to right. Two leaves join at the latest seam between them."""
    for e in range(len(children) - 1, -1, -1):
        left, right = children[e]
        starts[left] = starts[len(seams) + e]
        starts[right] = starts[left] + sizes[left]
        seams[starts[right] - 1] = e


@kernel
def _add_tile(
    tile: np.ndarray,
    shift: float,
    scale: float,
    seams: np.ndarray,
    heights: np.ndarray,
    top: int,
    left: int,
    latest: int,
    totals: np.ndarray,
) -> None:
    """Add to the sums of d, d² and d·height. `latest` is the latest seam from the last row to the first column."""
    for r in range(len(tile) - 1, -1, -1):
        if r < len(tile) - 1:
            latest = greater(latest, seams[top + r])
        merge, plain, squares, products = seams[top + r] if top == left else latest, 0.0, 0.0, 0.0
        for c in range(r + 1 if top == left else 0, tile.shape[1]):
            distance = (tile[r, c] - shift) * scale
            plain, squares, products = plain + distance, squares + distance**2, products + distance * heights[merge]
            merge = greater(merge, seams[left + c])
        totals[0], totals[1], totals[2] = totals[0] + plain, totals[1] + squares, totals[2] + products
