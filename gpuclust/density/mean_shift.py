"""Mean shift (Comaniciu and Meer, 2002), with all the seeds moved together."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust.backends.protocol import Weighting
from gpuclust.data.inputs import as_host_floats, as_matrix
from gpuclust.data.rows import Rows, Workspace, workspace
from gpuclust.fitting.labels import warn_if_degenerate
from gpuclust.fitting.model import usual_from_centres
from gpuclust.fitting.neighbour_estimator import NeighbourEstimator
from gpuclust.fitting.parameters import (
    check_features,
    require_choice,
    require_count,
    require_flag,
    require_number,
    usable_centres,
)
from gpuclust.fitting.scales import cluster_radius
from gpuclust.progress import Progress
from gpuclust.scans.cover import greedy_cover
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import Neighbours, neighbours_of
from gpuclust.scans.search import Search
from gpuclust.scans.weighted import weighted_sums

TOLERANCE = 1e-3  # of the bandwidth: a seed that moves less has arrived
GAUSSIAN_REACH = 3  # bandwidths, beyond which a row is an orphan
_ROUNDING = 2.0**-44  # of a coordinate
_BATCH_FLOATS = 1 << 23


def climb(
    rows: Rows, points: np.ndarray, weighting: Weighting, limit: float, max_iter: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray, int]:
    """The distinct modes that the points reach, the weight of the rows around each, and the iterations taken."""
    count, points = len(points), points[_distinct(points)]
    progress.advance(count - len(points))
    modes, weights = [], []
    for iteration in range(max_iter + 1):
        sums, totals = weighted_sums(rows, points, weighting, limit)
        lengths = np.linalg.norm(sums, axis=1) if rows.unit else totals
        alive = lengths > 1e-250  # otherwise no row is in reach
        means = np.divide(sums, lengths[:, None], out=points.copy(), where=alive[:, None])
        steps = np.square(means - points).sum(axis=1)
        # Under a tiny bandwidth, a step that is only rounding could take a seed out of reach of its own copies.
        idle = steps > limit / 4
        idle[idle] = (np.abs(means[idle] - points[idle]) <= _ROUNDING * np.abs(points[idle])).all(axis=1)
        means[idle] = points[idle]
        arrived = ((steps <= TOLERANCE**2 * limit) | idle | (iteration == max_iter))[alive]
        means, totals = means[alive], totals[alive]
        distinct = _distinct(means[arrived])
        modes.append(means[arrived][distinct])
        weights.append(totals[arrived][distinct])
        moving = means[~arrived]
        moving = moving[_distinct(moving)]  # seeds that meet go on as one
        progress.advance(len(points) - len(moving))
        if not len(points := moving):
            break
    return np.concatenate(modes), np.concatenate(weights), iteration


def _distinct(points: np.ndarray) -> np.ndarray:
    return np.unique(points.view(f"V{points.shape[1] * 8}"), return_index=True)[1]


def strongest_modes(rows: Rows, modes: np.ndarray, weights: np.ndarray, limit: float) -> np.ndarray:
    """The modes with no stronger one kept within a bandwidth, strongest first."""
    order = np.lexsort((*-modes.T[7::-1], -weights))  # ties go by the coordinates, as in scikit-learn
    loaded = Workspace(rows.backend, rows.budget.scratch()).load_points(modes, "the modes")
    with neighbours_of(loaded, None, Metric("sqeuclidean"), Progress(False)) as search:
        return modes[order[greedy_cover(search, limit, order)[order] == order]]


class MeanShift(NeighbourEstimator):
    """Mean shift with a flat or a Gaussian kernel.

    Parameters
    ----------
    bandwidth : float, optional
        The flat kernel's radius, or the Gaussian's standard deviation. By default it comes from the data.
    seeds : array of shape (m, d), optional
        Where the climbs start. By default every row is a seed.
    bin_seeding : bool
        Start from fewer rows, such that every row is near one. Unlike a grid, this works in any dimension.
    min_bin_freq : int
        With `bin_seeding`, the fewest rows that a seed must stand for.
    cluster_all : bool
        If False, a row farther than a bandwidth from every centre (three for "gaussian") gets -1.
    max_iter : int
    kernel : "flat" or "gaussian"
    metric : "euclidean" or "cosine"
        Under "cosine" the bandwidth is a cosine distance, and the centres have length one.
    device, max_memory, verbose
        As for `KMeans`.
    n_jobs
        scikit-learn's, with no effect.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (clusters, d)
        The densest first.
    labels_ : int32 array of shape (n,)
    bandwidth_ : float
    n_iter_ : int
    device_ : str

    Examples
    --------
    >>> from gpuclust import MeanShift
    >>> model = MeanShift(bandwidth=3).fit([[0], [1], [2], [10], [12]])
    >>> model.labels_.tolist(), model.cluster_centers_.tolist()
    ([0, 0, 0, 1, 1], [[1.0], [11.0]])
    """

    def __init__(
        self,
        bandwidth: float | str | None = None,
        *,
        seeds: Any = None,
        bin_seeding: bool = False,
        min_bin_freq: int = 1,
        cluster_all: bool = True,
        max_iter: int = 300,
        kernel: str = "flat",
        metric: str = "euclidean",
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.seeds = seeds
        self.bin_seeding = bin_seeding
        self.min_bin_freq = min_bin_freq
        self.cluster_all = cluster_all
        self.max_iter = max_iter
        self.kernel = kernel
        self.metric = metric
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X."""
        bandwidth, metric, gaussian = self._check_parameters(), Metric(self.metric), self.kernel == "gaussian"
        with self._fitting(X, metric, keep_rows=False) as (search, _):
            rows = search.rows
            assert rows is not None
            if bandwidth is None:  # a Gaussian of half the radius has the spread of a disc
                bandwidth = float(metric.distances(metric.limit(cluster_radius(search)) / (4 if gaussian else 1)))
            limit = min(max(metric.limit(bandwidth), 1e-300), 1e300)
            modes, weights, iterations = self._modes(search, rows, limit)
            if not len(modes):
                raise ValueError(f"no row is within reach of any seed: raise bandwidth from {bandwidth:.4g}")
            centres = strongest_modes(rows, modes, weights, limit)
            reach = math.inf if self.cluster_all else limit * (GAUSSIAN_REACH**2 if gaussian else 1)
            self.labels_ = _assign(rows, centres, reach)
            self._usual = usual_from_centres(rows, centres, self.labels_)
        self.cluster_centers_, self.bandwidth_, self.n_iter_, self._reach = centres, bandwidth, iterations, reach
        warn_if_degenerate(
            self.labels_,
            f"Raise bandwidth from {bandwidth:.4g}",
            f"Lower bandwidth from {bandwidth:.4g}. If no value helps, the rows have one mode: try KMeans",
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest centre, or -1 as `cluster_all` has it."""
        return self._assigned(X)[0]

    def _assigned(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        matrix = as_matrix(X)
        check_features(self, X, matrix.values, reset=False)
        with workspace(self.device, self.max_memory, matrix, streams=True) as space:
            rows = space.load(matrix, unit=self._fitted_metric.name == "cosine")
            labels = _assign(rows, centres := usable_centres(self), math.inf)
            keys = rows.distances_to(centres, labels)
        return np.where(keys <= self._reach, labels, np.int32(-1)), self._fitted_metric.distances(keys)

    def _check_parameters(self) -> float | None:
        """Returns the bandwidth, if one is given."""
        require_choice("kernel", self.kernel, "flat", "gaussian")
        require_choice("metric", self.metric, "euclidean", "cosine")
        require_flag("bin_seeding", self.bin_seeding)
        require_flag("cluster_all", self.cluster_all)
        require_count("min_bin_freq", self.min_bin_freq)
        require_count("max_iter", self.max_iter, least=0)
        automatic = isinstance(self.bandwidth, str | None) and self.bandwidth in (None, "auto")
        return None if automatic else require_number("bandwidth", self.bandwidth, other="None")

    def _modes(self, search: Neighbours, rows: Rows, limit: float) -> tuple[np.ndarray, np.ndarray, int]:
        source, seeds = self._seeds(search, rows, limit)
        weighting, step = Weighting[self.kernel.upper()], max(_BATCH_FLOATS // rows.d, 1)
        search.progress.stage("mean shift", "seeds", len(seeds))
        climbs = [
            climb(rows, source.take(seeds[at : at + step]), weighting, limit, int(self.max_iter), search.progress)
            for at in range(0, len(seeds), step)
        ]
        modes, weights, iterations = zip(*climbs, strict=True)
        return np.concatenate(modes), np.concatenate(weights), max(iterations)

    def _seeds(self, search: Neighbours, rows: Rows, limit: float) -> tuple[Rows, np.ndarray]:
        """Some rows, and which of them are seeds."""
        if self.seeds is not None:
            given = as_host_floats(self.seeds, "seeds")
            if given.ndim != 2 or given.shape[1] != rows.d or not len(given):
                raise ValueError(f"seeds has shape {given.shape}, but X calls for (seeds, {rows.d})")
            return Workspace(rows.backend, rows.budget).load_points(given, "seeds", rows.unit), np.arange(len(given))
        if not self.bin_seeding:
            return rows, np.arange(rows.n)
        # As far as the corner of a grid's bin is from its middle, but never beyond the kernel's reach.
        counts = np.bincount(greedy_cover(search, limit * min(rows.d / 4, 1), np.arange(rows.n)))
        if counts.max() < self.min_bin_freq:
            raise ValueError(f"no seed stands for min_bin_freq={self.min_bin_freq} rows: lower it, or raise bandwidth")
        return rows, np.flatnonzero(counts >= self.min_bin_freq)


def _assign(rows: Rows, centres: np.ndarray, reach: float) -> np.ndarray:
    labels = Search(replace(rows, budget=rows.budget.scratch()), np.abs(centres).max()).nearest(centres)
    if reach < math.inf:
        labels[rows.distances_to(centres, labels) > reach] = -1
    return labels
