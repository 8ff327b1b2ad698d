"""Searches among a few points in a few dimensions, where exact distances cost less than a screen.

Rows are gathered into a transposed strip, so that each loop runs along rows and vectorises.
"""

import functools
import threading
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.jit import greater, helper, kernel
from gpuclust.backends.cpu.rows import DOWN, UNDERFLOW, UP, RawRows, exact_distance, read_cost, read_row
from gpuclust.backends.cpu.simd import vector_max, vector_min
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.protocol import SHORT_ROW

_STRIP_ROWS = 256
_MOST_TERMS = 800  # k * (d + 2), beyond which the matrix product wins


def suits(k: int, d: int) -> bool:
    return d <= SHORT_ROW and k * (d + 2) <= _MOST_TERMS


class _Strip(NamedTuple):
    value: np.ndarray  # (d,)
    coordinates: np.ndarray  # (d, rows)
    distances: np.ndarray
    best: np.ndarray
    second: np.ndarray
    labels: np.ndarray
    members: np.ndarray


def _strip(d: int) -> _Strip:
    return _thread_strip(threading.get_ident(), d)


@functools.lru_cache(maxsize=256)
def _thread_strip(thread: int, d: int) -> _Strip:
    distances, best, second, labels = np.empty((4, _STRIP_ROWS))
    members = np.empty(_STRIP_ROWS, np.int64)
    return _Strip(np.empty(d), np.empty((d, _STRIP_ROWS)), distances, best, second, labels, members)


def _work_each(points: np.ndarray) -> int:
    return read_cost(points.shape[1]) + 8 * points.size


class DirectTracker:
    """Hamerly's algorithm: a row is searched again only when its bounds no longer separate."""

    def __init__(self, rows: RawRows, workers: Workers) -> None:
        self._rows, self._workers = rows, workers
        self._labels = np.zeros(len(rows.raw), np.int32)
        self._bounds = np.zeros((len(rows.raw), 2))  # to its own centre, and to all the others
        self._previous: np.ndarray | None = None

    def assign(self, centres: np.ndarray) -> np.ndarray:
        previous, self._previous = self._previous, centres.copy()
        motion = np.full((len(centres), 3), np.inf if previous is None else 0.0)
        if previous is not None:
            _measure_motion(centres, previous, motion)
        self._workers.over_ranges(
            lambda start, stop: _assign(
                self._rows, start, stop, centres, motion, _strip(centres.shape[1]), self._labels, self._bounds
            ),
            len(self._labels),
            _work_each(centres) / 4,
        )
        return self._labels


def gains(
    rows: RawRows, candidates: np.ndarray, closest: np.ndarray, worth: np.ndarray, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    lowered = closest.copy()

    def task(start: int, stop: int) -> np.ndarray:
        saved = np.zeros(len(candidates), np.int64)
        _add_gains(rows, start, stop, candidates, closest, worth, _strip(candidates.shape[1]), lowered, saved)
        return saved

    return np.add.reduce(workers.over_ranges(task, len(closest), 2 * _work_each(candidates))), lowered


@helper
def _place(strip: _Strip, t: int) -> None:
    for j in range(len(strip.value)):
        strip.coordinates[j, t] = strip.value[j]


@helper
def _measure(strip: _Strip, count: int, point: np.ndarray) -> None:
    """The exact distances from the strip's rows to one point."""
    distances = strip.distances
    done = 2 - len(point) % 2  # one or two columns start the sums, and the rest follow in pairs
    x, y, a, b = strip.coordinates[0], strip.coordinates[done - 1], point[0], point[done - 1]
    for t in range(count):
        distances[t] = (x[t] - a) ** 2 + ((y[t] - b) ** 2 if done == 2 else 0.0)
    for j in range(done, len(point), 2):
        x, y, a, b = strip.coordinates[j], strip.coordinates[j + 1], point[j], point[j + 1]
        for t in range(count):
            distances[t] = distances[t] + (x[t] - a) ** 2 + (y[t] - b) ** 2


@kernel
def _measure_motion(centres: np.ndarray, previous: np.ndarray, out: np.ndarray) -> None:
    """For each centre: its drift, the largest drift of the others, and the distance to the nearest other."""
    for c in range(len(centres)):
        out[c, 0] = np.sqrt(exact_distance(centres[c], previous[c])) * UP + UNDERFLOW
    for c in range(len(centres)):
        fastest, nearest = 0.0, np.inf
        for other in range(len(centres)):
            if other != c:
                fastest = max(fastest, out[other, 0])
                nearest = min(nearest, exact_distance(centres[c], centres[other]))
        out[c, 1], out[c, 2] = fastest, np.sqrt(nearest) * DOWN


@kernel
def _assign(
    rows: RawRows,
    start: int,
    stop: int,
    centres: np.ndarray,
    motion: np.ndarray,
    strip: _Strip,
    labels: np.ndarray,
    bounds: np.ndarray,
) -> None:
    best, second, nearest, distances = strip.best, strip.second, strip.labels, strip.distances
    while start < stop:
        count = 0
        while start < stop and count < _STRIP_ROWS:  # with no branch to mispredict
            own = labels[start]
            upper = bounds[start, 0] + motion[own, 0]
            lower = greater(bounds[start, 1] - motion[own, 1], motion[own, 2] - upper)
            bounds[start, 0], bounds[start, 1] = upper, lower
            strip.members[count] = start
            count += not upper < lower
            start += 1
        for t in range(count):
            read_row(rows, strip.members[t], strip.value)
            _place(strip, t)
            best[t], second[t], nearest[t] = np.inf, np.inf, 0.0
        for c in range(len(centres)):
            _measure(strip, count, centres[c])
            for t in range(count):  # two loops, because one that writes all three does not vectorise
                nearest[t] = vector_max(nearest[t], np.float64(c) if distances[t] < best[t] else 0.0)
            for t in range(count):
                second[t] = vector_min(second[t], vector_max(best[t], distances[t]))
                best[t] = vector_min(best[t], distances[t])
        for t in range(count):
            best[t], second[t] = np.sqrt(best[t]) * UP + UNDERFLOW, np.sqrt(second[t]) * DOWN
        for t, i in enumerate(strip.members[:count]):
            labels[i], bounds[i, 0], bounds[i, 1] = nearest[t], best[t], second[t]


@kernel
def _add_gains(
    rows: RawRows,
    start: int,
    stop: int,
    candidates: np.ndarray,
    closest: np.ndarray,
    worth: np.ndarray,
    strip: _Strip,
    lowered: np.ndarray,
    saved: np.ndarray,
) -> None:
    for first in range(start, stop, _STRIP_ROWS):
        count = min(_STRIP_ROWS, stop - first)
        for t in range(count):
            read_row(rows, first + t, strip.value)
            _place(strip, t)
        before, value, after = closest[first:], worth[first:], lowered[first:]
        for c in range(len(candidates)):
            _measure(strip, count, candidates[c])
            total = 0
            for t in range(count):
                total += int(greater(before[t] - strip.distances[t], 0.0) * value[t])
            saved[c] += total
            for t in range(count):
                after[t] = vector_min(after[t], strip.distances[t])
