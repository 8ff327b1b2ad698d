"""What a query does with one pair (see `queries`). Every join on the host ends here.

i and j are positions among the query's rows and columns. `locks` has a zero for each row where
several threads may rank for one row, and is empty otherwise.
"""

import numpy as np

from gpuclust.backends.cpu import atomics
from gpuclust.backends.cpu.forest import find, unite
from gpuclust.backends.cpu.jit import greater, helper, inner
from gpuclust.backends.cpu.simd import fixed_shift
from gpuclust.backends.queries import MOST_SHARE, Blend, Edges, Goal, Query, Ranking

_LEAP = 16  # a long ranking makes room this many places at a time
_shift_up = fixed_shift(_LEAP)
NO_LOCKS = np.empty(0, np.int32)


@helper
def limit_of(query: Query, i: int) -> float:
    """The greatest key that can still matter to row i."""
    if query.goal != Goal.NEAREST:
        return query.limit
    worst, bias, blend = query.ranking.keys[i, -1], query.ranking.row_biases[i], query.ranking.blend
    if blend == Blend.FLOOR:
        return worst
    worst *= 1 + 1e-15  # for the blend's roundings
    return greater(worst - bias, 0.0) if blend == Blend.SUM else worst * (bias + MOST_SHARE)


@helper
def least_rank(ranking: Ranking, i: int, key: float) -> float:
    """The least rank that any column at this key can have."""
    return _blended(ranking.blend, key, ranking.row_biases[i], MOST_SHARE if ranking.blend == Blend.SHARE else 0.0)


@helper
def given_up(query: Query) -> bool:
    return query.goal == Goal.PAIRS and atomics.load(query.edges.found, 0) > len(query.edges.keys)


@helper
def group_of(query: Query, groups: np.ndarray, i: int) -> np.int64:
    return find(groups, i) if query.goal == Goal.LINKS else groups[i]


@helper
def matters(query: Query, i: int, j: int, least: float, locks: np.ndarray) -> bool:
    """Whether a pair whose key is at least `least` could change the answer."""
    if query.goal == Goal.NEAREST:
        ranking = query.ranking
        if query.row_groups[i] == query.column_groups[j]:
            return False
        return could_rank(ranking, i, j, _raised(ranking, i, j, least), locks)
    if least > query.limit:
        return False
    return query.goal == Goal.PAIRS or find(query.row_groups, i) != find(query.row_groups, j)


@helper
def record(query: Query, i: int, j: int, key: float, locks: np.ndarray) -> None:
    """Apply the query to a pair that `matters` let through."""
    if query.goal == Goal.NEAREST:
        rank = _raised(query.ranking, i, j, key)
        if rank <= query.ranking.keys[i, -1]:
            _insert(query.ranking.keys[i], query.ranking.ranked[i], i, query.ranking.names[j], rank, locks)
    elif key <= query.limit:
        weights, lacking = query.density
        if query.goal == Goal.LINKS and _pay(lacking, i, weights[j]) & _pay(lacking, j, weights[i]):
            unite(query.row_groups, i, j)
        else:
            _collect(query.edges, i, j, key)


@helper
def could_rank(ranking: Ranking, i: int, j: int, rank: float, locks: np.ndarray) -> bool:
    if rank != ranking.keys[i, -1]:
        return rank < ranking.keys[i, -1]
    _lock(locks, i)  # the last key and the last name must be read together
    wins = _before(rank, ranking.names[j], ranking.keys[i, -1], ranking.ranked[i, -1])
    _unlock(locks, i)
    return wins


@helper
def _raised(ranking: Ranking, i: int, j: int, key: float) -> float:
    return _blended(ranking.blend, key, ranking.row_biases[i], ranking.column_biases[j])


@helper
def _blended(blend: int, key: float, a: float, b: float) -> float:
    if blend == Blend.FLOOR:
        return greater(key, greater(a, b))
    return key + (a + b) if blend == Blend.SUM else key / (a + b)


@helper
def _before(key: float, name: int, other_key: float, other_name: int) -> bool:
    return key < other_key or (key == other_key and name < other_name)


@helper
def _lock(locks: np.ndarray, i: int) -> None:
    while len(locks) and not atomics.replace(locks, i, 0, 1):
        pass


@helper
def _unlock(locks: np.ndarray, i: int) -> None:
    if len(locks):
        atomics.store(locks, i, 0)


@inner
def _insert(keys: np.ndarray, names: np.ndarray, i: int, name: int, rank: float, locks: np.ndarray) -> None:
    _lock(locks, i)
    place = len(keys) - 1
    if _before(rank, name, keys[place], names[place]):
        while place >= _LEAP and _before(rank, name, keys[place - _LEAP], names[place - _LEAP]):
            place -= _LEAP
            _shift_up(keys, place)
            _shift_up(names, place)
        while place > 0 and _before(rank, name, keys[place - 1], names[place - 1]):
            keys[place], names[place] = keys[place - 1], names[place - 1]
            place -= 1
        keys[place], names[place] = rank, name
    _unlock(locks, i)


@helper
def _pay(lacking: np.ndarray, i: int, weight: int) -> bool:
    """Returns whether row i is now core."""
    return atomics.load(lacking, i) <= 0 or atomics.add(lacking, i, -weight) <= weight


@helper
def _collect(edges: Edges, i: int, j: int, key: float) -> None:
    if atomics.load(edges.found, 0) <= len(edges.keys):
        slot = atomics.add(edges.found, 0, 1)
        if slot < len(edges.keys):
            edges.ends[slot, 0], edges.ends[slot, 1], edges.keys[slot] = i, j, key
