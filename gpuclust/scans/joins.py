"""Chooses the join that answers neighbourhood queries for some rows and a metric."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gpuclust.backends.cpu import tree_join
from gpuclust.backends.cpu.listed_joins import DenseJoin, DistanceTile
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.protocol import SHORT_ROW, Block, Formula, Kind
from gpuclust.backends.queries import Join
from gpuclust.data.rows import Rows
from gpuclust.scans.distances import FORMULAS
from gpuclust.scans.metric import Metric
from gpuclust.scans.search import frame_for

# Rows this short go to the host's k-d tree on any device, as int8 resolves too little in so few columns.
_FEW_COLUMNS = 8
_MOST_SEARCHED = 0.05  # on the CPU, somewhat longer ones do too, unless the tree prunes so little that a screen wins


def join_rows(x: Rows, y: Rows, metric: Metric, workers: Workers) -> Join:
    """`x` and `y` come from `rows_for_metric`, and may be one."""
    backend, remedy = x.backend, "use fewer rows at a time"
    formula = Formula.SQEUCLIDEAN if metric.squared else FORMULAS.get(metric.name)
    if formula in tree_join.FORMULAS and x.d <= (SHORT_ROW if backend.name == "cpu" else _FEW_COLUMNS):
        if backend.name == "cpu":
            x.budget.claim((x.n + y.n) * (12 * x.d + 16), "the search tree", remedy)
        values = x.take(np.arange(x.n))
        tree = tree_join.TreeJoin(values, values if y is x else y.take(np.arange(y.n)), formula, metric.p, workers)
        if not metric.squared or x.d <= _FEW_COLUMNS or tree.searched_share() <= _MOST_SEARCHED:
            return tree
    if not metric.squared:
        return DenseJoin(tile_measure(x, y, metric))
    x.budget.claim(backend.join_bytes(x.block, y.block), "the search index", remedy)
    return backend.join(x.block, y.block, frame_for(y, x.extent.columns.max()), x.budget.spare)


def tile_measure(x: Rows, y: Rows, metric: Metric) -> Callable[[np.ndarray, np.ndarray], DistanceTile]:
    """A function from row numbers of x and of y to their distances."""
    return partial(_measure if metric.function is None else _call, x, y, metric)


def _measure(x: Rows, y: Rows, metric: Metric, rows: np.ndarray, columns: np.ndarray) -> DistanceTile:
    backend, formula = x.backend, FORMULAS[metric.name]

    def gather(side: Rows, members: np.ndarray) -> Block:
        values = backend.take(side.block, backend.to_device(members))
        return Block(values, Kind.FLOAT64, backend.full(len(members), 1.0, np.float64))

    left = gather(x, rows)
    right = left if columns is rows else gather(y, columns)
    distances = np.empty((len(rows), len(columns)))
    backend.distances(left, right, formula, metric.p, distances)
    if backend.name == "cpu" or formula not in (Formula.MANHATTAN, Formula.MINKOWSKI):
        return DistanceTile(distances)
    return DistanceTile(distances, backend.to_host(left.values), backend.to_host(right.values), int(formula), metric.p)


def _call(x: Rows, y: Rows, metric: Metric, rows: np.ndarray, columns: np.ndarray) -> DistanceTile:
    assert metric.function is not None
    distances, others, symmetric = np.zeros((len(rows), len(columns))), y.take(columns), columns is rows
    for t, row in enumerate(x.take(rows)):
        wanted = others[:t] if symmetric else others
        distances[t, : len(wanted)] = [metric.function(row, other) for other in wanted]
    if x is y:  # a function may round a row's distance from itself to either side of zero
        distances[rows[:, None] == columns] = 0
    if (bad := ~(distances >= 0)).any():
        t, c = np.argwhere(bad)[0]
        raise ValueError(
            f"the metric gives {distances[t, c]} for rows {rows[t]} and {columns[c]}, which is no distance"
        )
    return DistanceTile(distances + distances.T if symmetric else distances)
