"""What k-medoids needs of the rows: floors from every candidate, and a few exact distances at a time."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gpuclust.backends.cpu.distances import exact_tile
from gpuclust.backends.cpu.floors import ListedFloors, Scores
from gpuclust.backends.protocol import Block
from gpuclust.backends.swaps import Floors
from gpuclust.data.precomputed import DenseDistances
from gpuclust.scans.distances import FORMULAS, suits_float32
from gpuclust.scans.groups import require_addable
from gpuclust.scans.neighbours import Neighbours
from gpuclust.scans.search import frame_for


def floors_of(search: Neighbours) -> Floors:
    rows, metric, workers = search.rows, search.metric, search.workers
    if isinstance(search.matrix, DenseDistances) and search.matrix.has_floors:
        scores = Scores(search.matrix.floors, cost=0.1, mirrored=False, dtype=np.float32)
        return ListedFloors(scores, search.n, workers, workers.count)
    if rows is None or metric.function:
        calls = metric.function is not None
        scores = Scores(exact_measure(search), cost=1.0 if calls else 0.3, mirrored=calls)
        return ListedFloors(scores, search.n, workers, 1 if calls else workers.count)
    precision = np.dtype(np.float32 if suits_float32(rows, metric.p) and rows.block.values.dtype != float else float)
    return rows.backend.floors(rows.block, frame_for(rows, 0.0), FORMULAS[metric.name], metric.p, precision)


def exact_measure(search: Neighbours) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A function from two lists of row numbers to their distances, which are the same to the bit on any backend."""
    rows, metric, measure = search.rows, search.metric, search.measure
    if rows is None or metric.function:
        assert measure is not None
        return lambda a, b: require_addable(measure(a, b).distances)
    values, kind, scale = rows.block
    block = Block(rows.backend.to_host(values), kind, rows.backend.to_host(scale))
    return partial(exact_tile, block, block, FORMULAS[metric.name], metric.p, search.workers)


def nearest_members(search: Neighbours, members: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `count` nearest among some ascending rows, itself included: their positions, and their distances."""
    found, keys = search.quietly().nearest(count, columns=members)
    found = np.where(found < 0, -1, np.searchsorted(members, found))
    # The scan skips the row itself, which goes behind its earlier copies.
    slots = np.column_stack([found[members], np.arange(len(members))])
    gaps = np.column_stack([keys[members], np.zeros(len(members))])
    order = np.lexsort((slots, gaps))[:, :count]
    found[members], keys[members] = np.take_along_axis(slots, order, 1), np.take_along_axis(gaps, order, 1)
    distances = search.metric.distances(keys)
    require_addable(distances[:, : len(members)])
    return found.astype(np.int32), distances
