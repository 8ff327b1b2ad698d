"""Agglomerative linkage: which engine and space serve each method, and the public function."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from gpuclust.data.precomputed import is_flat
from gpuclust.data.rows import Rows
from gpuclust.fitting.parameters import require_choice
from gpuclust.hierarchy.centroids import merge_centroids
from gpuclust.hierarchy.greedy import merge_greedily
from gpuclust.hierarchy.matrix import claim_matrix, matrix_bytes, matrix_space, row_distances
from gpuclust.hierarchy.merges import Rule, no_merges
from gpuclust.hierarchy.points import means_are_too_coarse
from gpuclust.hierarchy.rounds import merge_matrix, merge_rows
from gpuclust.hierarchy.tree import by_height, linkage_matrix
from gpuclust.scans.metric import Metric, resolve_metric
from gpuclust.scans.neighbours import Neighbours
from gpuclust.scans.opening import as_source, open_scans
from gpuclust.scans.spanning_tree import spanning_tree

METHODS = ("single", "complete", "average", "centroid", "medoid", "ward")
SMALL_MATRIX = 500  # rows whose matrix takes less time than a round


def check_method(name: str, method: Any, metric: Metric) -> None:
    require_choice(name, method, *METHODS)
    if method in ("ward", "centroid") and metric.name not in ("euclidean", "precomputed"):
        raise ValueError(
            f"{method} linkage needs metric='euclidean', as it works with means. "
            "Use average linkage, or for cosine, scale the rows to length one"
        )


def agglomerate(search: Neighbours, method: str) -> np.ndarray:
    """The linkage matrix."""
    if search.n == 1:
        return np.empty((0, 4))
    _warn_if_distances(search.rows)
    if method == "single":
        return linkage_matrix(*spanning_tree(search, 1))
    rule = Rule[method.upper()]
    small = search.n <= SMALL_MATRIX and _matrix_fits(search)
    merges = None if rule == Rule.MEDOID or not search.metric.squared or small else _from_rows(search, rule)
    merges = merges or _from_matrix(search, rule)
    return linkage_matrix(*(merges if rule in (Rule.CENTROID, Rule.MEDOID) else by_height(*merges)))


def _warn_if_distances(rows: Rows | None) -> None:
    if rows is not None and rows.n == rows.d > 2:
        corner = rows.take(np.arange(min(rows.n, 32)))[:, :32]
        if corner.any() and corner.min() >= 0 and not corner.diagonal().any() and np.allclose(corner, corner.T, atol=0):
            warnings.warn(
                "X looks like a matrix of distances, but is read as rows: set metric='precomputed'", stacklevel=4
            )


def _matrix_fits(search: Neighbours) -> bool:
    return matrix_bytes(search.n) <= search.budget.host_room()


def _from_rows(search: Neighbours, rule: Rule) -> tuple[np.ndarray, np.ndarray] | None:
    """None if the matrix would do better."""
    assert search.rows is not None
    scratch = replace(search, budget=search.budget.scratch())
    ends, heights = merge_centroids(scratch) if rule == Rule.CENTROID else merge_rows(scratch, rule)
    if rule == Rule.COMPLETE or (rule == Rule.AVERAGE and search.metric.name == "euclidean"):
        return ends, heights
    gaps = np.sqrt(heights) if rule == Rule.AVERAGE else heights
    return None if means_are_too_coarse(search.rows, ends, gaps) and _matrix_fits(search) else (ends, heights)


def _from_matrix(search: Neighbours, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
    n, squared = search.n, rule in (Rule.WARD, Rule.CENTROID)
    remedy = "use single linkage, or any but medoid on rows with a euclidean or cosine metric"
    claim_matrix(search.budget, n, f"{rule.name.lower()} linkage", remedy)
    keys = row_distances(search, squared)
    keys = np.square(keys, out=keys) if squared else keys
    if rule in (Rule.CENTROID, Rule.MEDOID):
        merges = no_merges(np.ones(n))
        merge_greedily(matrix_space(keys, n, rule), merges, search.progress.shares("merging"))
        ends, keys = merges.ends, merges.keys
    else:
        ends, keys = merge_matrix(search, rule, keys)
    return ends, np.sqrt(np.maximum(keys, 0)) if squared else keys


def linkage(
    X: Any,
    method: str = "single",
    metric: Any = "euclidean",
    *,
    metric_params: dict[str, Any] | None = None,
    device: str = "auto",
    max_memory: float | str | None = None,
    verbose: bool | int = False,
) -> np.ndarray:
    """The agglomerative tree of X's rows, as SciPy's `linkage` gives it.

    Parameters
    ----------
    X : array of shape (n, d)
        Or distances: a condensed vector, or with metric="precomputed" a square matrix.
    method : "single", "complete", "average", "centroid", "medoid" or "ward"
    metric : str or callable
        Any that `pairwise_distances` takes. "centroid" and "ward" need Euclidean distances.
    metric_params : dict, optional
        Keyword arguments for a callable metric, or ``{"p": ...}`` for "minkowski".
    device, max_memory, verbose
        As for `KMeans`.

    Returns
    -------
    float64 array of shape (n - 1, 4): the two nodes of each merge, its height and its size.

    Examples
    --------
    >>> from gpuclust import linkage
    >>> linkage([[0], [1], [5]], "average").tolist()
    [[0.0, 1.0, 1.0, 2.0], [2.0, 3.0, 4.5, 3.0]]
    """
    resolved = Metric("precomputed") if is_flat(X) else resolve_metric(metric, metric_params)
    check_method("method", method, resolved)
    with open_scans(as_source(X, resolved), resolved, device, max_memory, verbose) as search:
        return agglomerate(search, method)
