"""The nearest-neighbour chain, for reducible linkages: there a merge never brings a third cluster nearer.

So two clusters that are each other's nearest will merge whatever else happens, and may do so at once.
Follow nearest neighbours until two point at each other, merge those, and go on from the one before.

A space has `nearest(merges, a, previous, link)`, which gives a cluster and its key. It gives `previous`,
which is `link` from a, if nothing is nearer, and -1 if it cannot tell. Then the whole chain must wait.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.cpu.jit import kernel, method
from gpuclust.hierarchy.merges import Merges, ordered, record

_FREE, _CHAINED, _WAITING = 0, 1, 2
_STEPS_A_CALL = 2048  # between chances for the progress bar and Ctrl-C
_nearest, _merge = method("nearest"), method("merge")


class _Chain(NamedTuple):
    clusters: np.ndarray
    links: np.ndarray  # the key from each to the one before
    states: np.ndarray  # of every cluster
    counts: np.ndarray  # (its length, the next cluster to start from)


def merge_by_chain(space: Any, merges: Merges, done: Callable[[float], None]) -> None:
    """Make every merge that the space can vouch for, in no order of height."""
    m = len(merges.parent)
    chain = _Chain(np.empty(m, np.int64), np.empty(m), np.zeros(m, np.int8), np.zeros(2, np.int64))
    while not _advance(space, merges, chain):
        done(max(merges.made[0], chain.counts[1]) / m)


@kernel
def _advance(space: Any, merges: Merges, chain: _Chain) -> bool:
    """Returns whether it has finished."""
    (length, start), (clusters, links, states, _) = chain.counts, chain
    for _ in range(_STEPS_A_CALL):
        if not length:
            while start < len(states) and (merges.parent[start] != start or states[start] == _WAITING):
                start += 1
            if start == len(states) or merges.made[0] == len(merges.keys):
                return True
            clusters[0], links[0], states[start], length = start, np.inf, _CHAINED, 1
        top, previous = clusters[length - 1], clusters[length - 2] if length > 1 else np.int64(-1)
        other, key = _nearest(space, merges, top, previous, links[length - 1])
        if other < 0 or states[other] == _WAITING:
            for member in clusters[:length]:
                states[member] = _WAITING
            length = 0
        elif other == previous:
            low, high = ordered(top, other)
            _merge(space, merges, low, high, key)
            record(merges, low, high, key)
            states[low], length = _FREE, length - 2
        else:
            if states[other] == _CHAINED:  # only rounding can close a loop: start again from here
                for member in clusters[: length - 1]:
                    states[member] = _FREE
                clusters[0], length = top, 1
            clusters[length], links[length], states[other] = other, key, _CHAINED
            length += 1
    chain.counts[0], chain.counts[1] = length, start
    return False
