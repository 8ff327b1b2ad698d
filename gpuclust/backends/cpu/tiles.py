"""Tiles of scores: the two factors of `bounds`'s product, and the product itself."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.blas import multiply_transposed
from gpuclust.backends.cpu.bounds import STAGE_FLOATS, STAGE_WIDTH, Lens, frame_row, squared_length
from gpuclust.backends.cpu.jit import helper, kernel, lesser, unordered_helper
from gpuclust.backends.cpu.rows import RawRows
from gpuclust.backends.cpu.simd import MARK_WIDTH, aligned_floats, count_bits, fixed_dot, lowest_bit, mark_at_most

_stage_dot = fixed_dot(STAGE_FLOATS)

_FEW_COLUMNS = 16
_SCORE_FLOATS = 1 << 19
_FACTOR_FLOATS = 1 << 15
_TILE_ROWS = (48, 512)  # fewer rows starve BLAS, and more leave the cache


class Source(NamedTuple):
    """The rows being scanned."""

    rows: RawRows
    lens: Lens
    squares: np.ndarray  # the framed rows' squared lengths, negative until a row first enters a plain tile
    heads: np.ndarray  # their stages, side by side in int16, if any have been made
    sgemm: int


class Columns(NamedTuple):
    """The centres, ready to be scanned in `order`."""

    points: np.ndarray  # (k, d) float64
    framed: np.ndarray  # (k, d) float32
    order: np.ndarray  # the centre at each position
    position: np.ndarray  # the position of each centre
    factor: np.ndarray  # the product's right-hand side, by position
    later: np.ndarray  # (stages, k, STAGE_FLOATS): the stages that the product leaves out
    plain: bool  # whether the product takes all d coordinates, with no stages
    slack: float


class Tile(NamedTuple):
    """One thread's working space."""

    factor: np.ndarray  # the product's left-hand side, followed by any later stages
    scores: np.ndarray
    marks: np.ndarray  # a bit for each column
    survivors: np.ndarray
    value: np.ndarray  # one row in float64
    framed: np.ndarray  # one row in the frame


def empty_tile(columns: Columns) -> Tile:
    (k, d), width = columns.points.shape, columns.factor.shape[1]
    wanted = max(_FACTOR_FLOATS // width, 2 * k * (k > _FEW_COLUMNS))  # BLAS repacks the columns for every tile
    rows = min(max(min(_SCORE_FLOATS // k, wanted), _TILE_ROWS[0]), _TILE_ROWS[1])
    scores = aligned_floats(rows, k + -k % MARK_WIDTH + 16 * (k >= 256))  # a power-of-two stride thrashes the cache
    scores[:, k:] = np.inf
    factor = aligned_floats(rows, width + len(columns.later) * STAGE_FLOATS)
    marks, survivors = np.empty(k // 64 + 1, np.uint64), np.empty(k + 4, np.uint32)
    return Tile(factor, scores, marks, survivors, np.empty(d), aligned_floats(d))


@kernel
def score_tile(source: Source, members: np.ndarray, columns: Columns, count: int, tile: Tile) -> None:
    """Score rows `members` against the first `count` columns."""
    if columns.plain:
        fill_plain_factor(source, members, tile.value, tile.factor)
    else:
        for t, i in enumerate(members):
            head, row, step = source.heads[i], tile.factor[t], _head_step(source.squares[i], columns.slack)
            for j in range(len(head)):
                row[j] = np.float32(head[j]) * step
            row[STAGE_FLOATS - 1] = 1.0
    if count <= _FEW_COLUMNS and columns.factor.shape[1] >= 8 * count + 32:
        _multiply_few(tile.factor[: len(members)], columns.factor[:count], tile.scores)
    else:
        multiply_transposed(source.sgemm, tile.factor[: len(members)], columns.factor[:count], tile.scores)


@unordered_helper
def _multiply_few(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """`multiply_transposed` for so few columns that BLAS would spend most of its time repacking `a`."""
    last = b.shape[1] - 2
    for t in range(0, len(a), 2):  # two rows by four columns keep the multipliers busy
        u = min(t + 1, len(a) - 1)
        x, y = a[t], a[u]
        for c0 in range(0, len(b), 4):
            c1, c2, c3 = min(c0 + 1, len(b) - 1), min(c0 + 2, len(b) - 1), min(c0 + 3, len(b) - 1)
            b0, b1, b2, b3 = b[c0], b[c1], b[c2], b[c3]
            x0 = x1 = x2 = x3 = y0 = y1 = y2 = y3 = np.float32(0)
            for j in range(last):
                x0, x1, x2, x3 = x0 + x[j] * b0[j], x1 + x[j] * b1[j], x2 + x[j] * b2[j], x3 + x[j] * b3[j]
                y0, y1, y2, y3 = y0 + y[j] * b0[j], y1 + y[j] * b1[j], y2 + y[j] * b2[j], y3 + y[j] * b3[j]
            for c, from_x, from_y in ((c0, x0, y0), (c1, x1, y1), (c2, x2, y2), (c3, x3, y3)):
                out[t, c] = from_x + x[last] * b[c, last] + x[last + 1] * b[c, last + 1]
                out[u, c] = from_y + y[last] * b[c, last] + y[last + 1] * b[c, last + 1]


@helper
def list_survivors(tile: Tile, t: int, columns: Columns, count: int, limit: float) -> tuple[int, float]:
    """Put in `tile.survivors` the positions where row t's score stays within `limit` at every stage.

    Returns how many there are, and the least score among the rest. The loops avoid branching on
    scores, which no processor could predict.
    """
    scores, survivors = tile.scores[t], tile.survivors
    least = mark_at_most(scores[:count], limit, tile.marks)
    found = 0
    for word in range((count + 63) >> 6):
        bits, end = tile.marks[word], found
        found += count_bits(bits)
        while True:
            for _ in range(4):  # may write past `found`, where nothing reads
                survivors[np.uint64(end)] = 64 * word + lowest_bit(bits)
                bits &= bits - np.uint64(1)
                end += 1
            if not bits:
                break
    row, width = tile.factor[t], columns.factor.shape[1]
    for stage in range(len(columns.later)):
        others = columns.later[stage]
        for at in survivors[:found]:
            scores[at] += _stage_dot(row, width + stage * STAGE_FLOATS, others[at])
        kept = np.uint64(0)  # a loop of its own, or each product would wait for the last one's verdict
        for at in survivors[:found]:
            score, survivors[kept] = scores[at], at
            kept += np.uint64(score <= limit)
            least = lesser(least, score if score > limit else np.float32(np.inf))
        found = int(np.int64(kept))
        if not found:
            break
    return found, least


@kernel
def fill_plain_factor(source: Source, members: np.ndarray, value: np.ndarray, factor: np.ndarray) -> None:
    d = len(value)
    for t, i in enumerate(members):
        frame_row(source.rows, i, source.lens, value, factor[t])
        if source.squares[i] < 0:
            source.squares[i] = squared_length(factor[t][:d])
        factor[t, d], factor[t, d + 1] = 0.0, 1.0


@kernel
def fill_rests(heads: np.ndarray, squares: np.ndarray, slack: float) -> None:
    """Complete each stage of these heads with the lengths after and before it. The first stage has 1 for the latter."""
    for i in range(len(heads)):
        rest, length = squares[i] * (1 + slack), np.float32(1)
        for start in range(0, heads.shape[1], STAGE_FLOATS):
            stage = heads[i][start : start + STAGE_FLOATS]
            rest -= _stage_dot(stage, 0, stage)  # the two lengths are still zero
            stage[STAGE_WIDTH + 1] = length
            stage[STAGE_WIDTH] = length = np.float32(np.sqrt(max(rest, 0.0)))


@helper
def _head_step(square: float, slack: float) -> np.float32:
    return np.float32(np.sqrt(np.float64(square)) * (1 + slack) / 32767)


@kernel
def store_heads(heads: np.ndarray, squares: np.ndarray, slack: float, out: np.ndarray) -> None:
    """Round completed heads to int16. The first stage's 1 is left out."""
    for i in range(len(heads)):
        head, codes, step = heads[i], out[i], _head_step(squares[i], slack)
        head[STAGE_FLOATS - 1], inverse = 0.0, np.float32(1) / step if step else np.float32(0)
        for j in range(len(head)):
            codes[j] = np.int32(np.rint(head[j] * inverse))


@kernel
def fill_columns(coordinates: np.ndarray, squares: np.ndarray, first: int, columns: Columns) -> None:
    """Set the factors of the centres from `first` on, from their framed coordinates or their completed heads."""
    width = columns.factor.shape[1]
    for centre in range(len(coordinates)):
        at = columns.position[first + centre]
        source, row, square = coordinates[centre], columns.factor[at], squares[centre] * (1 - columns.slack)
        if columns.plain:
            for j in range(len(source)):
                row[j] = np.float32(-2) * source[j]
            row[-2], row[-1] = 0.0, square
            continue
        for start in range(0, len(source), STAGE_FLOATS):
            stage = source[start:]
            target = row[start:] if start < width else columns.later[(start - width) // STAGE_FLOATS, at]
            for j in range(STAGE_FLOATS):
                target[j] = np.float32(-2) * stage[j]
            target[STAGE_FLOATS - 1] = 2 * stage[STAGE_FLOATS - 1] if start else square
