"""The record of merges that every engine keeps, and how a merge changes a distance."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.jit import greater, helper, lesser

# Keys within this factor count as tied, and the lowest row wins. Backends round a matrix differently, but by less.
TIE = 1 + 1e-11


class Rule(IntEnum):
    """Keys are distances, squared for WARD and CENTROID."""

    COMPLETE = 0
    AVERAGE = 1
    WARD = 2
    CENTROID = 3
    MEDOID = 4


class Merges(NamedTuple):
    """A merged cluster takes the lower of its parts' numbers."""

    parent: np.ndarray  # a union-find forest
    sizes: np.ndarray  # float64
    ends: np.ndarray
    keys: np.ndarray
    made: np.ndarray  # (1,): how many so far


def no_merges(sizes: np.ndarray) -> Merges:
    m = len(sizes)
    ends, keys = np.empty((m - 1, 2), np.int64), np.empty(m - 1)
    return Merges(np.arange(m, dtype=np.int32), sizes.astype(np.float64), ends, keys, np.zeros(1, np.int64))


@helper
def record(merges: Merges, low: int, high: int, key: float) -> None:
    at = merges.made[0]
    merges.ends[at, 0], merges.ends[at, 1], merges.keys[at] = low, high, key
    merges.parent[high] = low
    merges.sizes[low] += merges.sizes[high]
    merges.made[0] += 1


@helper
def merged_key(rule: int, to_a: float, to_b: float, apart: float, a: float, b: float, other: float) -> float:
    """Lance and Williams: the key from a third cluster to the union of two that were `apart`. The rest are sizes."""
    if rule == Rule.COMPLETE:
        return greater(to_a, to_b)
    if rule == Rule.WARD:
        return ((a + other) * to_a + (b + other) * to_b - other * apart) / (a + b + other)
    mean = (a * to_a + b * to_b) / (a + b)
    return mean if rule == Rule.AVERAGE else greater(mean - a * b * apart / ((a + b) * (a + b)), 0.0)


@helper
def move_mean(mean: np.ndarray, other: np.ndarray, share: float) -> None:
    """Make `mean` that of both clusters, of which the other is this share."""
    for c in range(len(mean)):
        mean[c] += share * (other[c] - mean[c])


@helper
def precedes(key: float, number: int, other_key: float, other_number: int) -> bool:
    return key * TIE < other_key or (key <= other_key * TIE and number < other_number)


@helper
def ordered(a: int, b: int) -> tuple[np.int64, np.int64]:
    return lesser(np.int64(a), np.int64(b)), greater(np.int64(a), np.int64(b))
