"""Quality threshold clustering (Heyer, Kruglyak and Yooseph, 1999), exactly.

Every row seeds a candidate, which grows by the row whose largest distance to the members is least,
while the diameter stays within the limit. The largest candidate becomes a cluster and is removed.

Only distances within the limit matter, so the work is done on that graph. A candidate lies in its
seed's neighbourhood, whose size bounds it: it is grown only when that bound leads, and it stands until
one of its members is removed.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpuclust.backends.cpu.jit import greater, helper, kernel
from gpuclust.progress import Progress

_STEPS_A_CALL = 1 << 26  # between chances for the progress bar and Ctrl-C


class _Graph(NamedTuple):
    starts: np.ndarray
    others: np.ndarray
    keys: np.ndarray


class _State(NamedTuple):
    labels: np.ndarray
    diameters: np.ndarray  # of each cluster, as a key
    counts: np.ndarray  # (clusters, rows removed, stamps used)
    # A tournament of the seeds by size, then lowest row. A size is a bound until the seed is `grown`.
    ranks: np.ndarray
    grown: np.ndarray
    widths: np.ndarray  # each grown candidate's diameter
    picked: np.ndarray  # for each edge, whether its far end is in the near end's candidate
    # For each row, while a candidate grows: the last step at which it could join, its key, and its edge from the seed.
    stamps: np.ndarray
    farthest: np.ndarray
    edges: np.ndarray


@kernel
def _advance(graph: _Graph, state: _State) -> None:
    steps = 0
    while state.ranks[1] and steps < _STEPS_A_CALL:
        seed = 0xFFFFFFFF - (state.ranks[1] & 0xFFFFFFFF)
        steps += _remove(graph, state, seed) if state.grown[seed] else _grow(graph, state, seed)


@helper
def _grow(graph: _Graph, state: _State, seed: int) -> int:
    stamps, farthest, stamp = state.stamps, state.farthest, state.counts[2] + 1
    for e in range(graph.starts[seed], graph.starts[seed + 1]):
        j, state.picked[e] = graph.others[e], False
        if state.labels[j] < 0:
            stamps[j], farthest[j], state.edges[j] = stamp, 0.0, e
    newest, size, width, steps = seed, 1, 0.0, 1
    while True:  # a row stays in the running only if it is a neighbour of each new member
        best, least = -1, np.inf
        for e in range(graph.starts[newest], graph.starts[newest + 1]):
            j = graph.others[e]
            if stamps[j] == stamp:
                stamps[j], farthest[j] = stamp + 1, greater(farthest[j], graph.keys[e])
                if farthest[j] < least:  # neighbours ascend, so a tie goes to the lowest
                    best, least = j, farthest[j]
        stamp += 1
        steps += graph.starts[newest + 1] - graph.starts[newest]
        if best < 0:
            break
        newest, size, width, state.picked[state.edges[best]] = best, size + 1, least, True
    state.counts[2], state.grown[seed], state.widths[seed] = stamp, True, width
    _rank(state.ranks, seed, size)
    return steps


@helper
def _remove(graph: _Graph, state: _State, seed: int) -> int:
    """Make the seed's candidate a cluster, and void the candidates that shared a row with it."""
    cluster, first, last = state.counts[0], graph.starts[seed], graph.starts[seed + 1]
    state.diameters[cluster] = state.widths[seed]
    state.counts[0] += 1
    state.counts[1] += state.ranks[1] >> 32
    state.counts[2] += 1
    steps = 1
    for reviewing in (False, True):
        for e in range(first - 1, last):
            if e >= first and not state.picked[e]:
                continue
            member = seed if e < first else graph.others[e]
            if not reviewing:
                state.labels[member] = cluster
                _rank(state.ranks, member, 0)
                continue
            for other in graph.others[graph.starts[member] : graph.starts[member + 1]]:
                if state.labels[other] < 0 and state.stamps[other] != state.counts[2]:
                    state.stamps[other] = state.counts[2]
                    steps += _review(graph, state, other)
    return steps


@helper
def _review(graph: _Graph, state: _State, seed: int) -> int:
    bound = 1
    for e in range(graph.starts[seed], graph.starts[seed + 1]):
        free = state.labels[graph.others[e]] < 0
        bound += free
        state.grown[seed] &= free | (not state.picked[e])
    if not state.grown[seed]:  # it may well grow larger than before, without the row that led it astray
        _rank(state.ranks, seed, bound)
    return graph.starts[seed + 1] - graph.starts[seed]


@helper
def _rank(ranks: np.ndarray, seed: int, size: int) -> None:
    node = len(ranks) // 2 + seed
    ranks[node] = size << 32 | 0xFFFFFFFF - seed if size else 0
    while node > 1:
        node >>= 1
        ranks[node] = greater(ranks[2 * node], ranks[2 * node + 1])


@kernel
def _rank_all(graph: _Graph, ranks: np.ndarray) -> None:
    for seed in range(len(graph.starts) - 1):
        _rank(ranks, seed, 1 + graph.starts[seed + 1] - graph.starts[seed])


def quality_threshold(neighbours: sparse.csr_array, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, in the order of removal, and each cluster's diameter as a key."""
    n = neighbours.shape[0]
    neighbours.sort_indices()
    graph = _Graph(neighbours.indptr.astype(np.int64), neighbours.indices.astype(np.int32, copy=False), neighbours.data)
    state = _State(
        labels=np.full(n, -1, np.int32),
        diameters=np.empty(n),
        counts=np.zeros(3, np.int64),
        ranks=np.zeros(2 * n, np.int64),
        grown=np.zeros(n, bool),
        widths=np.empty(n),
        picked=np.zeros(neighbours.nnz, bool),
        stamps=np.zeros(n, np.int64),
        farthest=np.empty(n),
        edges=np.empty(n, np.int64),
    )
    _rank_all(graph, state.ranks)
    done = progress.shares("growing candidates")
    while state.counts[1] < n:
        _advance(graph, state)
        done(state.counts[1] / n)
    return state.labels, state.diameters[: state.counts[0]]
