"""Neighbourhood queries on the int8 screen (see kernels/neighbours.cu)."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from gpuclust.backends.cuda.launch import WARP, Kernels
from gpuclust.backends.cuda.screen import TILE, CodedRows
from gpuclust.backends.cuda.sources import C_TYPES
from gpuclust.backends.cuda.transfer import upload
from gpuclust.backends.protocol import Array, Block
from gpuclust.backends.queries import Goal, Query, discounts

ROWS_A_LAUNCH = 2048 * TILE  # several waves of blocks on any card, between chances for the progress bar and Ctrl-C


class CudaJoin:
    wants_shuffle = True

    def __init__(self, x: CodedRows, y: Block) -> None:
        self._x, self._y = x, y
        self._kernels = Kernels("neighbours.cu", x.block.kind, OTHER=C_TYPES[y.kind])

    def run(self, query: Query, rows: np.ndarray, columns: np.ndarray, done: Callable[[float], None]) -> None:
        x, y = self._x, self._y
        triangular = columns is rows and query.goal != Goal.NEAREST  # a ranking is kept by its row's thread alone
        row_numbers = upload(rows)
        column_numbers = row_numbers if columns is rows else upload(columns)
        ranked = query.goal == Goal.NEAREST
        discounted = upload(discounts(query.ranking, x.zoom)) if ranked else cupy.full(len(columns), 0, np.float32)
        codes, terms = self._quantise(column_numbers, discounted)
        ends, keys = (
            cupy.empty((len(query.edges.keys) + 1, 2), np.int32),
            cupy.empty(len(query.edges.keys) + 1, np.float64),
        )
        found = cupy.full(1, 0, np.int64)
        name, arguments, results = _kernel_for(query, (query.limit, ends, keys, found, len(query.edges.keys)))
        for first in range(query.first_row, len(rows), ROWS_A_LAUNCH):
            done((first / len(rows)) ** (1 + triangular))
            last = min(first + ROWS_A_LAUNCH, len(rows))
            self._kernels.launch(
                name, last - first, x.codes, x.terms, x.block.values, x.block.scale, row_numbers, first, last, codes,
                terms, y.values, y.scale, column_numbers, len(codes) // TILE, x.d, x.pitch, x.kept, x.zoom,
                int(triangular), *arguments, block=TILE, shared_bytes=x.shared_bytes,
            )  # fmt: skip
            (count,) = found.get(out=query.edges.found).tolist()  # also waits for the launch
            if query.goal == Goal.PAIRS and count > len(query.edges.keys):
                return
        if 0 < count <= len(query.edges.keys):
            results += [(ends[:count], query.edges.ends[:count]), (keys[:count], query.edges.keys[:count])]
        for result, host in results:
            result.get(out=host)

    def _quantise(self, members: Array, discounted: Array) -> tuple[Array, Array]:
        x, y, padded = self._x, self._y, len(members) + -len(members) % TILE
        codes, terms = cupy.empty((padded, x.pitch), np.int8), cupy.empty((padded, 4), np.float32)
        Kernels("quantise.cu", y.kind).launch(
            "quantise_columns", padded * WARP, y.values, y.scale, members, discounted, len(members), padded, x.d,
            x.origin, x.zoom, x.pitch, codes, terms,
        )  # fmt: skip
        return codes, terms


def _kernel_for(
    query: Query, collecting: tuple[Any, ...]
) -> tuple[str, tuple[Any, ...], list[tuple[Array, np.ndarray]]]:
    """The kernel's name, its own arguments, and each result with the host array that it is for."""
    if query.goal == Goal.PAIRS:
        return "collect_pairs", collecting, []
    if query.goal == Goal.LINKS:
        parent, weights, lacking = map(upload, (query.row_groups, *query.density))
        results = [(parent, query.row_groups), (lacking, query.density.lacking)]
        return "count_and_link", (*collecting, parent, weights, lacking), results
    arrays = list(map(upload, (query.row_groups, query.column_groups, *query.ranking[:-1])))
    results = [(arrays[2], query.ranking.keys), (arrays[3], query.ranking.ranked)]
    return "rank_nearest", (*arrays, query.ranking.blend, query.ranking.keys.shape[1]), results
