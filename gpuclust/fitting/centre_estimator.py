"""The frame of an estimator whose clusters are means: loading rows, weights and starts for `fit` and `predict`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust.data.inputs import Matrix, as_host_floats, as_matrix, as_weights
from gpuclust.data.rows import Rows, Workspace, workspace
from gpuclust.fitting.model import Model, centre_distances, usual_from_centres
from gpuclust.fitting.parameters import (
    check_features,
    require_choice,
    require_count,
    require_enough_rows,
    usable_centres,
)
from gpuclust.progress import Progress
from gpuclust.scans.search import Search
from gpuclust.scans.sums import summable_weights


class Fit(NamedTuple):
    space: Workspace
    rows: Rows
    k: int
    weights: np.ndarray  # summable
    weight_unit: float
    progress: Progress

    def usual_distance(self, centres: np.ndarray, labels: np.ndarray) -> float:
        return usual_from_centres(self.rows, centres, labels, self.weights > 0)

    def given_centres(self, init: Any) -> np.ndarray:
        start, shape = as_host_floats(init, "init"), (self.k, self.rows.d)
        if start.shape != shape:
            raise ValueError(f"init has shape {start.shape}, but n_clusters and X call for {shape}")
        return self.space.load_points(start, "init", unit=self.rows.unit).take(np.arange(self.k))


class CentreEstimator(Model):
    n_clusters: int
    metric: str
    device: str
    max_memory: float | str | None
    verbose: bool | int

    @contextmanager
    def _fitting(self, X: Any, sample_weight: Any, going_on: bool = False) -> Iterator[Fit]:
        """The model is left as it was if the block raises before it sets anything."""
        k = require_count("n_clusters", self.n_clusters)
        require_choice("metric", self.metric, "euclidean", "cosine")
        matrix = as_matrix(X)
        given = as_weights(sample_weight, n := len(matrix.values))
        require_enough_rows(None if going_on else k, n)
        weights, unit = (np.ones(n), 1.0) if given is None else summable_weights(given)
        check_features(self if going_on else None, X, matrix.values, reset=not going_on)
        with (
            workspace(self.device, self.max_memory, matrix, streams=True) as space,
            Progress(bool(self.verbose)) as progress,
        ):
            yield Fit(space, space.load(matrix, unit=self.metric == "cosine"), k, weights, unit, progress)
        check_features(self, X, matrix.values, reset=not going_on)
        self.device_ = space.backend.name

    @contextmanager
    def _fitted_rows(self, X: Any) -> Iterator[tuple[Workspace, Matrix, Rows]]:
        check_is_fitted(self)
        matrix = as_matrix(X)
        check_features(self, X, matrix.values, reset=False)
        with workspace(self.device, self.max_memory, matrix, streams=True) as space:
            yield space, matrix, space.load(matrix, unit=self.metric == "cosine")

    def predict(self, X: Any) -> np.ndarray:
        """Each row's cluster: its nearest centre, with ties to the lowest, or for `ECFMeans` that of most runs."""
        with self._fitted_rows(X) as (_, _, rows):
            return self._labels_of(rows)

    def _labels_of(self, rows: Rows) -> np.ndarray:
        centres = usable_centres(self)
        return Search(rows, max(centres.max(), -centres.min())).nearest(centres)

    def _assigned(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        with self._fitted_rows(X) as (_, _, rows):
            labels = self._labels_of(rows)
            return labels, centre_distances(rows, usable_centres(self), labels)

    def _objective(self, squared_error: float) -> float:
        """Between unit vectors, the cosine distance is half the squared distance."""
        return squared_error / 2 if self.metric == "cosine" else squared_error
