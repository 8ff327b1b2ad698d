"""The KMeans estimator: parameters, restarts and results around `runs`."""

import os
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gpuclust.data.inputs import as_weights
from gpuclust.fitting.centre_estimator import CentreEstimator, Fit
from gpuclust.fitting.checkpoint import Checkpoint
from gpuclust.fitting.labels import warn_if_unbalanced
from gpuclust.fitting.parameters import (
    require_choice,
    require_count,
    require_number,
    usable_centres,
)
from gpuclust.partitional.runs import Runs
from gpuclust.scans.distances import distance_matrix


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CentreEstimator):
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
        A cap on working memory. Rows that do not fit in it are streamed.
    verbose : bool
        Show a progress bar on stderr.
    checkpoint : path or None
        A file in which the fit keeps its progress. The same fit, run again after being killed, goes on from it.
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
        checkpoint: str | os.PathLike | None = None,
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
        self.checkpoint = checkpoint
        self.copy_x = copy_x
        self.algorithm = algorithm

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. A row of weight 2 counts as two rows."""
        self._check_parameters()
        with self._fitting(X, sample_weight) as fit:
            checkpoint, random = Checkpoint.open(self, fit.rows, fit.weights)
            starts = [self._start(fit, X, random) for _ in range(self._restarts())]
            checkpoint.require_same("start", starts)
            reach = max((np.abs(start).max() for start in starts if not isinstance(start, str)), default=0.0)
            runs = Runs(fit.rows, fit.k, fit.weights, self.tol, reach)
            solutions = (
                runs.run(start, self.max_iter, random, fit.progress, checkpoint, f"run {r}")
                for r, start in enumerate(starts)
            )
            best = min(solutions, key=lambda solution: solution.error)
            self._usual = fit.usual_distance(best.centres, best.labels)

        self.cluster_centers_, self.labels_, self.n_iter_ = best.centres, best.labels, best.iterations
        self.inertia_ = self._objective(best.error) * fit.weight_unit
        self._n_features_out = fit.k
        warn_if_unbalanced(np.bincount(best.labels, fit.weights, fit.k))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The (n, n_clusters) Euclidean or cosine distances from the rows to the centres."""
        with self._fitted_rows(X) as (space, matrix, rows):
            centres = space.load_points(usable_centres(self), "cluster_centers_")
            return distance_matrix(rows, centres, self.metric, narrow=matrix.fits_float32)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X under the fitted centres."""
        with self._fitted_rows(X) as (_, _, rows):
            weights = as_weights(sample_weight, rows.n)
            distances = rows.distances_to(usable_centres(self), self._labels_of(rows))
        return -self._objective(float((distances if weights is None else distances * weights).sum()))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_parameters(self) -> None:
        self._check_lloyd_parameters()
        require_choice("algorithm", self.algorithm, "lloyd", "elkan")

    def _check_lloyd_parameters(self) -> None:
        require_count("max_iter", self.max_iter)
        if self.n_init != "auto":
            require_count("n_init", self.n_init)
        require_number("tol", self.tol, zero=True)
        if self.init is None or (isinstance(self.init, str) and self.init not in ("k-means++", "random")):
            raise ValueError(f"init must be 'k-means++', 'random', an array or a function, not {self.init!r}")

    def _restarts(self) -> int:
        if not (isinstance(self.init, str) or callable(self.init)):
            return 1  # every run from one array ends alike
        if self.n_init == "auto":
            return 1 if self.init == "k-means++" else 10
        return int(self.n_init)

    def _start(self, fit: Fit, X: Any, random: np.random.RandomState) -> np.ndarray | str:
        if isinstance(self.init, str):
            return self.init
        if callable(self.init) and isinstance(X, str | os.PathLike):
            raise ValueError("a function as init needs X to be an array, and not a path")
        return fit.given_centres(
            self.init(X, self.n_clusters, random_state=random) if callable(self.init) else self.init
        )
