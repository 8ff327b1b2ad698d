"""Fuzzy c-means (Bezdek, 1981): share each row among the centres, move each centre to its weighted mean, and repeat."""

import os
import warnings
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust.exceptions import DegenerateClusteringWarning
from gpuclust.fitting.centre_estimator import CentreEstimator, Fit
from gpuclust.fitting.checkpoint import Checkpoint
from gpuclust.fitting.labels import warn_if_unbalanced
from gpuclust.fitting.parameters import require_count, require_number, usable_centres
from gpuclust.partitional.fuzziness import lowered, merged_centres, suitable_m
from gpuclust.partitional.runs import Runs
from gpuclust.partitional.seeding import random_rows
from gpuclust.progress import Progress
from gpuclust.scans.fuzzy import FuzzySteps, memberships
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import neighbours_of
from gpuclust.scans.search import Search
from gpuclust.scans.sums import rounding_of

CHECK_EVERY = 10  # iterations, between looks for merged centres under m="auto"
LEAST_M = 1.001  # that "auto" goes down to
_ROUGH_TOL = 1e-6  # a rough step's noise could keep the centres from settling to less
_BLOCK_FLOATS = 1 << 22


class State(NamedTuple):
    """All that a fit needs in order to go on."""

    m: float
    centres: np.ndarray
    iterations: int
    settled: bool
    rough: bool


def _step(steps: FuzzySteps, centres: np.ndarray, m: float, tol: float, unit: bool) -> tuple[np.ndarray, bool]:
    """The next centres, and whether they have settled. One that nothing pulls on stays where it is."""
    sums, weights, cost = steps.pull(centres, m)
    means = sums / np.maximum(weights, 1e-280)[:, None]
    lengths = np.linalg.norm(means, axis=1) if unit else np.ones(len(means))
    moves = ((weights > 1e-280) & (lengths > 1e-140))[:, None]
    moved = np.divide(means, lengths[:, None], out=centres.copy(), where=moves)
    allowed = tol**2 * cost / max(weights.sum(), 1e-280) + 64 * rounding_of(moved) * (tol > 0)
    return moved, bool((np.square(moved - centres).sum(axis=1) <= allowed).all())


class FuzzyCMeans(CentreEstimator):
    """Fuzzy c-means, with an exponent that keeps the centres apart in any dimension.

    Parameters
    ----------
    n_clusters : int
    m : float above 1, or "auto"
        The greater, the more evenly a row is shared. "auto" derives it from the data, and lowers it if centres
        merge. That gives 2 for most short rows, and about 1.03 for text embeddings, where 2 merges them all.
    init : "k-means", "random", or array of shape (n_clusters, d)
        "k-means" is a default `KMeans` fit, and "random" takes random rows.
    max_iter : int
    tol : float
        Stop once no centre moves by more than `tol` times the clusters' root-mean-square radius.
    metric : "euclidean" or "cosine"
        Under "cosine" only directions count, and the centres have length one.
    random_state : int, RandomState, Generator or None
    device, max_memory, verbose, checkpoint
        As for `KMeans`.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, d)
    labels_ : int32 array of shape (n,)
        The nearest centre, in which a row has its largest membership.
    m_ : float
    objective_ : float
        The sum over rows and centres of weight * membership^m * squared distance, or cosine distance.
    n_iter_ : int
    device_ : str

    Examples
    --------
    >>> from gpuclust import FuzzyCMeans
    >>> model = FuzzyCMeans(2, init=[[0], [9]]).fit([[0], [1], [9], [10]])
    >>> model.m_, model.predict_proba([[5], [2]]).round(2).tolist()
    (2.0, [[0.5, 0.5], [0.96, 0.04]])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        m: float | str = "auto",
        init: Any = "k-means",
        max_iter: int = 300,
        tol: float = 1e-3,
        metric: str = "euclidean",
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
        checkpoint: str | os.PathLike | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.random_state = random_state
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. A row of weight 2 counts as two rows."""
        automatic = self._check_parameters()
        with self._fitting(X, sample_weight) as fit:
            checkpoint, random = Checkpoint.open(self, fit.rows, fit.weights)
            search, start = self._start(fit, random, checkpoint)
            if saved := checkpoint.get("fuzzy"):
                state = State(**saved)
            else:
                m = suitable_m(fit.rows, fit.weights) if automatic else float(self.m)
                state = State(m, start, 0, False, rough=not 0 < self.tol < _ROUGH_TOL)
            steps = FuzzySteps(fit.rows, fit.k, fit.weights, np.abs(start).max(), precise=not state.rough)
            twins = len(np.unique(start, axis=0)) < fit.k  # no m can part these
            fit.progress.stage("fuzzy c-means", "iterations")
            while True:
                m, centres, count, settled, _ = state
                ended, adjustable = settled or count == self.max_iter, automatic and not twins and m > LEAST_M
                if ended or (adjustable and count and count % CHECK_EVERY == 0):
                    merged = merged_centres(search, centres, labels := search.nearest(centres), fit.weights)
                    if merged and adjustable:
                        m, centres, count = lowered(m), start, 0
                    elif ended:
                        break
                centres, settled = _step(steps, centres, m, self.tol, fit.rows.unit)
                state = State(m, centres, count + 1, settled, steps.rough)
                checkpoint.put("fuzzy", state._asdict, surely=settled or count + 1 == self.max_iter)
                fit.progress.advance()
            cost, self._usual = steps.pull(centres, m).cost, fit.usual_distance(centres, labels)

        self.cluster_centers_, self.labels_, self.n_iter_, self.m_ = centres, labels, count, m
        self.objective_ = self._objective(float(cost)) * fit.weight_unit
        if merged and not twins:
            advice = "Lower n_clusters" if automatic else "Use m='auto', a lower m, or fewer clusters"
            message = f"{merged} of the {fit.k} centres collapsed onto others at m={m:g}, or hold no row. {advice}"
            warnings.warn(message, DegenerateClusteringWarning, stacklevel=2)
        else:
            warn_if_unbalanced(np.bincount(labels, fit.weights, fit.k))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (n, n_clusters) float64 memberships. Each row's add up to one."""
        with self._fitted_rows(X) as (_, _, rows):
            return memberships(rows, usable_centres(self), float(self.m_))

    def top_memberships(self, X: Any, count: int = 3) -> tuple[np.ndarray, np.ndarray]:
        """Each row's `count` nearest clusters, and its memberships in them, with no (n, n_clusters) array."""
        with self._fitted_rows(X) as (space, _, rows):
            centres = usable_centres(self)
            count, step = min(require_count("count", count), len(centres)), max(_BLOCK_FLOATS // len(centres), 1)
            points = space.load_points(centres, "cluster_centers_")
            with neighbours_of(rows, points, Metric("sqeuclidean"), Progress(False)) as search:
                clusters, shares = search.nearest(count)
            for start in range(0, rows.n, step):
                some, block = (
                    slice(start, start + step),
                    memberships(rows, centres, float(self.m_), start, start + step),
                )
                shares[some] = np.take_along_axis(block, clusters[some], axis=1)
            return clusters, shares

    def _check_parameters(self) -> bool:
        """Returns whether m is automatic."""
        require_count("max_iter", self.max_iter)
        require_number("tol", self.tol, zero=True)
        if self.init is None or (isinstance(self.init, str) and self.init not in ("k-means", "k-means++", "random")):
            raise ValueError(f"init must be 'k-means', 'random' or an array, not {self.init!r}")
        automatic = isinstance(self.m, str) and self.m == "auto"
        if not (automatic or (isinstance(self.m, Real) and 1 < float(self.m) < np.inf)):
            raise ValueError(f"m must be 'auto' or a number above 1, not {self.m!r}")
        return automatic

    def _start(self, fit: Fit, random: np.random.RandomState, checkpoint: Checkpoint) -> tuple[Search, np.ndarray]:
        if not isinstance(self.init, str):
            start = fit.given_centres(self.init)
            return Search(fit.rows, np.abs(start).max()), start
        if self.init == "random":
            return (search := Search(fit.rows)), random_rows(search, fit.k, fit.weights, random)
        runs = Runs(fit.rows, fit.k, fit.weights, tol=1e-4)
        return runs.search, runs.run("k-means++", 300, random, fit.progress, checkpoint).centres
