"""What each candidate centre would save (see `Screen.gains`)."""

import numpy as np

from gpuclust.backends.cpu.bounds import Columns, Lens, Tile, deep_score, score_limit
from gpuclust.backends.cpu.jit import kernel
from gpuclust.backends.cpu.rows import RawRows, exact_distance, read_row
from gpuclust.backends.cpu.simd import lowest_bit, mark_at_most
from gpuclust.backends.cpu.tiles import Scratch, Tiles


def gains(tiles: Tiles, candidates: np.ndarray, closest: np.ndarray, worth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    framed, zoom = tiles.framed(candidates), tiles.lens.zoom
    width = tiles.choose_width(framed, lambda probe, _: closest[probe] * zoom**2)
    columns = tiles.columns(candidates, framed, np.arange(len(candidates)), width)
    count = len(columns.factor)
    step = tiles.tile_rows(columns, count)
    lowered = closest.copy()

    def task(start: int, stop: int) -> np.ndarray:
        saved, scratch = np.zeros(len(candidates), np.int64), tiles.scratch(columns)
        for at in range(start, stop, step):
            tile = tiles.score(np.arange(at, min(at + step, stop)), columns, count)
            _add_gains(tiles.rows, tiles.lens, tile, columns, tiles.squares, worth, scratch, lowered, saved)
        return saved

    return sum(tiles.workers.over_ranges(task, tiles.n, tiles.work_each(columns))), lowered


@kernel
def _add_gains(
    rows: RawRows,
    lens: Lens,
    tile: Tile,
    columns: Columns,
    squares: np.ndarray,
    worth: np.ndarray,
    scratch: Scratch,
    closest: np.ndarray,
    saved: np.ndarray,
) -> None:
    for t, i in enumerate(tile.members):
        before, loaded = closest[i], False
        limit = score_limit(np.sqrt(before) * lens.zoom, squares[i], lens, columns.slack)
        mark_at_most(tile.scores[t], limit, scratch.marks)
        for word in range((tile.scores.shape[1] + 63) >> 6):
            bits = scratch.marks[word]
            while bits:
                candidate = 64 * word + lowest_bit(bits)
                bits &= bits - np.uint64(1)
                if deep_score(tile, t, columns, candidate) > limit:
                    continue
                if not loaded:
                    read_row(rows, i, scratch.value)
                    loaded = True
                distance = exact_distance(scratch.value, columns.points[candidate])
                if distance < before:
                    saved[candidate] += int((before - distance) * worth[i])
                    closest[i] = min(closest[i], distance)
