"""The frame of an estimator that is built on neighbourhood scans: loading rows for `fit` and `predict`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust.data.inputs import Matrix
from gpuclust.data.precomputed import as_graph, fingerprint, with_zero_diagonal
from gpuclust.fitting.kept_rows import KeptRows, check_room
from gpuclust.fitting.model import Model, sample_of, usual_among
from gpuclust.fitting.parameters import check_features
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import Neighbours
from gpuclust.scans.opening import as_source, open_scans, values_of
from gpuclust.sharding.shards import is_mapped


class Fit(NamedTuple):
    search: Neighbours
    matrix: Matrix | None  # None if the distances were precomputed


class NeighbourEstimator(Model):
    metric: Any
    device: str
    max_memory: float | str | None
    verbose: bool | int
    _fitted_metric: Metric
    _fitted_graph: tuple[int, ...] | None
    _kept: KeptRows
    _takes_graphs = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.pairwise = inputs.positive_only = self.metric == "precomputed"
        inputs.sparse = inputs.pairwise and self._takes_graphs
        return tags

    @contextmanager
    def _fitting(self, X: Any, metric: Metric, keep_rows: bool, streams: bool = False) -> Iterator[Fit]:
        """Scans within X. The model is left as it was if the block raises before it sets anything."""
        source = as_source(X, metric, self._takes_graphs)
        check_features(None, X, None)
        with open_scans(source, metric, self.device, self.max_memory, self.verbose, streams=streams) as search:
            matrix = source if isinstance(source, Matrix) and search.rows else None
            if keep_rows and matrix is not None and matrix.gpu is None and not is_mapped(matrix.values):
                check_room(matrix, search.n)
            yield Fit(search, matrix)
            if keep_rows:
                self._kept = KeptRows(search, matrix, np.arange(search.n))
                self._usual = _usual_gap(search) if matrix is None else None  # kept rows can wait until it is needed
        check_features(self, X, values_of(source))
        self._fitted_metric, self._fitted_graph = metric, fingerprint(source)
        self.device_ = "cpu" if search.rows is None else search.rows.backend.name

    @contextmanager
    def _predicting(self, X: Any) -> Iterator[tuple[Neighbours, np.ndarray]]:
        """Scans from X to the kept rows, and the kept rows' numbers in those scans."""
        check_is_fitted(self)
        source, kept = as_source(X, self._fitted_metric, self._takes_graphs), self._kept
        check_features(self, X, values_of(source), reset=False)
        if self._fitted_graph and fingerprint(source) == self._fitted_graph:  # read it as the fit did
            source = with_zero_diagonal(as_graph(source, square=True))
        metric = self._fitted_metric
        other = kept.beside(getattr(source, "gpu", None), self.device if metric.function is None else "cpu")
        with open_scans(
            source, metric, self.device, self.max_memory, other=other, within=False, streams=True
        ) as search:
            yield search, np.array(kept.indices) if kept.matrix is None else np.arange(len(kept.indices))

    def _nearest_kept(self, search: Neighbours, columns: np.ndarray, limit: float = np.inf) -> tuple[np.ndarray, ...]:
        """Each row's nearest within `limit`, as a position among the kept rows or -1, and its key."""
        found, keys = (part[:, 0] for part in search.nearest(1, columns=columns, limits=limit))
        return np.where(found < 0, -1, np.searchsorted(columns, found)), keys

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of each row's nearest kept row, if the method admits it there; or else -1."""
        return self._assigned(X)[0]

    def _assigned(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        with self._predicting(X) as (search, columns):
            nearest, keys = self._nearest_kept(search, columns)
            return self._admitted(search, columns, nearest, keys), search.metric.distances(keys)

    def _admitted(self, search: Neighbours, columns: np.ndarray, nearest: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The labels, from what `_nearest_kept` gives."""
        return np.append(self.labels_[self._kept.indices], np.int32(-1))[nearest]

    def _usual_distance(self) -> float:
        if self._usual is None:
            metric = self._fitted_metric
            device = self.device if metric.function is None else "cpu"
            with open_scans(self._kept.beside(None, device), metric, device, self.max_memory, streams=True) as search:
                self._usual = _usual_gap(search)
        return self._usual

    def _plain(self, state: dict[str, Any]) -> dict[str, Any]:
        kept = {"_kept": self._kept.plain()} if "_kept" in state else {}
        return state | {"_fitted_metric": self._fitted_metric._asdict()} | kept

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._fitted_metric = Metric(**state["_fitted_metric"])
        if "_kept" in state:
            self._kept = KeptRows.restored(**state["_kept"])


def _usual_gap(search: Neighbours) -> float:
    """From a training row to the nearest other."""
    keys = search.quietly().nearest(1, sample_of(np.arange(search.n), 1000))[1]
    return usual_among(search.metric.distances(keys))
