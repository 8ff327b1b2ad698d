"""Many centres in a few dimensions: a row tries the centres around its own before it scans them all.

A centre at least R from the row's own is at least R - u from the row, if that is u away. So once a listed centre
is nearer than that, no unlisted one can be the nearest (after Newling and Fleuret, 2016).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.distances import as_block, distance_tile
from gpuclust.backends.cpu.jit import kernel, lesser
from gpuclust.backends.cpu.rows import DOWN, UNDERFLOW, UP, exact_distance, read_row
from gpuclust.backends.cpu.simd import fixed_nearest
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.cpu.tiles import Source
from gpuclust.backends.protocol import SHORT_ROW, Formula

LISTED = 32
_WORN = 0.75  # of the radii that the lists had when they were made
_nearest = fixed_nearest(LISTED)


class Vicinities(NamedTuple):
    """For each centre, the LISTED nearest to it."""

    members: np.ndarray  # (k, LISTED), ascending
    coordinates: np.ndarray  # (k, d, LISTED)
    radii: np.ndarray  # at most the distance to any other
    centres: np.ndarray
    least_radius: float  # on average, below which the lists are worn out


def can_list(k: int, d: int, spare_bytes: Callable[[], int]) -> bool:
    return d <= SHORT_ROW and k >= 2 * LISTED and 8 * (d + 1) * LISTED * k <= spare_bytes() // 4


def listing_cost(k: int, d: int) -> int:
    return k * k * (8 * d + 200)


def vicinities(centres: np.ndarray, workers: Workers) -> Vicinities:
    (k, d), step = centres.shape, 2**16 // len(centres) + 16
    near = Vicinities(np.empty((k, LISTED), np.int32), np.empty((k, d, LISTED)), np.empty(k), centres, 0.0)

    def task(start: int, stop: int) -> None:
        for first in range(start, stop, step):
            some = slice(first, min(first + step, stop))
            gaps = distance_tile(as_block(centres[some]), as_block(centres), Formula.SQEUCLIDEAN)
            order = np.argpartition(gaps, LISTED)
            near.radii[some] = np.sqrt(np.take_along_axis(gaps, order[:, LISTED, None], 1)[:, 0]) * DOWN
            near.members[some] = np.sort(order[:, :LISTED])
            near.coordinates[some] = _coordinates(centres, near.members[some])

    workers.over_ranges(task, k, listing_cost(k, d) / k)
    return near._replace(least_radius=_WORN * near.radii.mean())


def followed(near: Vicinities, centres: np.ndarray, drifts: np.ndarray) -> Vicinities | None:
    """The same lists, after each centre has moved by at most its drift; or None if they no longer reach far enough."""
    radii = (near.radii - drifts - drifts.max()) * DOWN
    if radii.mean() < near.least_radius:
        return None
    return near._replace(coordinates=_coordinates(centres, near.members), radii=radii, centres=centres)


def _coordinates(centres: np.ndarray, members: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(centres.take(members, axis=0).transpose(0, 2, 1))


@kernel
def settle_nearby(
    source: Source,
    start: int,
    near: Vicinities,
    labels: np.ndarray,
    upper: np.ndarray,
    lower: np.ndarray,
    needs: np.ndarray,
    value: np.ndarray,
) -> tuple[int, int]:
    """Clear the needs of the rows from `start` that their vicinities settle. Returns those rows, and the rows tried."""
    settled, tried, zoom = 0, 0, source.lens.zoom
    for t in range(len(needs)):
        if not needs[t]:
            continue
        i, tried = start + t, tried + 1
        read_row(source.rows, i, value)
        own = labels[i]
        at, best, second = _nearest(value, near.coordinates[own])
        high = np.sqrt(best) * UP + UNDERFLOW
        unlisted = near.radii[own] - (np.sqrt(exact_distance(value, near.centres[own])) * UP + UNDERFLOW)
        if high < unlisted:
            labels[i], needs[t], settled = near.members[own, at], 0, settled + 1
            upper[i], lower[i] = high * zoom, lesser(np.sqrt(second), unlisted) * DOWN * zoom
    return settled, tried
