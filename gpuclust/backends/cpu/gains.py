"""What each candidate centre would save (see `Screen.gains`)."""

import numpy as np

from gpuclust.backends.cpu.bounds import score_limit
from gpuclust.backends.cpu.jit import kernel
from gpuclust.backends.cpu.rows import exact_distance, read_row
from gpuclust.backends.cpu.scanner import Scanner
from gpuclust.backends.cpu.tiles import Columns, Source, Tile, list_survivors, score_tile


def gains(
    scanner: Scanner, candidates: np.ndarray, closest: np.ndarray, worth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    plan = scanner.plan(candidates, lambda probe, _: closest[probe] * scanner.source.lens.zoom**2)
    columns = scanner.columns(len(candidates), plan)
    scanner.fill(columns, candidates)
    lowered = closest.copy()

    def task(start: int, stop: int, tile: Tile) -> np.ndarray:
        saved = np.zeros(len(candidates), np.int64)
        _add_gains(scanner.source, np.arange(start, stop), columns, tile, worth, lowered, saved)
        return saved

    return np.add.reduce(scanner.scan(task, columns)), lowered


@kernel
def _add_gains(
    source: Source,
    queue: np.ndarray,
    columns: Columns,
    tile: Tile,
    worth: np.ndarray,
    closest: np.ndarray,
    saved: np.ndarray,
) -> None:
    lens, count = source.lens, len(saved)
    for first in range(0, len(queue), len(tile.scores)):
        members = queue[first : first + len(tile.scores)]
        score_tile(source, members, columns, count, tile)
        for t, i in enumerate(members):
            before = closest[i]
            limit = score_limit(np.sqrt(before) * lens.zoom, source.squares[i], lens, columns.slack)
            found = list_survivors(tile, t, count, limit)[0]
            if found:
                read_row(source.rows, i, tile.value)
            for candidate in tile.survivors[:found]:
                distance = exact_distance(tile.value, columns.points[candidate])
                if distance < before:
                    saved[candidate] += int((before - distance) * worth[i])
                    closest[i] = min(closest[i], distance)
