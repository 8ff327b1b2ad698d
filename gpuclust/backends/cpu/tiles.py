"""Tiles of scores: the two factors of `bounds`'s product, and the product itself."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.blas import multiply_transposed
from gpuclust.backends.cpu.bounds import Lens, frame_row, squared_length
from gpuclust.backends.cpu.jit import helper, kernel
from gpuclust.backends.cpu.rows import RawRows
from gpuclust.backends.cpu.simd import MARK_WIDTH, aligned_floats, short_dot

DEEP_ENDING = 8  # columns that follow the coordinates in a deep factor

_SCORE_FLOATS = 1 << 19
_FACTOR_FLOATS = 1 << 15
_TILE_ROWS = (48, 512)  # fewer rows starve BLAS, and more leave the cache


class Source(NamedTuple):
    """The rows being scanned."""

    rows: RawRows
    lens: Lens
    squares: np.ndarray  # the framed rows' squared lengths, set when a row first enters a plain tile
    heads: np.ndarray  # their stored principal coordinates, if any
    sgemm: int


class Columns(NamedTuple):
    """The centres, ready to be scanned in `order`."""

    points: np.ndarray  # (k, d) float64
    framed: np.ndarray  # (k, d) float32
    order: np.ndarray  # the centre at each position
    position: np.ndarray  # the position of each centre
    factor: np.ndarray  # [-2q, -2t, |c|^2] by position
    deep: np.ndarray  # the deep score's factor by position; no columns in a plain product
    slack: float


class Tile(NamedTuple):
    """One thread's working space."""

    factor: np.ndarray  # [p, s, 1] for each row
    deep: np.ndarray
    scores: np.ndarray
    marks: np.ndarray  # a bit for each column
    value: np.ndarray  # one row in float64
    framed: np.ndarray  # one row in the frame


def empty_tile(columns: Columns) -> Tile:
    (k, d), width = columns.points.shape, columns.factor.shape[1]
    wanted = max(_FACTOR_FLOATS // width, k // 2)  # BLAS repacks the columns for every tile
    rows = min(max(min(_SCORE_FLOATS // k, wanted), _TILE_ROWS[0]), _TILE_ROWS[1])
    scores = aligned_floats(rows, k + -k % MARK_WIDTH + 16 * (k >= 256))  # a power-of-two stride thrashes the cache
    scores[:, k:] = np.inf
    factor, deep = aligned_floats(rows, width), aligned_floats(rows, columns.deep.shape[1])
    return Tile(factor, deep, scores, np.empty(k // 64 + 1, np.uint64), np.empty(d), aligned_floats(1, d)[0])


@kernel
def score_tile(source: Source, members: np.ndarray, columns: Columns, count: int, tile: Tile) -> None:
    """Score rows `members` against the first `count` columns."""
    if columns.deep.shape[1]:
        for t, i in enumerate(members):
            _split_head(source.heads[i], source.squares[i], columns.slack, 1.0, tile.factor[t], tile.deep[t])
            tile.factor[t, -1] = 1.0
    else:
        fill_plain_factor(source, members, tile.value, tile.factor)
    multiply_transposed(source.sgemm, tile.factor[: len(members)], columns.factor[:count], tile.scores)


@helper
def deep_score(tile: Tile, t: int, columns: Columns, at: int) -> float:
    score = tile.scores[t, at]
    return score + short_dot(tile.deep[t], columns.deep[at]) if columns.deep.shape[1] else score


@kernel
def fill_plain_factor(source: Source, members: np.ndarray, value: np.ndarray, factor: np.ndarray) -> None:
    d = len(value)
    for t, i in enumerate(members):
        frame_row(source.rows, i, source.lens, value, factor[t])
        source.squares[i] = squared_length(factor[t][:d])
        factor[t, d], factor[t, d + 1] = 0.0, 1.0


@kernel
def fill_columns(heads: np.ndarray, columns: Columns) -> None:
    """Set `position` and the factors, from the centres' stored coordinates."""
    factor, deep = columns.factor, columns.deep
    for at, centre in enumerate(columns.order):
        columns.position[centre] = at
        head, square, row = heads[centre], squared_length(columns.framed[centre]), factor[at]
        if deep.shape[1]:
            _split_head(head, square, columns.slack, -2.0, row, deep[at])
            deep[at, 1 - DEEP_ENDING] *= -1  # takes -2st back out
        else:
            for j in range(len(head)):
                row[j] = np.float32(-2) * head[j]
            row[-2] = 0.0
        row[-1] = square * (1 - columns.slack)


@helper
def _split_head(
    head: np.ndarray, square: float, slack: float, times: float, factor: np.ndarray, deep: np.ndarray
) -> None:
    """Write times * [p, s] to `factor`, and times * [the other coordinates, s beyond them, s, zeros] to `deep`."""
    width, widened = len(factor) - 2, square * (1 + slack)
    first, others = head[:width], head[width:]
    for j in range(width):
        factor[j] = np.float32(times) * first[j]
    for j in range(len(others)):
        deep[j] = np.float32(times) * others[j]
    rest = widened - squared_length(first)
    factor[width] = times * np.sqrt(max(rest, 0.0))
    ending = deep[len(others) :]
    ending[:] = 0.0
    ending[0], ending[1] = times * np.sqrt(max(rest - squared_length(others), 0.0)), factor[width]
