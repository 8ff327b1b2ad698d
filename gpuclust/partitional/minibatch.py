"""Mini-batch k-means (Sculley, 2010): each centre is the running mean of the rows that it has been given (MacQueen)."""

from typing import Any, Self

import numpy as np

from gpuclust.backends.cpu.jit import kernel
from gpuclust.backends.cpu.rows import exact_distance
from gpuclust.fitting.centre_estimator import Fit
from gpuclust.fitting.labels import warn_if_unbalanced
from gpuclust.fitting.model import sample_of, usual_from_centres
from gpuclust.fitting.parameters import as_random_state, require_count, require_flag, require_number, usable_centres
from gpuclust.partitional.kmeans import KMeans
from gpuclust.partitional.runs import Runs
from gpuclust.partitional.seeding import draw
from gpuclust.progress import Progress
from gpuclust.scans.search import Search
from gpuclust.scans.sums import mean_variance

_START_ROWS_A_CENTRE, _START_ITERATIONS = 3, 10
_STARVED_AFTER = 10  # rows for each centre, between looks for centres that get next to none
_NUDGE, _FRESH_ROWS = 0.2, 4  # a moved centre's step toward its row, and the rows that it then counts as
_LEAST_SMOOTHING = 1 / 25


class MiniBatchKMeans(KMeans):
    """k-means on random batches of the rows: faster than `KMeans`, and a little worse. It can also learn from a stream.

    Parameters
    ----------
    n_clusters, init, n_init, metric, random_state, device, max_memory, verbose
        As for `KMeans`. A start is chosen, and given a few iterations, on a sample. `n_init="auto"` is 1.
    max_iter : int
        The most passes over the rows.
    batch_size : int
    compute_labels : bool
        Whether `fit` ends by labelling all the rows, for `labels_` and `inertia_`.
    tol : float
        Stop once a batch shifts the centres by at most this, as `KMeans` measures it. Zero turns it off.
    max_no_improvement : int or None
        Stop after this many batches in which the smoothed error has not fallen.
    init_size : int or None
        The rows in the start's sample. By default, three for each centre or three batches, whichever is more.
    reassignment_ratio : float
        A centre with less than this share of the largest one's rows, or with one row, moves to split another cluster.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, device_
        As for `KMeans`. After `partial_fit`, `labels_` and `inertia_` are those of its rows.
    counts_ : float64 array of shape (n_clusters,)
        The weight of the rows that each centre is the mean of.
    n_steps_ : int

    Examples
    --------
    >>> from gpuclust import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, init=[[0], [9]]).partial_fit([[1], [8]]).partial_fit([[3], [10], [12]])
    >>> model.cluster_centers_.tolist(), model.counts_.tolist()
    ([[2.0], [10.0]], [2.0, 3.0])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 100,
        batch_size: int = 1024,
        compute_labels: bool = True,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.compute_labels = compute_labels
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.random_state = random_state
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, from a fresh start."""
        self._check_parameters()
        random = as_random_state(self.random_state)
        with self._fitting(X, sample_weight) as fit:
            rows, size = fit.rows, min(int(self.batch_size), fit.rows.n)
            centres, counts = self._first_centres(fit, X, random), np.zeros(fit.k)
            search, counted = Search(rows, np.abs(centres).max()), np.flatnonzero(fit.weights)
            tolerance = self.tol * mean_variance(rows.subset(sample_of(counted))) if self.tol else -1.0
            smoothed, lowest, stalled, rate = 0.0, np.inf, 0, min(max(2 * size / rows.n, _LEAST_SMOOTHING), 1)
            fit.progress.stage("mini-batch k-means", "batches")
            for step in range(1, self.max_iter * rows.n // size + 1):
                batch = counted if size >= len(counted) else counted[random.randint(len(counted), size=size)]
                values, weights = rows.take(batch), fit.weights[batch]
                labels = search.nearest_from(values, centres)
                errors, shift = _learn(values, labels, weights, centres, counts, rows.unit)
                if step * size // (_STARVED_AFTER * fit.k) > (step - 1) * size // (_STARVED_AFTER * fit.k):
                    self._reassign(values, labels, errors, centres, counts, weights.mean(), random)
                    centres = _directions(centres) if rows.unit else centres
                fit.progress.advance()
                # The first batch meets centres that are still rows. Its error would hold the average up for long.
                smoothed += max(1 / max(step - 1, 1), rate) * (errors.sum() / weights.sum() - smoothed)
                lowest, stalled = (smoothed, 0) if smoothed < lowest or step <= 1 + 1 / rate else (lowest, stalled + 1)
                if stalled == self.max_no_improvement or (step > 1 and shift <= tolerance):
                    break
            self._finish(fit, search, centres, counts, self.compute_labels)
        self.n_steps_, self.n_iter_ = step, -(-step * size // rows.n)
        if self.compute_labels:
            warn_if_unbalanced(np.bincount(self.labels_, fit.weights, fit.k))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Give each row of X to its nearest centre, and move the centres. The first call needs n_clusters rows."""
        self._check_parameters()
        going_on, random = hasattr(self, "counts_"), as_random_state(self.random_state)
        if going_on and self.n_clusters != len(self.counts_):
            raise ValueError(f"n_clusters={self.n_clusters}, but the model has {len(self.counts_)} centres: call fit")
        with self._fitting(X, sample_weight, going_on) as fit:
            centres = usable_centres(self).copy() if going_on else self._first_centres(fit, X, random)
            counts = self.counts_ / fit.weight_unit if going_on else np.zeros(fit.k)
            search, step = Search(fit.rows, np.abs(centres).max()), max(2**20 // fit.rows.d, 1)
            labels = search.nearest(centres)
            for some in np.split(np.arange(fit.rows.n), range(step, fit.rows.n, step)):
                _learn(fit.rows.take(some), labels[some], fit.weights[some], centres, counts, unit=False)
            self._finish(fit, search, _directions(centres) if fit.rows.unit else centres, counts, self.compute_labels)
        self.n_steps_ = getattr(self, "n_steps_", 0) + 1
        return self

    def _check_parameters(self) -> None:
        self._check_lloyd_parameters()
        require_count("batch_size", self.batch_size)
        require_flag("compute_labels", self.compute_labels)
        require_number("reassignment_ratio", self.reassignment_ratio, zero=True)
        for name in ("max_no_improvement", "init_size"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))

    def _first_centres(self, fit: Fit, X: Any, random: np.random.RandomState) -> np.ndarray:
        if not isinstance(self.init, str):
            return np.array(self._start(fit, X, random))
        wanted = max(self.init_size or _START_ROWS_A_CENTRE * max(fit.k, self.batch_size), fit.k)
        counted = np.flatnonzero(fit.weights) if np.count_nonzero(fit.weights) >= fit.k else np.arange(fit.rows.n)
        sample = np.sort(
            np.random.default_rng(random.randint(2**31)).choice(counted, min(wanted, len(counted)), replace=False)
        )
        runs, tries = (
            Runs(fit.rows.subset(sample), fit.k, fit.weights[sample], tol=1e-4),
            1 if self.n_init == "auto" else self.n_init,
        )
        solutions = (runs.run(self.init, _START_ITERATIONS, random, Progress(False)) for _ in range(int(tries)))
        return min(solutions, key=lambda solution: solution.error).centres.copy()

    def _reassign(
        self,
        values: np.ndarray,
        labels: np.ndarray,
        errors: np.ndarray,
        centres: np.ndarray,
        counts: np.ndarray,
        weight: float,
        random: np.random.RandomState,
    ) -> None:
        """Starved centres go to split the clusters with most error. `weight` is that of a typical row.

        They land beside a centre, and not on a row: in high dimension rows are nearer to means than to each other.
        """
        starved = np.flatnonzero((counts < self.reassignment_ratio * counts.max()) | (counts <= weight))
        if self.reassignment_ratio and len(starved) and errors.any():
            drawn = np.unique(draw(errors, min(len(starved), -(-len(values) // 2)), random))
            homes, moved = centres[labels[drawn]], starved[: len(drawn)]
            centres[moved], counts[moved] = homes + _NUDGE * (values[drawn] - homes), _FRESH_ROWS * weight

    def _finish(self, fit: Fit, search: Search, centres: np.ndarray, counts: np.ndarray, label_all: bool) -> None:
        for name in ("labels_", "inertia_"):
            self.__dict__.pop(name, None)
        if label_all:
            self.labels_ = labels = search.nearest(centres)
            error = float((fit.rows.distances_to(centres, labels) * fit.weights).sum())
            self.inertia_, self._usual = self._objective(error) * fit.weight_unit, fit.usual_distance(centres, labels)
        else:
            some = fit.rows.subset(sample_of(np.arange(fit.rows.n)))
            self._usual = usual_from_centres(some, centres, Search(some, np.abs(centres).max()).nearest(centres))
        self.cluster_centers_, self.counts_, self._n_features_out = centres, counts * fit.weight_unit, fit.k


def _directions(centres: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.square(centres).sum(axis=1, keepdims=True))
    return np.divide(centres, lengths, out=centres, where=lengths > 0)


def _learn(
    values: np.ndarray, labels: np.ndarray, weights: np.ndarray, centres: np.ndarray, counts: np.ndarray, unit: bool
) -> tuple[np.ndarray, float]:
    """Updates the centres and their counts. Returns each row's weighted error before that, and the squared shift."""
    before, errors = centres.copy(), np.empty(len(values))
    shift = _update(values, labels, weights, before, centres, counts, errors)
    if unit:
        _directions(centres)
    return errors, shift


@kernel
def _update(
    values: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    before: np.ndarray,
    centres: np.ndarray,
    counts: np.ndarray,
    errors: np.ndarray,
) -> float:
    for i in range(len(values)):
        row, centre = values[i], centres[labels[i]]
        errors[i] = weights[i] * exact_distance(row, before[labels[i]])
        counts[labels[i]] += weights[i]
        rate = weights[i] / counts[labels[i]] if weights[i] else 0.0
        for j in range(len(row)):
            centre[j] = row[j] if rate == 1 else centre[j] + rate * (row[j] - centre[j])
    shift = 0.0
    for c in range(len(centres)):
        shift += exact_distance(centres[c], before[c])
    return shift
