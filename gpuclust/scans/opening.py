"""From a user's input and metric to the scans on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from scipy import sparse

from gpuclust.backends.queries import NOBODY
from gpuclust.data.inputs import Matrix, as_matrix
from gpuclust.data.precomputed import CondensedDistances, DenseDistances, as_graph, is_flat
from gpuclust.data.rows import workspace
from gpuclust.progress import Progress
from gpuclust.scans.distances import device_for_function, rows_for_metric
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import Neighbours, neighbours_of, precomputed_neighbours

Source: TypeAlias = Matrix | CondensedDistances | sparse.sparray


def as_source(X: Any, metric: Metric, graphs: bool = False) -> Source:
    """Rows, or precomputed distances: square, condensed, or with `graphs`, sparse."""
    if metric.name == "precomputed" and sparse.issparse(X):
        if not graphs:
            raise TypeError("the precomputed X is sparse, but this method needs the distance between every two rows")
        source = X
    else:
        source = CondensedDistances(X) if metric.name == "precomputed" and is_flat(X) else as_matrix(X)
    if (n := values_of(source).shape[0]) >= NOBODY:
        raise ValueError(f"X has {n:,} rows, but row numbers must fit 31 bits")
    return source


def values_of(source: Source) -> Any:
    """Something with the source's shape."""
    return source.values if isinstance(source, Matrix) else source


@contextmanager
def open_scans(
    source: Source,
    metric: Metric,
    device: str,
    max_memory: float | str | None,
    verbose: bool | int = False,
    other: Matrix | None = None,
    within: bool = True,
    streams: bool = False,
) -> Iterator[Neighbours]:
    """Scans within the source, or from it to `other`. Precomputed distances need not be `within` one set."""
    device = device if metric.function is None else device_for_function(device)
    inputs = [matrix for matrix in (source, other) if isinstance(matrix, Matrix)]
    with (
        workspace(device, max_memory, *inputs, streams=streams and metric.name != "precomputed") as space,
        Progress(bool(verbose)) as progress,
    ):
        if metric.name == "precomputed":
            distances: Any = source
            if not isinstance(source, CondensedDistances):
                distances = DenseDistances(source, within) if isinstance(source, Matrix) else as_graph(source, within)
            scans = precomputed_neighbours(distances, within, space.budget, progress)
        else:
            x, *y = (rows_for_metric(space, matrix, metric.name) for matrix in inputs)
            scans = neighbours_of(x, y[0] if y else None, metric, progress)
        with scans as search:
            yield search
