"""ECF-means, after Zazzaro and Martone (2018): fuzzy memberships from the votes of many k-means runs."""

from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.utils.validation import check_is_fitted

from gpuclust.backends.cpu.jit import kernel
from gpuclust.data.memory import check_host_memory
from gpuclust.data.rows import Rows
from gpuclust.fitting.centre_estimator import CentreEstimator
from gpuclust.fitting.labels import warn_if_unbalanced
from gpuclust.fitting.model import usual_from_centres
from gpuclust.fitting.parameters import as_random_state, require_choice, require_count, require_number
from gpuclust.partitional.runs import Runs
from gpuclust.scans.search import Search
from gpuclust.scans.sums import label_means


class ECFMeans(CentreEstimator):
    """An ensemble of k-means runs. A row's membership in a cluster is the share of the runs that put it there.

    Each run's clusters are first renumbered to agree, on as many rows as possible, with the run of lowest inertia.

    Parameters
    ----------
    n_clusters : int
    n_runs : int
    init : "k-means++" or "random"
    max_iter, tol, metric
        Those of each `KMeans` run.
    random_state : int, RandomState, Generator or None
    device, max_memory, verbose
        As for `KMeans`.

    Attributes
    ----------
    labels_ : int32 array of shape (n,)
        The cluster with the largest membership, with ties to the lowest.
    membership_ : float64 array of shape (n, n_clusters)
        Built when it is read.
    stability_ : float
        The share of the rows, by weight, on which all the runs agree.
    cluster_centers_ : float64 array of shape (n_clusters, d)
        The means of the rows under `labels_`.
    run_labels_, run_centers_, run_seeds_ : arrays of shape (n_runs, n), (n_runs, n_clusters, d) and (n_runs,)
        Each run after renumbering, and the `random_state` with which `KMeans` repeats it.
    n_iter_ : int
        Of the best run.
    device_ : str

    Examples
    --------
    >>> from gpuclust import ECFMeans
    >>> model = ECFMeans(2, n_runs=20, random_state=0).fit([[0], [1], [5], [9], [10]])
    >>> model.stability_, model.fuzzy_outliers(0.8).tolist()
    (0.8, [False, False, True, False, False])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        n_runs: int = 30,
        *,
        init: str = "k-means++",
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_runs = n_runs
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.random_state = random_state
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. A row of weight 2 counts as two rows."""
        n_runs, max_iter = require_count("n_runs", self.n_runs), require_count("max_iter", self.max_iter)
        require_choice("init", self.init, "k-means++", "random")
        tol = require_number("tol", self.tol, zero=True)
        seeds = as_random_state(self.random_state).randint(2**31 - 1, size=n_runs)

        with self._fitting(X, sample_weight) as (_, rows, k, weights, _, progress):
            check_host_memory(n_runs * (4 * rows.n + 8 * k * rows.d), "the runs' labels and centres", "lower n_runs")
            votes, centres = np.empty((n_runs, rows.n), np.int32), np.empty((n_runs, k, rows.d))
            runs, errors, iterations = Runs(rows, k, weights, tol), np.empty(n_runs), np.empty(n_runs, int)
            progress.stage("k-means", "runs", n_runs)
            for r, solution in enumerate(runs.each(self.init, max_iter, seeds)):
                centres[r], votes[r], _, errors[r], iterations[r] = solution
                progress.advance()
            best = int(errors.argmin())
            numbers = np.tile(np.arange(k, dtype=np.int32), (n_runs, 1))
            for r in set(range(n_runs)) - {best}:
                numbers[r] = _best_match(votes[r], votes[best], weights, k)
                votes[r], centres[r] = numbers[r, votes[r]], centres[r, np.argsort(numbers[r])]
            labels, counts = (part[:, 0] for part in _tally(votes, k, 1))
            means = label_means(rows, labels, centres[best], weights, rows.unit)
            self._usual = usual_from_centres(rows, means, labels, weights > 0)

        self.labels_, self.cluster_centers_, self.n_iter_ = labels, means, int(iterations[best])
        self.run_labels_, self.run_centers_, self.run_seeds_, self._numbers = votes, centres, seeds, numbers
        self.stability_ = float(weights[counts == n_runs].sum() / weights.sum())
        warn_if_unbalanced(np.bincount(votes[best], weights, k))
        return self

    @property
    def membership_(self) -> np.ndarray:
        check_is_fitted(self)
        return _shares(self.run_labels_, len(self.cluster_centers_))

    def fuzzy_outliers(self, o: float = 0.1) -> np.ndarray:
        """A mask of the training rows whose two largest memberships differ by at most `o`."""
        check_is_fitted(self)
        first, second = _tally(self.run_labels_, len(self.cluster_centers_), 2)[1].T
        return (first - second) / len(self.run_labels_) <= require_number("o", o, zero=True)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (n, n_clusters) shares of the runs that give each row each cluster."""
        with self._fitted_rows(X) as (_, _, rows):
            return _shares(self._votes(rows), len(self.cluster_centers_))

    def top_memberships(self, X: Any, count: int = 3) -> tuple[np.ndarray, np.ndarray]:
        """Each row's `count` likeliest clusters, and its memberships in them. Places beyond its votes hold -1 and 0."""
        with self._fitted_rows(X) as (_, _, rows):
            k = len(self.cluster_centers_)
            clusters, counts = _tally(votes := self._votes(rows), k, min(require_count("count", count), k))
        return clusters, counts / len(votes)

    def _labels_of(self, rows: Rows) -> np.ndarray:
        return _tally(self._votes(rows), len(self.cluster_centers_), 1)[0][:, 0]

    def _votes(self, rows: Rows) -> np.ndarray:
        search = Search(rows, np.abs(self.run_centers_).max())
        runs = zip(self.run_centers_, self._numbers, strict=True)
        # In each run's own order, which settles ties as the run did.
        return np.stack([numbers[search.nearest(np.array(centres[numbers]))] for centres, numbers in runs])


def _best_match(labels: np.ndarray, reference: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """New numbers for the clusters of `labels`, under which the most weight agrees with the reference."""
    check_host_memory(16 * k * k, "the table that matches two runs", "use fewer clusters")
    shared = np.bincount(labels.astype(np.int64) * k + reference, weights, k * k).reshape(k, k)
    return linear_sum_assignment(shared, maximize=True)[1].astype(np.int32)


def _shares(votes: np.ndarray, k: int) -> np.ndarray:
    n_runs, n = votes.shape
    check_host_memory(8 * n * k, f"a {n:,} x {k:,} matrix of memberships", "read run_labels_, or use fewer rows")
    shares, firsts = np.zeros((n, k)), np.arange(n) * k
    for labels in votes:
        shares.reshape(-1)[firsts + labels] += 1
    return np.divide(shares, n_runs, out=shares)


def _tally(votes: np.ndarray, k: int, places: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's clusters with the most votes, with ties to the lowest, and those votes."""
    clusters, counts = np.full((votes.shape[1], places), -1, np.int32), np.zeros((votes.shape[1], places), np.int32)
    _count_votes(np.asarray(votes), np.zeros(k, np.int32), clusters, counts)
    return clusters, counts


@kernel
def _count_votes(votes: np.ndarray, totals: np.ndarray, clusters: np.ndarray, counts: np.ndarray) -> None:
    for i in range(len(clusters)):
        for cluster in votes[:, i]:
            totals[cluster] += 1
        for cluster in votes[:, i]:
            count, totals[cluster] = totals[cluster], 0
            for place in range(clusters.shape[1] if count else 0):
                if count > counts[i, place] or (count == counts[i, place] and cluster < clusters[i, place]):
                    cluster, clusters[i, place] = clusters[i, place], cluster
                    count, counts[i, place] = counts[i, place], count
