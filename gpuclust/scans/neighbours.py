"""Exact neighbourhood scans between two sets of rows, or within one: nearest, pairs and links.

They take and return keys (see `Metric`), and row numbers of the whole sets.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpuclust.backends.cpu.listed_joins import DenseJoin, DistanceTile, GraphJoin
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.protocol import Kind
from gpuclust.backends.queries import (
    NOBODY,
    Blend,
    Density,
    Goal,
    Join,
    Query,
    Ranking,
    blank_query,
    empty_edges,
    nearest_query,
)
from gpuclust.data.memory import Budget, check_host_memory
from gpuclust.data.precomputed import CondensedDistances, DenseDistances
from gpuclust.data.rows import Rows
from gpuclust.progress import Progress
from gpuclust.scans.distances import suits_float32
from gpuclust.scans.joins import join_rows, tile_measure
from gpuclust.scans.metric import Metric
from gpuclust.scans.shard_join import ShardJoin
from gpuclust.sharding.backend import ShardedBackend

EDGE_BYTES, RANK_BYTES = 16, 12
_LONG_LIST, _THINNING, _MARGIN = 64, 16, 2.5  # the margin is in standard deviations
_MOST_RANKS = 1 << 25  # in one query, if only the first few and the last are wanted


class Pairs(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    keys: np.ndarray


class Biases(NamedTuple):
    """One for each row of each set. Results are then ranks, not keys."""

    rows: np.ndarray
    columns: np.ndarray
    blend: Blend


class _Among:
    """A join of some rows of one set, numbered from zero."""

    def __init__(self, join: Join, members: np.ndarray) -> None:
        self._join, self._members, self.wants_shuffle = join, members, join.wants_shuffle

    def run(self, query: Query, rows: np.ndarray, columns: np.ndarray, done: Callable[[float], None]) -> None:
        chosen = self._members[rows]
        self._join.run(query, chosen, chosen if columns is rows else self._members[columns], done)


@dataclass(frozen=True)
class Neighbours:
    join: Join
    shape: tuple[int, int]  # the sizes of the two sets
    within: bool  # whether they are one
    metric: Metric
    budget: Budget
    progress: Progress
    rows: Rows | None  # the first set, unless the distances were precomputed
    measure: Callable[[np.ndarray, np.ndarray], DistanceTile] | None  # dense distances, unless they are a graph
    workers: Workers
    matrix: DenseDistances | CondensedDistances | None = None  # the user's, if the row numbers are its own

    @property
    def n(self) -> int:
        return self.shape[0]

    @property
    def narrows(self) -> bool:
        """Whether its distances can be had faster in float32."""
        rows, metric = self.rows, self.metric
        return bool(rows and metric.squared and rows.block.kind != Kind.FLOAT64 and suits_float32(rows, metric.p))

    def quietly(self) -> "Neighbours":
        return replace(self, progress=Progress(False))

    def among(self, members: np.ndarray) -> "Neighbours":
        """Scans within some of one set's rows, which ascend. Row numbers become positions in `members`."""
        if len(members) == self.n:
            return self
        return replace(
            self, join=_Among(self.join, members), shape=(len(members),) * 2, rows=None, measure=None, matrix=None
        )

    @contextmanager
    def part(self, members: np.ndarray) -> Iterator["Neighbours"]:
        """As `among`, but with a copy of the rows, so that every kind of scan works on it."""
        if self.rows is not None:
            with neighbours_of(self.rows.resident(members), None, self.metric, self.progress) as search:
                yield search
            return
        whole = self.measure
        assert whole is not None

        def measure(rows: np.ndarray, columns: np.ndarray) -> DistanceTile:
            return whole(members[rows], members[columns])

        yield replace(self, join=DenseJoin(measure), shape=(len(members),) * 2, measure=measure, matrix=None)

    def nearest(
        self,
        k: int,
        rows: np.ndarray | None = None,
        columns: np.ndarray | None = None,
        limits: float | np.ndarray = np.inf,
        groups: np.ndarray | None = None,
        biases: Biases | None = None,
        stage: str = "nearest neighbours",
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's k nearest columns within its limit, and their keys; -1 and infinity where there are fewer.

        `columns` ascend, and ties go to the lowest. Within one set, a row skips its own group, which by
        default is itself. Between two, a row's group is a column to skip.
        """
        whole = self.within and rows is None and columns is None
        columns = np.arange(self.shape[1]) if columns is None else columns
        if self.join.wants_shuffle:
            columns = np.random.default_rng(0).permutation(columns)
        # One array for both sides asks for a symmetric join.
        rows = columns if whole else np.arange(self.n) if rows is None else rows.view()
        self._claim(len(rows) * k * RANK_BYTES, f"a list of {k:,} neighbours for each row", "ask for fewer neighbours")
        keys = np.empty((len(rows), k))
        keys[:] = np.reshape(limits, (-1, 1))[rows if whole and np.ndim(limits) else slice(None)]
        query = nearest_query(keys, columns)
        found = query.ranking.ranked
        if self.within:
            query.row_groups[:], query.column_groups[:] = (
                (rows, columns) if groups is None else (groups[rows], groups[columns])
            )
        elif groups is not None:
            query.row_groups[:] = groups[rows]
        if biases is not None:
            chosen = biases.rows[rows], biases.columns[columns], int(biases.blend)
            query = query._replace(ranking=Ranking(*query.ranking[:3], *chosen))
        self._run(query, rows, columns, stage)
        missing = found == NOBODY
        keys[missing], found[missing] = np.inf, -1
        order = np.argsort(rows) if whole and self.join.wants_shuffle else slice(None)
        return found[order], keys[order]

    def nearest_and_kth(self, listed: int, k: int, rows: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        """`nearest(listed)`, and each row's key to its k-th nearest (zero for k=0), in memory independent of k."""
        count, widest = self.n if rows is None else len(rows), max(k, listed)
        step = max(count * listed, min(_MOST_RANKS, self.budget.spare() // RANK_BYTES), widest) // widest
        batches = (
            [rows] if step >= count else np.split(np.arange(count) if rows is None else rows, range(step, count, step))
        )
        parts = []
        for batch in batches:
            found, keys = self._many_nearest(widest, batch)
            kth = keys[:, k - 1].copy() if k else np.zeros(len(keys))
            parts.append((np.ascontiguousarray(found[:, :listed]), np.ascontiguousarray(keys[:, :listed]), kth))
        return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _many_nearest(self, k: int, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """With no limit, about k log(n / k) columns pass a screen. A sample gives a limit that suits most rows."""
        if k < _LONG_LIST or self.shape[1] < _THINNING * k or not self.join.wants_shuffle:
            return self.nearest(k, rows)
        sample = np.sort(np.random.default_rng(0).choice(self.shape[1], self.shape[1] // _THINNING, replace=False))
        rank = math.ceil(k / _THINNING + _MARGIN * math.sqrt(k / _THINNING))
        found, keys = self.nearest(k, rows, limits=self.nearest(rank, rows, sample)[1][:, -1].copy())
        short = np.flatnonzero(found[:, -1] < 0)
        found[short], keys[short] = self.nearest(k, short if rows is None else rows[short])
        return found, keys

    def pairs(self, limit: float, capacity: int, rows: np.ndarray, columns: np.ndarray | None = None) -> Pairs | None:
        """The pairs within `limit`, in no fixed order, or None if there are more than `capacity`.

        They are positions in `rows` and `columns`. With no columns, they are among the rows, once each.
        """
        columns = rows if columns is None else columns.view()
        query = self._collecting(Goal.PAIRS, limit, min(capacity, len(rows) * len(columns)))
        self._run(query, rows, columns, "neighbourhoods")
        return _collected(query)

    def pair_batches(self, limit: float, rows: np.ndarray, columns: np.ndarray, room: int = 0) -> Iterator[Pairs]:
        """`pairs` in O(n) memory, or `room` at a time if that is more. All of one row's pairs are in one batch."""
        first, step, capacity = 0, len(rows), max(self.modest_capacity(8), len(columns), room)
        while first < len(rows):
            if (pairs := self.pairs(limit, capacity, rows[first : first + step], columns)) is None:
                step = -(-step // 4)
                continue
            yield pairs._replace(rows=pairs.rows + first)
            first += step
            step *= 2 if 4 * len(pairs.keys) < capacity else 1

    def link(self, limit: float, capacity: int, rows: np.ndarray, density: Density) -> tuple[np.ndarray, Pairs | None]:
        """Update `density`. Returns the forest over positions in `rows`, and the collected pairs if they fitted."""
        parent = np.arange(len(rows), dtype=np.int32)
        query = self._collecting(Goal.LINKS, limit, min(capacity, len(rows) ** 2 // 2))
        query = query._replace(row_groups=parent, column_groups=parent, density=density)
        self._run(query, rows, rows, "neighbourhoods")
        return parent, _collected(query)

    def modest_capacity(self, per_row: int) -> int:
        """Room for `per_row` pairs a row, or for as many as the budget can spare."""
        return min(per_row * max(self.shape), self.budget.spare() // EDGE_BYTES)

    def _collecting(self, goal: Goal, limit: float, capacity: int) -> Query:
        self._claim(capacity * EDGE_BYTES, f"a list of {capacity:,} pairs", "use fewer rows at a time")
        return blank_query(goal)._replace(limit=float(limit), edges=empty_edges(capacity))

    def _claim(self, size: int, what: str, remedy: str) -> None:
        self.budget.scratch().claim(size, what, remedy)
        check_host_memory(size, what, remedy)

    def _run(self, query: Query, rows: np.ndarray, columns: np.ndarray, stage: str) -> None:
        if len(rows) and len(columns):
            self.join.run(query, rows, columns, self.progress.shares(stage))


def _collected(query: Query) -> Pairs | None:
    ends, keys, (found,) = query.edges
    return Pairs(ends[:found, 0], ends[:found, 1], keys[:found]) if found <= len(keys) else None


@contextmanager
def neighbours_of(x: Rows, y: Rows | None, metric: Metric, progress: Progress) -> Iterator[Neighbours]:
    """Scans from x to y, or within x. Their working memory is claimed from x's budget."""
    workers, other = Workers(), x if y is None else y
    with workers.running():
        sharded, measure = isinstance(x.backend, ShardedBackend), tile_measure(x, other, metric)
        join = ShardJoin(x, other, metric) if sharded else join_rows(x, other, metric, workers)
        yield Neighbours(join, (x.n, other.n), y is None, metric, x.budget, progress, x, measure, workers)


@contextmanager
def precomputed_neighbours(
    distances: DenseDistances | CondensedDistances | sparse.csr_array, within: bool, budget: Budget, progress: Progress
) -> Iterator[Neighbours]:
    def measure(rows: np.ndarray, columns: np.ndarray) -> DistanceTile:
        return DistanceTile(distances.tile(rows, columns))

    dense = not sparse.issparse(distances)
    join = DenseJoin(measure) if dense else GraphJoin(distances)
    metric, workers = Metric("precomputed"), Workers()
    with workers.running():
        search = Neighbours(
            join, distances.shape, within, metric, budget, progress, None, measure if dense else None, workers
        )
        yield replace(search, matrix=distances) if dense else search
