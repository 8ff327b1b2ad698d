"""Rounds on a condensed matrix. They read it in order, whereas a chain's columns miss the cache at every step."""

import numpy as np

from gpuclust.backends.cpu.condensed import row_offsets
from gpuclust.backends.cpu.jit import helper, kernel
from gpuclust.backends.cpu.reductions import folded
from gpuclust.backends.protocol import Fold
from gpuclust.hierarchy.merges import TIE
from gpuclust.scans.groups import Groups

_STRIDE = 32


def nearest_in_matrix(keys: np.ndarray, m: int, listed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's nearest, and their keys."""
    found, least = np.zeros((m, listed), np.int32), np.full((m, listed), np.inf)
    _rank(keys, row_offsets(m), found, least, np.full(m, np.inf))
    return found, least


@kernel
def _rank(keys: np.ndarray, offsets: np.ndarray, found: np.ndarray, least: np.ndarray, goals: np.ndarray) -> None:
    """Each cluster meets the others in ascending order. `goals` is what a key must be under to be listed."""
    m = len(goals)
    for a in range(m):
        for first in range(a + 1, m, _STRIDE):
            some, passing, own = keys[offsets[a] + first : offsets[a] + min(first + _STRIDE, m)], 0, goals[a]
            theirs = goals[first:]
            for t in range(len(some)):
                passing += (some[t] < own) | (some[t] < theirs[t])
            for t in range(len(some) if passing else 0):
                if some[t] < goals[a]:
                    goals[a] = _insert(found[a], least[a], first + t, some[t])
                if some[t] < theirs[t]:
                    theirs[t] = _insert(found[first + t], least[first + t], a, some[t])


@helper
def _insert(found: np.ndarray, least: np.ndarray, other: int, key: float) -> float:
    at = len(least) - 1
    while at and key * TIE < least[at - 1]:
        found[at], least[at] = found[at - 1], least[at - 1]
        at -= 1
    found[at], least[at] = other, key
    return least[-1] / TIE


def shrink_matrix(keys: np.ndarray, labels: np.ndarray, sizes: np.ndarray, fold: Fold) -> np.ndarray:
    """The matrix of the unions that `labels` names, as `groups.condensed` would give it."""
    groups = Groups.of(labels)
    shares = sizes / np.bincount(labels, sizes)[labels] if fold == Fold.SUM else np.ones(len(labels))
    shrunk, room = np.zeros(groups.k * (groups.k - 1) // 2), np.empty(len(labels))
    _shrink(keys, row_offsets(len(labels)), groups, labels, shares, int(fold), room, shrunk, row_offsets(groups.k))
    return shrunk


@kernel
def _shrink(
    keys: np.ndarray,
    offsets: np.ndarray,
    groups: Groups,
    labels: np.ndarray,
    shares: np.ndarray,
    fold: int,
    room: np.ndarray,
    shrunk: np.ndarray,
    new_offsets: np.ndarray,
) -> None:
    for g in range(len(new_offsets)):
        members = groups.rows[groups.starts[g] : groups.starts[g + 1]]
        room[members[0] :] = 0.0
        for a in members:  # what its members' rows hold
            row, later, share = keys[offsets[a] + a + 1 :], room[a + 1 :], shares[a]
            for t in range(len(later)):
                later[t] = folded(fold, later[t], row[t] * share)
        for b in range(members[0] + 1, len(labels)):
            h = labels[b]
            if h != g:
                at = np.uint64(new_offsets[g] + h if g < h else new_offsets[h] + g)
                shrunk[at] = folded(fold, shrunk[at], room[b] * shares[b])
