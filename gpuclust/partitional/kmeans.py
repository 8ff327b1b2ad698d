"""The KMeans estimator: parameters, restarts and results around `seeding`, `local_search` and `lloyd`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust.data.inputs import Matrix, as_host_floats, as_matrix, as_weights
from gpuclust.data.rows import Rows, Workspace, workspace
from gpuclust.exceptions import DegenerateClusteringWarning
from gpuclust.fitting.parameters import (
    as_random_state,
    check_features,
    require_choice,
    require_count,
    require_number,
    usable_centres,
)
from gpuclust.partitional.lloyd import Solution, lloyd
from gpuclust.partitional.local_search import improve_start
from gpuclust.partitional.seeding import kmeans_plus_plus, random_rows
from gpuclust.progress import Progress
from gpuclust.scans.distances import distance_matrix
from gpuclust.scans.lloyd import LloydState
from gpuclust.scans.search import Search
from gpuclust.scans.sums import mean_variance, summable_weights

GIANT_SHARE = 0.99  # of the weight, in one cluster


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Exact k-means, with the same result on every device.

    Parameters
    ----------
    n_clusters : int
    init : "k-means++", "random", array of shape (n_clusters, d), or callable
        "k-means++" is batched greedy k-means++ followed by a local search. From any other start the
        fit is plain Lloyd. A callable is called as ``init(X, n_clusters, random_state=...)``.
    n_init : int or "auto"
        Starts to try; the lowest inertia wins. "auto" is 10 for "random" or a callable, and else 1.
    max_iter : int
        The most Lloyd iterations after the start has been chosen.
    tol : float
        Stop once the centres' total squared shift is at most `tol` times the mean column variance.
    metric : "euclidean" or "cosine"
        "cosine" is spherical k-means: only directions count, and the centres have length one.
    random_state : int, RandomState, Generator or None
    device : "auto", "cpu", "cuda" or "cuda:N"
    max_memory : bytes, text such as "2GB", or None
        A cap on the arrays built on the device. A fit that cannot keep to it is refused.
    verbose : bool
        Show a progress bar on stderr.
    copy_x, algorithm
        scikit-learn's, with no effect: X is never modified, and "lloyd" and "elkan" give one answer.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, d)
    labels_ : int32 array of shape (n,)
    inertia_ : float
        The weighted sum of squared distances, or of cosine distances, from the rows to their centres.
    n_iter_ : int
    device_ : str
        "cpu" or "cuda:N".

    Examples
    --------
    >>> from gpuclust import KMeans
    >>> model = KMeans(2, init=[[0, 0], [9, 9]]).fit([[0, 1], [0, 3], [8, 8], [10, 8]])
    >>> model.labels_.tolist(), model.cluster_centers_.tolist(), model.inertia_
    ([0, 0, 1, 1], [[0.0, 2.0], [9.0, 8.0]], 4.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
        copy_x: bool = True,
        algorithm: str = "lloyd",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.random_state = random_state
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose
        self.copy_x = copy_x
        self.algorithm = algorithm

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. A row of weight 2 counts as two rows."""
        self._check_parameters()
        matrix = as_matrix(X)
        n, k = len(matrix.values), int(self.n_clusters)
        given = as_weights(sample_weight, n)
        if k > n:
            raise ValueError(f"n_clusters={k} is more than the rows of X (n_samples={n})")
        weights, weight_unit = (np.ones(n), 1.0) if given is None else summable_weights(given)
        random = as_random_state(self.random_state)
        check_features(None, X, None)

        with workspace(self.device, self.max_memory, matrix) as space, Progress(bool(self.verbose)) as progress:
            rows = space.load(matrix, unit=self.metric == "cosine")
            starts = [self._given_start(space, X, rows.d, random) for _ in range(self._restarts())]
            tolerance = self.tol * mean_variance(rows) if self.tol else 0.0
            search = Search(rows, max((np.abs(start).max() for start in starts if start is not None), default=0.0))
            state = LloydState(search, k, weights)

            def run(start: np.ndarray | None) -> Solution:
                if start is None and self.init == "random":
                    start = random_rows(search, k, weights, random)
                elif start is None:
                    progress.stage("seeding", "centres", k)
                    start = kmeans_plus_plus(search, k, weights, random, progress)
                    progress.stage("local search", "iterations")
                    start = improve_start(search, state, start, weights, tolerance, progress)
                progress.stage("k-means", "iterations")
                return lloyd(state, start, weights, self.max_iter, tolerance, progress)

            best = min(map(run, starts), key=lambda solution: solution.error)

        check_features(self, X, matrix.values)
        self.cluster_centers_, self.labels_, self.n_iter_ = best.centres, best.labels, best.iterations
        self.inertia_ = self._objective(best.error) * weight_unit
        self.device_ = space.backend.name
        self._n_features_out = k
        _warn_if_degenerate(np.bincount(best.labels, weights, k))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest centre, with ties to the lowest."""
        with self._fitted_rows(X) as (_, _, rows):
            return self._nearest(rows)

    def transform(self, X: Any) -> np.ndarray:
        """The (n, n_clusters) Euclidean or cosine distances from the rows to the centres."""
        with self._fitted_rows(X) as (space, matrix, rows):
            centres = space.load_points(usable_centres(self), "cluster_centers_")
            return distance_matrix(rows, centres, self.metric, narrow=matrix.fits_float32)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X under the fitted centres."""
        with self._fitted_rows(X) as (_, _, rows):
            weights = as_weights(sample_weight, rows.n)
            distances = rows.distances_to(usable_centres(self), self._nearest(rows))
        return -self._objective(float((distances if weights is None else distances * weights).sum()))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_parameters(self) -> None:
        require_count("n_clusters", self.n_clusters)
        require_count("max_iter", self.max_iter)
        if self.n_init != "auto":
            require_count("n_init", self.n_init)
        require_number("tol", self.tol, zero=True)
        require_choice("metric", self.metric, "euclidean", "cosine")
        require_choice("algorithm", self.algorithm, "lloyd", "elkan")
        if self.init is None or (isinstance(self.init, str) and self.init not in ("k-means++", "random")):
            raise ValueError(f"init must be 'k-means++', 'random', an array or a function, not {self.init!r}")

    def _restarts(self) -> int:
        if not (isinstance(self.init, str) or callable(self.init)):
            return 1  # every run from one array ends alike
        if self.n_init == "auto":
            return 1 if self.init == "k-means++" else 10
        return int(self.n_init)

    def _given_start(self, space: Workspace, X: Any, d: int, random: np.random.RandomState) -> np.ndarray | None:
        if isinstance(self.init, str):
            return None
        init = self.init(X, self.n_clusters, random_state=random) if callable(self.init) else self.init
        start = as_host_floats(init, "init")
        if start.shape != (self.n_clusters, d):
            raise ValueError(f"init has shape {start.shape}, but n_clusters and X call for {(self.n_clusters, d)}")
        points = space.load_points(start, "init", unit=self.metric == "cosine")
        return points.take(np.arange(points.n))

    @contextmanager
    def _fitted_rows(self, X: Any) -> Iterator[tuple[Workspace, Matrix, Rows]]:
        check_is_fitted(self)
        matrix = as_matrix(X)
        check_features(self, X, matrix.values, reset=False)
        with workspace(self.device, self.max_memory, matrix) as space:
            yield space, matrix, space.load(matrix, unit=self.metric == "cosine")

    def _nearest(self, rows: Rows) -> np.ndarray:
        centres = usable_centres(self)
        return Search(rows, max(centres.max(), -centres.min())).nearest(centres)

    def _objective(self, squared_error: float) -> float:
        """Between unit vectors, the cosine distance is half the squared distance."""
        return squared_error / 2 if self.metric == "cosine" else squared_error


def _warn_if_degenerate(sizes: np.ndarray) -> None:
    k, used = len(sizes), np.count_nonzero(sizes)
    if used < k:
        message = (
            f"only {used} of the {k} clusters hold any rows. X may have fewer than {k} distinct rows: "
            "lower n_clusters, or raise max_iter"
        )
    elif k > 1 and sizes.max() >= GIANT_SHARE * sizes.sum():
        message = (
            f"one cluster holds {sizes.max() / sizes.sum():.2%} of the rows. "
            "Remove outliers, rescale the features or try metric='cosine'"
        )
    else:
        return
    warnings.warn(message, DegenerateClusteringWarning, stacklevel=3)
