"""The AgglomerativeClustering estimator: parameters and results around `linkages` and `criteria`."""

import math
import warnings
from typing import Any, Self

import numpy as np

from gpuclust.exceptions import DegenerateClusteringWarning
from gpuclust.fitting.parameters import require_choice, require_count, require_enough_rows
from gpuclust.hierarchy.criteria import CRITERIA, score_cuts
from gpuclust.hierarchy.estimator import TreeEstimator
from gpuclust.hierarchy.linkages import agglomerate, check_method
from gpuclust.hierarchy.merges import TIE
from gpuclust.scans.metric import Metric, resolve_metric

NO_STRUCTURE = 0.1  # a best silhouette under this says that the rows have no natural count


class AgglomerativeClustering(TreeEstimator):
    """Exact agglomerative clustering, with no n x n matrix where the linkage allows it.

    Parameters
    ----------
    n_clusters : int, "auto" or None
    linkage : "ward", "single", "complete", "average", "centroid" or "medoid"
    metric : str or callable
        Any that `pairwise_distances` takes; "ward" and "centroid" need Euclidean distances. With
        "precomputed", X is a square or condensed matrix.
    metric_params : dict, optional
        Keyword arguments for a callable metric, or ``{"p": ...}`` for "minkowski".
    distance_threshold : float, optional
        With n_clusters=None, merging stops before the first merge that is at least this high.
    criterion : "silhouette", "calinski_harabasz", "dunn" or "gap"
        What "auto" maximises. "gap" is the rise in height to the next merge.
    max_clusters : int
        "auto" tries from 2 clusters to this many.
    device, max_memory, verbose
        As for `KMeans`.
    memory, compute_full_tree, compute_distances
        scikit-learn's, with no effect: the whole tree and its heights are always kept.
    connectivity : None
        Merges cannot be limited to a graph. `RegionGrowing` takes one.

    Attributes
    ----------
    labels_ : int32 array of shape (n,)
        Clusters are numbered in the order of their first rows.
    n_clusters_, n_leaves_ : int
    linkage_matrix_ : float64 array of shape (n - 1, 4)
        In SciPy's format.
    children_, distances_ : arrays
        Its first two columns, and its third.
    scores_ : dict
        For "auto", the criterion at each number of clusters. Otherwise it is empty.
    device_ : str

    Examples
    --------
    >>> from gpuclust import AgglomerativeClustering
    >>> model = AgglomerativeClustering("auto").fit([[0], [1], [10], [11], [30], [31]])
    >>> model.labels_.tolist(), model.cut(2).tolist()
    ([0, 0, 1, 1, 2, 2], [0, 0, 0, 0, 1, 1])
    """

    def __init__(
        self,
        n_clusters: int | str | None = 2,
        *,
        linkage: str = "ward",
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        distance_threshold: float | None = None,
        criterion: str = "silhouette",
        max_clusters: int = 50,
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
        memory: Any = None,
        connectivity: None = None,
        compute_full_tree: bool | str = "auto",
        compute_distances: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.metric = metric
        self.metric_params = metric_params
        self.distance_threshold = distance_threshold
        self.criterion = criterion
        self.max_clusters = max_clusters
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.compute_distances = compute_distances

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the whole tree of X's rows, and cut it."""
        metric, scores = resolve_metric(self.metric, self.metric_params), {}
        k, threshold = (None, None) if self._check_parameters(metric) else self._stopping_rule()
        with self._fitting(X, metric, keep_rows=True) as (search, _):
            require_enough_rows(k, search.n)
            Z = agglomerate(search, self.linkage)
            if threshold is not None:
                k = self._count_at(Z[:, 2], threshold)
            elif k is None:  # a cut that parts copies of a row says nothing
                most = min(int(self.max_clusters), search.n - 1, int(np.count_nonzero(Z[:, 2])) + 1)
                scores = score_cuts(search, Z, self.criterion, most) if most > 1 else {}
                k = min(
                    (k for k, score in scores.items() if math.isclose(score, max(scores.values()), rel_tol=TIE - 1)),
                    default=1,
                )
        self.scores_ = scores
        advice = "Remove outliers, or raise n_clusters" if self.linkage == "ward" else "Try linkage='ward'"
        self._set_tree(Z, k, len(Z) + 1, advice)
        if scores and self.criterion == "silhouette" and scores[k] < NO_STRUCTURE:
            message = (
                f"no cut stands out: the best silhouette is {scores[k]:.2g}. Set n_clusters to the detail you want"
            )
            warnings.warn(message, DegenerateClusteringWarning, stacklevel=2)
        return self

    def _count_at(self, heights: np.ndarray, height: float) -> int:
        return len(heights) + 1 - int(np.searchsorted(np.maximum.accumulate(heights), height))

    def _check_parameters(self, metric: Metric) -> bool:
        """Returns whether the number of clusters is automatic."""
        check_method("linkage", self.linkage, metric)
        require_choice("criterion", self.criterion, *CRITERIA)
        require_count("max_clusters", self.max_clusters, least=2)
        if self.connectivity is not None:
            raise ValueError("connectivity is not supported: RegionGrowing clusters over a graph")
        automatic = isinstance(self.n_clusters, str) and self.n_clusters == "auto" and self.distance_threshold is None
        if automatic and self.criterion == "calinski_harabasz" and not metric.squared:
            raise ValueError("criterion='calinski_harabasz' needs rows, and a euclidean or cosine metric")
        return automatic
