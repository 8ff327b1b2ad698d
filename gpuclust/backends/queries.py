"""Neighbourhood queries: what is asked, and where the answers go.

A `Join` finds the pairs of a row and a column that may matter, by whatever pruning suits it, and
applies the query to each with the pair's *key*. A key is the exact distance of `protocol` for the
Euclidean family, and the distance itself for other metrics. Every array is indexed by position in
the lists of rows and columns that the join was given. What an algorithm reads from the answers does
not depend on the order in which the pairs came.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

NOBODY = 2**31 - 1  # an empty place in a ranking; it loses every tie
MOST_SHARE = 0.5


class Goal(IntEnum):
    NEAREST = 0  # rank each row's nearest columns in other groups than its own
    PAIRS = 1  # collect the pairs within the limit, and give up when `Edges` is full
    LINKS = 2  # count each row's neighbours, link the core rows, and collect the pairs that came too early


class Blend(IntEnum):
    """How a pair's rank comes from its key and its ends' biases, which are not negative."""

    FLOOR = 0  # max(key, both biases)
    SUM = 1  # key + (both biases)
    SHARE = 2  # key / (both biases), each of which is positive and at most MOST_SHARE


class Ranking(NamedTuple):
    """Pairs are ordered by rank, then by the column's name."""

    keys: np.ndarray  # (rows, k) ascending; it starts filled with each row's limit
    ranked: np.ndarray  # (rows, k) the names that go with them; it starts filled with NOBODY
    names: np.ndarray  # int32, one for each column
    row_biases: np.ndarray
    column_biases: np.ndarray
    blend: int = int(Blend.FLOOR)


def discounts(ranking: Ranking, zoom: float) -> np.ndarray:
    """For screens: a row's greatest key, in the frame, is less by its rate times this float32 for each column.

    The rate is 1 under SUM, and the row's worst rank in the frame under SHARE. They err on the low side.
    """
    biases = ranking.column_biases
    if ranking.blend == Blend.SUM:
        exact = np.minimum(biases, 2.0**100 / zoom / zoom) * zoom * zoom
    else:
        exact = MOST_SHARE - biases if ranking.blend == Blend.SHARE else np.zeros(len(biases))
    return (exact * (1 - 1e-5)).astype(np.float32)


class Edges(NamedTuple):
    ends: np.ndarray  # (capacity, 2) int32: a row and a column
    keys: np.ndarray  # (capacity,)
    found: np.ndarray  # (1,) int64; past the capacity, it says only that some were lost


class Density(NamedTuple):
    """A row is core once its neighbours' weights have paid what it lacks.

    A pair of core rows is linked at once. Any other pair is collected, and has paid toward a row that
    still lacks something, so with unit weights fewer than min_samples pairs a row are collected.
    """

    weights: np.ndarray  # int64
    lacking: np.ndarray  # int64


class Query(NamedTuple):
    """The parts that a goal does not use are empty."""

    goal: int
    limit: float  # PAIRS and LINKS: the greatest key that counts
    # int32. A pair within one group is skipped. For LINKS both are one union-find forest, with parent <= child.
    row_groups: np.ndarray
    column_groups: np.ndarray
    ranking: Ranking
    edges: Edges
    density: Density
    first_row: int = 0  # the rows before this position are skipped, which lets LINKS put other columns there


def empty_edges(capacity: int) -> Edges:
    return Edges(np.empty((capacity, 2), np.int32), np.empty(capacity), np.zeros(1, np.int64))


def blank_query(goal: Goal) -> Query:
    groups, floors, weights = np.empty(0, np.int32), np.empty(0), np.empty(0, np.int64)
    ranking = Ranking(np.empty((0, 1)), np.empty((0, 1), np.int32), groups, floors, floors)
    return Query(int(goal), 0.0, groups, groups, ranking, empty_edges(0), Density(weights, weights))


def nearest_query(limits: np.ndarray, names: np.ndarray) -> Query:
    """A ranking that will overwrite the (rows, k) `limits`. Biases are zero, and no row is in a column's group."""
    rows, names = len(limits), names.astype(np.int32)
    ranking = Ranking(limits, np.full(limits.shape, NOBODY, np.int32), names, np.zeros(rows), np.zeros(len(names)))
    return blank_query(Goal.NEAREST)._replace(
        row_groups=np.full(rows, -1, np.int32), column_groups=names.copy(), ranking=ranking
    )


class Join(Protocol):
    """Two sets of rows, or one, prepared for queries."""

    # Whether to shuffle a ranking's columns. If they came ever nearer, as sorted rows do, each would pass a
    # screen. Without this, their names ascend.
    wants_shuffle: bool

    def run(self, query: Query, rows: np.ndarray, columns: np.ndarray, done: Callable[[float], None]) -> None:
        """Answer the query in place, for int64 row numbers of each set. `done` is told the share finished.

        If `columns is rows`, the set is joined with itself: no row meets itself, and PAIRS and LINKS
        see each pair once. LINKS needs this, or the columns to hold the positions before `first_row`.
        """
