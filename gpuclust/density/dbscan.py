"""DBSCAN (Ester et al., 1996), in one pass over the pairs and O(n) memory."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust.backends.cpu.forest import flatten, unite_pairs
from gpuclust.backends.queries import Density
from gpuclust.data.inputs import as_weights
from gpuclust.exceptions import DegenerateClusteringWarning
from gpuclust.fitting.kept_rows import KeptRows
from gpuclust.fitting.labels import number_in_order, warn_if_degenerate
from gpuclust.fitting.neighbour_estimator import NeighbourEstimator
from gpuclust.fitting.parameters import distance_or_auto, require_count
from gpuclust.fitting.scales import SAMPLE_ROWS, representatives, upper_fence
from gpuclust.scans.metric import resolve_metric
from gpuclust.scans.neighbours import Neighbours, Pairs

MOST_PAIRS_A_ROW = 32  # collected during the pass; more take a second pass


def dbscan(search: Neighbours, limit: float, density: Density, pairs_a_row: int) -> tuple[np.ndarray, np.ndarray]:
    """The mask of core rows, and for each row the lowest core row of its cluster, or -1."""
    parent, early = search.link(limit, search.modest_capacity(pairs_a_row), np.arange(search.n), density)
    core = density.lacking <= 0
    cores, anchor = np.flatnonzero(core), np.where(core, np.arange(search.n), -1)
    if early is None:  # the counts are still right, so scan again knowing them
        nothing = np.zeros(len(cores), np.int64)
        parent[cores] = cores[search.link(limit, 0, cores, Density(nothing, nothing))[0]]
        anchor[~core] = search.nearest(1, np.flatnonzero(~core), cores, limit, stage="borders")[0][:, 0]
    else:  # every pair with an end that never became core was collected
        linked = core[early.rows] & core[early.columns]
        unite_pairs(parent, np.column_stack([early.rows[linked], early.columns[linked]]), np.empty(linked.sum(), bool))
        _anchor_borders(early, core, anchor)
    flatten(parent)
    return core, np.where(anchor < 0, -1, parent[anchor])


def _anchor_borders(pairs: Pairs, core: np.ndarray, anchor: np.ndarray) -> None:
    """Give each border row its nearest core row, with ties to the lowest."""
    rows, columns, keys = (part[core[pairs.rows] != core[pairs.columns]] for part in pairs)
    borders, cores = np.where(core[rows], [columns, rows], [rows, columns])
    order = np.lexsort((cores, keys, borders))
    best = order[np.diff(borders[order], prepend=-1) > 0]
    anchor[borders[best]] = cores[best]


def _density(n: int, min_samples: int, weights: np.ndarray | None) -> Density:
    """Weights as integers, which add up alike in any order. They round up, so that three thirds make one."""
    unit = 2.0 ** (min(61 - n.bit_length(), 44) - min_samples.bit_length())
    counts = np.ceil(np.minimum(np.ones(n) if weights is None else weights, float(min_samples)) * unit).astype(np.int64)
    return Density(counts, int(min_samples * unit) - counts)


def _automatic_eps(search: Neighbours, min_samples: int) -> float:
    k = max(min(min_samples, search.n) - 1, 1)
    eps = upper_fence(search.metric.distances(search.nearest_and_kth(1, k, representatives(search, SAMPLE_ROWS))[2]))
    if not eps and search.n > k:
        message = "eps='auto' gives 0, so only copies of a row are grouped. Set eps, or raise min_samples"
        warnings.warn(message, DegenerateClusteringWarning, stacklevel=3)
    return eps


class DBSCAN(NeighbourEstimator):
    """Exact DBSCAN, with the same result on every device.

    A row is core if the rows within `eps`, itself included, weigh at least `min_samples`. Core rows
    within `eps` of each other share a cluster. Any other row joins its nearest core row within `eps`,
    or is noise. The order of the rows matters only if two such are exactly as near: the first wins.

    Parameters
    ----------
    eps : float or "auto"
        "auto" is the upper Tukey fence of the rows' distances to their `min_samples`-th nearest row.
    min_samples : int
    metric : str or callable
        Any that `pairwise_distances` takes. With "precomputed", X is a square matrix or a sparse graph.
    metric_params : dict, optional
        Keyword arguments for a callable metric, or ``{"p": ...}`` for "minkowski".
    p : float, optional
        The power for "minkowski".
    device, max_memory, verbose
        As for `KMeans`.
    algorithm, leaf_size, n_jobs
        scikit-learn's, with no effect.

    Attributes
    ----------
    labels_ : int32 array of shape (n,)
        Clusters are numbered in the order of their first core rows. Noise is -1.
    core_sample_indices_ : array
    components_ : array
        The core rows.
    eps_ : float
    device_ : str

    Examples
    --------
    >>> from gpuclust import DBSCAN
    >>> model = DBSCAN(eps=1.5, min_samples=2).fit([[0], [1], [5], [6], [20]])
    >>> model.labels_.tolist(), model.predict([[7], [9]]).tolist()
    ([0, 0, 1, 1, -1], [1, -1])
    """

    def __init__(
        self,
        eps: float | str = "auto",
        *,
        min_samples: int = 5,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        p: float | None = None,
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
        algorithm: str = "auto",
        leaf_size: int = 30,
        n_jobs: int | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.p = p
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. A row of weight 2 counts as two rows."""
        eps, min_samples = distance_or_auto("eps", self.eps), require_count("min_samples", self.min_samples)
        metric = resolve_metric(self.metric, self.metric_params, self.p)
        with self._fitting(X, metric, keep_rows=False, streams=True) as (search, matrix):
            weights = as_weights(sample_weight, search.n)
            eps = _automatic_eps(search, min_samples) if eps is None else eps
            pairs_a_row = min(min_samples if weights is None else 4 * min_samples, MOST_PAIRS_A_ROW)
            core, roots = dbscan(search, metric.limit(eps), _density(search.n, min_samples, weights), pairs_a_row)
            self._kept = KeptRows(search, matrix, np.flatnonzero(core))
        self.labels_, self.core_sample_indices_, self.eps_ = number_in_order(roots, core), np.flatnonzero(core), eps
        self._usual = eps
        warn_if_degenerate(
            self.labels_,
            f"Raise eps from {eps:.4g}, or lower min_samples",
            f"Lower eps from {eps:.4g}. If no value helps, the rows have no gaps in density: try KMeans",
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of each row's nearest core row within `eps_`, or -1."""
        with self._predicting(X) as (search, cores):
            return self._admitted(search, cores, *self._nearest_kept(search, cores, search.metric.limit(self.eps_)))

    def _admitted(self, search: Neighbours, columns: np.ndarray, nearest: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return super()._admitted(search, columns, np.where(keys <= search.metric.limit(self.eps_), nearest, -1), keys)

    @property
    def components_(self) -> np.ndarray:
        check_is_fitted(self)
        if self._kept.matrix is None:
            raise AttributeError("a fit on precomputed distances keeps no rows")
        return self._kept.matrix.floats()
