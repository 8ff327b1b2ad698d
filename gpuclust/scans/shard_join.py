"""A join of rows that are not resident: each pair of spans gets an ordinary join, and the answers merge."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.forest import flatten, unite_pairs
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.protocol import SHORT_ROW, Block, Extent
from gpuclust.backends.queries import Density, Edges, Goal, Query, Ranking, empty_edges
from gpuclust.data.memory import Budget
from gpuclust.data.rows import Rows
from gpuclust.scans.joins import join_rows
from gpuclust.scans.metric import Metric
from gpuclust.sharding.backend import ShardedBackend
from gpuclust.sharding.shards import Shards
from gpuclust.sharding.streaming import working_bytes
from gpuclust.sharding.tasks import Site


class _Side(NamedTuple):
    block: Block  # of one span
    positions: np.ndarray  # of its rows, in the query's list
    members: np.ndarray  # the same rows, in the block


class _Setting(NamedTuple):
    metric: Metric
    extents: tuple[Extent, Extent]
    unit: bool
    room: int


def _answer(x: Site, y: Site | None, setting: _Setting, query: Query, rows: np.ndarray, columns: np.ndarray) -> Query:
    """The task. With no `y`, the rows are joined with themselves."""
    budget = Budget(x.backend, max(setting.room, 1), exempt=2**62)
    left = Rows(x.backend, budget, x.block, setting.extents[0], setting.unit)
    right = left if y is None else Rows(x.backend, budget, y.block, setting.extents[1], setting.unit)
    query = query._replace(edges=empty_edges(int(query.edges.found[0])))
    if query.goal == Goal.LINKS:
        query = query._replace(column_groups=query.row_groups)
    with (workers := Workers()).running():
        join = join_rows(left, right, setting.metric, workers)
        if query.goal == Goal.NEAREST and join.wants_shuffle:
            order, ranking = np.random.default_rng(0).permutation(len(columns)), query.ranking
            ranking = ranking._replace(names=ranking.names[order], column_biases=ranking.column_biases[order])
            query, columns = query._replace(column_groups=query.column_groups[order], ranking=ranking), columns[order]
        join.run(query, rows, rows if y is None else columns, lambda _: None)
    ends, keys, found = query.edges
    count = found[0] * (found[0] <= len(keys))
    return query._replace(edges=Edges(ends[:count], keys[:count], found))


class ShardJoin:
    wants_shuffle = False

    def __init__(self, x: Rows, y: Rows, metric: Metric) -> None:
        backend = x.backend
        assert isinstance(backend, ShardedBackend)
        self._backend, self._blocks = backend, (x.block, y.block)
        self._setting = _Setting(metric, (x.extent, y.extent), x.unit, x.budget.spare() // 2)
        self._schedule = backend.schedule(x.block, y.block)

    def run(self, query: Query, rows: np.ndarray, columns: np.ndarray, done: Callable[[float], None]) -> None:
        symmetric = columns is rows and query.goal != Goal.NEAREST
        down = self._sides(self._blocks[0], rows)
        across = down if symmetric else self._sides(self._blocks[1], columns)
        # In a round no row is in two pairs, so each ranking goes on from where the last round left it. Spans meet
        # themselves first, which makes most rows core before the pairs across spans come.
        if symmetric:
            rounds = [[(down[i], down[i - gap]) for i in range(gap, len(down))] for gap in range(len(down))]
        else:
            rounds = [
                [(side, across[(i + turn) % len(across)]) for i, side in enumerate(down)] for turn in range(len(across))
            ]
        if self._schedule is self._backend.local:
            rounds = [[pair] for pairs in rounds for pair in pairs]
        elif symmetric:  # these merge in any order, so the workers need not wait for each other
            later, step = [pair for pairs in rounds[1:] for pair in pairs], 4 * self._schedule.workers  # type: ignore[union-attr]
            rounds[1:] = (later[start : start + step] for start in range(0, len(later), step))
        for turn, pairs in enumerate(rounds):
            done(turn / len(rounds))
            self._run_round(query, pairs, symmetric)
            if query.goal == Goal.PAIRS and query.edges.found[0] > len(query.edges.keys):
                return

    def _run_round(self, query: Query, pairs: list[tuple[_Side, _Side]], symmetric: bool) -> None:
        parts = [_Part(query, x, y, alone=symmetric and x is y) for x, y in pairs]
        jobs = [(part.x.block, None if part.alone else part.y.block, (self._setting, *part.asked())) for part in parts]
        try:
            answers = list(self._schedule.run_pairs(_answer, jobs))
        except MemoryError:
            (x, y), local = pairs[0], self._backend.local
            size = max(len(side.block.scale) for side in (x, y))
            if self._schedule is not local or not local.shrink(size * working_bytes(x.block.values, True), size):
                raise
        else:
            for part, answer in zip(parts, answers, strict=True):
                part.merge(answer)
            return
        down = list(_halves(x))
        across = down if parts[0].alone else list(_halves(y))
        for i, side in enumerate(down):
            for other in across[: i + 1] if parts[0].alone else across:
                self._run_round(query, [(side, other)], symmetric)

    def _sides(self, block: Block, members: np.ndarray) -> list[_Side]:
        """Spans are read whole where that is free, or where most of their rows are wanted."""
        values, local = Shards.of(block.values), self._backend.local
        order = np.argsort(members, kind="stable")
        ascending, sides = members[order], []
        if not isinstance(values.chosen, range) or (2 * len(members) < len(values) and self._backend.name != "cpu"):
            block, ascending = block.gather(ascending), np.arange(len(members))
            values = Shards.of(block.values)
        for whole in values.spans():
            # Short rows get a k-d tree, which copies them.
            free = values.client is not None or (
                values.is_view(whole) and self._backend.name == "cpu" and values.width > SHORT_ROW
            )
            for span in whole.cut(whole.size if free else max(local.most_rows(values) // 2, 1)):
                if isinstance(span.positions, slice):
                    first, last = np.searchsorted(ascending, [span.positions.start, span.positions.stop])
                    some, inside = order[first:last], ascending[first:last] - span.positions.start
                    piece = Block(values[span.positions], block.kind, block.scale[span.positions])
                else:
                    places = np.flatnonzero(np.isin(ascending, span.positions))
                    some, inside = order[places], np.searchsorted(span.positions, ascending[places])
                    piece = Block(values.take(span.positions), block.kind, block.scale[span.positions])
                sides += [_Side(piece, some, inside)] * bool(len(some))
        return sides


def _halves(side: _Side) -> Iterator[_Side]:
    for some in np.array_split(np.arange(len(side.members)), min(len(side.members), 2)):
        yield _Side(side.block.gather(side.members[some]), side.positions[some], np.arange(len(some)))


class _Part:
    """A query's share for one pair of spans."""

    def __init__(self, query: Query, x: _Side, y: _Side, alone: bool) -> None:
        self._query, self.x, self.y, self.alone = query, x, y, alone
        # Links need the columns and the rows in one forest, with the columns first.
        self._both = x.positions if alone else np.append(y.positions, x.positions)

    def asked(self) -> tuple[Query, np.ndarray, np.ndarray]:
        query, i, j, rows = self._query, self.x.positions, self.y.positions, self.x.members
        room = min(max(len(query.edges.keys) - int(query.edges.found[0]), 0), len(i) * len(j))
        query = query._replace(edges=empty_edges(0)._replace(found=np.array([room])))  # the task makes the room
        if query.goal == Goal.NEAREST:
            keys, ranked, names, row_biases, column_biases, blend = query.ranking
            ranking = Ranking(keys[i], ranked[i], names[j], row_biases[i], column_biases[j], blend)
            query = query._replace(
                row_groups=query.row_groups[i], column_groups=query.column_groups[j], ranking=ranking
            )
        elif query.goal == Goal.LINKS:
            flatten(query.row_groups)
            _, firsts, groups = np.unique(query.row_groups[self._both], return_index=True, return_inverse=True)
            parent, skipped = firsts[groups].astype(np.int32), len(self._both) - len(i)
            self._lacking = query.density.lacking[self._both]
            density = Density(query.density.weights[self._both], self._lacking.copy())
            query = query._replace(row_groups=parent, column_groups=parent, density=density, first_row=skipped)
            rows = np.append(np.zeros(skipped, np.int64), rows)
        return query, rows, self.y.members

    def merge(self, answer: Query) -> None:
        query, i, j = self._query, self.x.positions, self.y.positions
        if query.goal == Goal.NEAREST:
            query.ranking.keys[i], query.ranking.ranked[i] = answer.ranking.keys, answer.ranking.ranked
            return
        if query.goal == Goal.LINKS:
            i = self._both
            query.density.lacking[i] += answer.density.lacking - self._lacking
            unite_pairs(query.row_groups, np.column_stack([i, i[answer.row_groups]]), np.empty(len(i), bool))
        (ends, keys, found), start = query.edges, int(query.edges.found[0])
        found[0] += answer.edges.found[0]
        if found[0] <= len(keys):
            ends[start : found[0]] = np.column_stack([i[answer.edges.ends[:, 0]], j[answer.edges.ends[:, 1]]])
            keys[start : found[0]] = answer.edges.keys
