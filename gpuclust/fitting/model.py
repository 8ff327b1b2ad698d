"""What every fitted estimator offers: `assign` and `save`."""

import os
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust.data.rows import Rows
from gpuclust.fitting.archive import write_archive
from gpuclust.scans.metric import Metric

USUAL_SHARE = 0.99
USUAL_SAMPLE = 2048


class Assignment(NamedTuple):
    labels: np.ndarray
    distances: np.ndarray
    novel: np.ndarray


class Model(ClusterMixin, BaseEstimator):
    """Every attribute is saved under its own name, so renaming one changes the file format."""

    _usual: Any  # the distance that 99% of rows like the training rows are within

    def assign(self, X: Any) -> Assignment:
        """Each row's cluster, as `predict` gives it; its distance; and whether that is beyond the usual one.

        The distance is to the cluster's centre or medoid, or for a model with none, to the nearest row that it kept.
        About 1% of new rows that are like the training rows come out as novel.
        """
        check_is_fitted(self)
        labels, distances = self._assigned(X)
        return Assignment(labels, distances, distances > self._usual_distance())

    def save(self, path: str | os.PathLike) -> None:
        """Write the model to a .npz file that `gpuclust.load` opens on any machine. It holds no code."""
        check_is_fitted(self)
        parameters = self.get_params(deep=False)
        state = {name: value for name, value in vars(self).items() if name not in parameters}
        parameters.pop("checkpoint", None)  # a path on this machine
        for name in ("_sklearn_output_config", "_metadata_request"):  # scikit-learn's own, about its surroundings
            state.pop(name, None)
        name = next(kind.__name__ for kind in type(self).__mro__ if kind.__module__.startswith("gpuclust."))
        write_archive(path, {"estimator": name, "parameters": parameters, "state": self._plain(state)})

    def _plain(self, state: dict[str, Any]) -> dict[str, Any]:
        """The state with our own classes taken apart."""
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def _assigned(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _usual_distance(self) -> float:
        return self._usual


def sample_of(rows: np.ndarray, size: int = USUAL_SAMPLE) -> np.ndarray:
    """The same ascending sample on every call."""
    return rows if len(rows) <= size else np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def usual_among(distances: np.ndarray) -> float:
    """Zeros, which come from copies, and infinities, which are missing edges, say nothing of the scale."""
    real = np.sort(distances[(distances > 0) & (distances < np.inf)])
    return float(real[int(USUAL_SHARE * len(real))]) if len(real) else 0.0


def _metric_of(rows: Rows) -> Metric:
    return Metric("cosine" if rows.unit else "euclidean")


def centre_distances(rows: Rows, centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return _metric_of(rows).distances(rows.distances_to(centres, labels))


def usual_from_centres(
    rows: Rows, centres: np.ndarray, labels: np.ndarray, counted: np.ndarray | None = None, metric: Metric | None = None
) -> float:
    """A row pulled its own centre toward it, as a new row will not have. So its distance is taken without it."""
    members = np.flatnonzero(labels >= 0 if counted is None else counted)
    sample = sample_of(members, min(USUAL_SAMPLE, 2**21 // rows.d + 256))
    if not len(sample):
        return 0.0
    sizes, some = np.bincount(labels[members])[labels[sample]], rows.subset(sample, claim=False)
    stretch = sizes / np.maximum(sizes - 1, 1) * (sizes > 1)
    return usual_among((metric or _metric_of(rows)).distances(some.distances_to(centres, labels[sample]) * stretch**2))
