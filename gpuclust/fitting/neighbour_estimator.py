"""The frame of an estimator that is built on neighbourhood scans: loading rows for `fit` and `predict`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust.backends.queries import NOBODY
from gpuclust.data.inputs import Matrix, as_matrix
from gpuclust.data.precomputed import DenseDistances, as_graph, fingerprint, with_zero_diagonal
from gpuclust.data.rows import workspace
from gpuclust.fitting.kept_rows import KeptRows, check_room
from gpuclust.fitting.parameters import check_features
from gpuclust.progress import Progress
from gpuclust.scans.distances import device_for_function, rows_for_metric
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import Neighbours, neighbours_of, precomputed_neighbours


class Fit(NamedTuple):
    search: Neighbours
    matrix: Matrix | None  # None if the distances were precomputed


class NeighbourEstimator(ClusterMixin, BaseEstimator):
    metric: Any
    device: str
    max_memory: float | str | None
    verbose: bool | int
    _fitted_metric: Metric
    _fitted_graph: tuple[int, ...] | None
    _kept: KeptRows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.pairwise = inputs.sparse = inputs.positive_only = self.metric == "precomputed"
        return tags

    def _source(self, X: Any, metric: Metric) -> Matrix | sparse.sparray:
        source = X if metric.name == "precomputed" and sparse.issparse(X) else as_matrix(X)
        if _values(source).shape[0] >= NOBODY:
            raise ValueError(f"X has {_values(source).shape[0]:,} rows, but row numbers must fit 31 bits")
        return source

    @contextmanager
    def _fitting(self, X: Any, metric: Metric, keep_rows: bool) -> Iterator[Fit]:
        """Scans within X. The model is left as it was if the block raises before it sets anything."""
        source = self._source(X, metric)
        check_features(None, X, None)
        with self._scans(source, None, metric, bool(self.verbose)) as search:
            matrix = None if search.rows is None else source
            if keep_rows and matrix is not None and matrix.gpu is None:
                check_room(matrix, search.n)
            yield Fit(search, matrix)
            if keep_rows:
                self._kept = KeptRows(search, matrix, np.arange(search.n))
        check_features(self, X, _values(source))
        self._fitted_metric, self._fitted_graph = metric, fingerprint(source)
        self.device_ = "cpu" if search.rows is None else search.rows.backend.name

    @contextmanager
    def _predicting(self, X: Any) -> Iterator[tuple[Neighbours, np.ndarray]]:
        """Scans from X to the kept rows, and the kept rows' numbers in those scans."""
        check_is_fitted(self)
        source, kept = self._source(X, self._fitted_metric), self._kept
        check_features(self, X, _values(source), reset=False)
        if self._fitted_graph and fingerprint(source) == self._fitted_graph:  # read it as the fit did
            source = with_zero_diagonal(as_graph(source, square=True))
        with self._scans(source, kept, self._fitted_metric, False) as search:
            yield search, np.array(kept.indices) if kept.matrix is None else np.arange(len(kept.indices))

    def _nearest_kept(self, search: Neighbours, columns: np.ndarray, limit: float = np.inf) -> tuple[np.ndarray, ...]:
        """Each row's nearest within `limit`, as a position among the kept rows or -1, and its key."""
        found, keys = (part[:, 0] for part in search.nearest(1, columns=columns, limits=limit))
        return np.where(found < 0, -1, np.searchsorted(columns, found)), keys

    @contextmanager
    def _scans(self, source: Any, kept: KeptRows | None, metric: Metric, verbose: bool) -> Iterator[Neighbours]:
        device = self.device if metric.function is None else device_for_function(self.device)
        within, other = kept is None, kept.beside(getattr(source, "gpu", None), device) if kept else None
        inputs = [matrix for matrix in (source, other) if isinstance(matrix, Matrix)]
        with workspace(device, self.max_memory, *inputs) as space, Progress(verbose) as progress:
            if metric.name == "precomputed":
                distances = DenseDistances(source, within) if inputs else as_graph(source, within)
                yield precomputed_neighbours(distances, within, space.budget, progress)
                return
            x = rows_for_metric(space, source, metric.name)
            y = None if other is None else rows_for_metric(space, other, metric.name)
            with neighbours_of(x, y, metric, progress) as search:
                yield search


def _values(source: Matrix | sparse.sparray) -> Any:
    return source.values if isinstance(source, Matrix) else source
