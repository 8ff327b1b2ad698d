"""Seeded region growing (after Adams and Bischof, 1994) over any graph."""

import heapq
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpuclust.backends.cpu.jit import allocating_kernel, helper
from gpuclust.backends.cpu.rows import RawRows, exact_distance, raw_rows, read_row
from gpuclust.data.rows import Rows


class _Field(NamedTuple):
    """What regions grow over, and by which rule."""

    rows: RawRows
    counts: np.ndarray  # the rows that each stands for
    starts: np.ndarray  # the graph, as CSR with keys for values
    others: np.ndarray
    keys: np.ndarray
    limit: float
    by_mean: bool
    unit: bool


class _Regions(NamedTuple):
    labels: np.ndarray
    offered: np.ndarray  # the last region that each row was offered to
    sums: np.ndarray  # of the regions that are growing now
    sizes: np.ndarray
    means: np.ndarray
    value: np.ndarray  # room for one row


@allocating_kernel
def _grow(field: _Field, seeds: np.ndarray, together: int, regions: _Regions) -> None:
    """Grow regions from the seeds that are still free, `together` at a time."""
    labels, first = regions.labels, 0
    queue = [(0.0, 0, 0) for _ in range(0)]  # (key when offered, row, region), nearest first
    for at in range(0, len(seeds), together):
        if labels[seeds[at]] >= 0:
            continue
        regions.sums[:], regions.sizes[:] = 0.0, 0
        for slot in range(together):
            heapq.heappush(queue, (-1.0, seeds[at + slot], first + slot))
        refused, grown = queue[:0], False
        while queue:
            key, i, region = heapq.heappop(queue)
            slot = region - first
            if labels[i] >= 0:
                pass
            elif key >= 0 and field.by_mean and _key_to_mean(field, regions, i, slot) > field.limit:
                refused.append((key, i, region))
            else:
                labels[i], grown = region, True
                if field.by_mean:
                    _add_to_mean(field, regions, i, slot)
                for e in range(field.starts[i], field.starts[i + 1]):
                    j = field.others[e]
                    if labels[j] >= 0:
                        continue
                    if field.by_mean and regions.offered[j] != region:
                        regions.offered[j] = region
                        heapq.heappush(queue, (_key_to_mean(field, regions, j, slot), j, region))
                    elif not field.by_mean and field.keys[e] <= field.limit:
                        heapq.heappush(queue, (field.keys[e], j, region))
            if grown and not queue:  # the means have moved, so those that they refused get another turn
                queue, refused, grown = refused, queue, False
                heapq.heapify(queue)
        first += together


@helper
def _key_to_mean(field: _Field, regions: _Regions, i: int, slot: int) -> float:
    read_row(field.rows, i, regions.value)
    return exact_distance(regions.value, regions.means[slot])


@helper
def _add_to_mean(field: _Field, regions: _Regions, i: int, slot: int) -> None:
    total, mean, value = regions.sums[slot], regions.means[slot], regions.value
    read_row(field.rows, i, value)
    regions.sizes[slot] += field.counts[i]
    moved = False  # a copy of the mean leaves it as it is, to the last bit
    for c in range(len(value)):
        total[c] += field.counts[i] * value[c]
        moved |= value[c] != mean[c]
    if regions.sizes[slot] == field.counts[i]:
        for c in range(len(value)):
            mean[c] = value[c]
    elif moved:
        value[:] = 0.0
        divisor = np.sqrt(exact_distance(total, value)) if field.unit else regions.sizes[slot]
        for c in range(len(value) if divisor > 0 else 0):
            mean[c] = total[c] / divisor


def grow_regions(
    rows: Rows, graph: sparse.csr_array, first: np.ndarray, limit: float, by_mean: bool, given: np.ndarray | None
) -> np.ndarray:
    counts = np.bincount(first, minlength=rows.n)
    if given is None:
        seeds = np.argsort(graph.sum(axis=1) / np.maximum(np.diff(graph.indptr), 1), kind="stable")
        seeds, together = seeds[counts[seeds] > 0], 1
    else:
        seeds, together = first[given], len(given)
        if len(twins := given[seeds == np.bincount(seeds).argmax()]) > 1:
            raise ValueError(f"seeds names rows {twins[0]} and {twins[1]}, which are copies of each other")
    arrays = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data
    labels, sums = np.full(rows.n, -1, np.int32), np.empty((together, rows.d))
    regions = _Regions(labels, labels.copy(), sums, np.empty(together), np.empty_like(sums), np.empty(rows.d))
    _grow(_Field(raw_rows(rows.block), counts, *arrays, limit, by_mean, rows.unit), seeds, together, regions)
    return labels[first]
