"""Tiles of scores: the two sides of `bounds`'s product, and the pairs that it lets through."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.bounds import Lens, frame_row, squared_length
from gpuclust.backends.cpu.codes import Codes, encode
from gpuclust.backends.cpu.jit import helper, kernel
from gpuclust.backends.cpu.multiply import BLOCK_ROWS, ERROR, LENGTH, OFFSET, REST, SQUARE, STEP, score_words
from gpuclust.backends.cpu.rows import RawRows
from gpuclust.backends.cpu.simd import GROUP, aligned_floats, count_bits, element, lowest_bit, mark_at_most, set_element

_SCORE_FLOATS, _TILE_WORDS = 1 << 16, 1 << 13
_TILE_BLOCKS = (4, 32)  # fewer rows read the panels too often, and more leave the cache


class Source(NamedTuple):
    """The rows being scanned."""

    rows: RawRows
    lens: Lens
    squares: np.ndarray  # the framed rows' squared lengths, negative until a row is first framed for a tile


class Columns(NamedTuple):
    """The centres, ready to be scanned in `order`."""

    points: np.ndarray  # (k, d) float64
    framed: np.ndarray  # (k, d) float32
    order: np.ndarray  # the centre at each position
    position: np.ndarray  # the position of each centre
    panels: np.ndarray  # (groups, words, GROUP), by position
    terms: np.ndarray  # (groups, terms, GROUP). A position past the last centre scores infinity
    rows: Codes  # the rows in the same coding; or none, and they are coded as they come
    axes: np.ndarray  # (d, width), unless the product takes all d coordinates, and is `whole`
    depth: int
    whole: bool
    slack: float


class Tile(NamedTuple):
    """One thread's working space."""

    words: np.ndarray
    floats: np.ndarray  # the same memory
    factors: np.ndarray  # what each row multiplies a column's terms by
    scores: np.ndarray
    marks: np.ndarray  # a bit for each column
    survivors: np.ndarray
    doubtful: np.ndarray  # a place for each row
    value: np.ndarray  # one row in float64
    framed: np.ndarray  # one row in the frame


def empty_tile(columns: Columns) -> Tile:
    d, (groups, words, _) = columns.points.shape[1], columns.panels.shape
    k = groups * GROUP
    blocks = min(_SCORE_FLOATS // k, max(_TILE_WORDS // words, k // 8)) // BLOCK_ROWS
    rows = BLOCK_ROWS * min(max(blocks, _TILE_BLOCKS[0]), _TILE_BLOCKS[1])
    scores = aligned_floats(rows, k + GROUP * (k >= 256))  # a power-of-two stride thrashes the cache
    floats, factors = aligned_floats(rows, words), np.zeros((rows, SQUARE), np.float32)
    floats[:] = 0
    lists = np.empty(k // 64 + 1, np.uint64), np.empty(k + 4, np.uint32), np.empty(rows, np.uint32)
    return Tile(floats.view(np.int32), floats, factors, scores, *lists, np.empty(d), aligned_floats(d))


@helper
def _frame(source: Source, i: int, value: np.ndarray, y: np.ndarray) -> None:
    frame_row(source.rows, i, source.lens, value, y)
    if source.squares[i] < 0:
        source.squares[i] = squared_length(y)


@kernel
def frame_rows(source: Source, members: np.ndarray, value: np.ndarray, out: np.ndarray) -> None:
    for t, i in enumerate(members):
        _frame(source, i, value, out[t])


@kernel
def encode_whole_rows(
    source: Source, start: int, stop: int, depth: int, slack: float, value: np.ndarray, y: np.ndarray, codes: Codes
) -> None:
    for i in range(start, stop):
        _frame(source, i, value, y)
        encode(y, source.squares[i], True, depth, slack, codes.words[i], codes.terms[i])


@kernel
def score_tile(source: Source, members: np.ndarray, columns: Columns, count: int, tile: Tile) -> None:
    """Score rows `members` against the first `count` columns."""
    depth, stored = columns.depth, len(columns.rows.words) > 0
    raise_by = np.int32(-0x7F7F7F80 if depth == 4 else 0)  # flips each byte's top bit, which adds 128
    for t, i in enumerate(members):
        words, factors = tile.words[t], tile.factors[t]
        if not stored:
            _frame(source, i, tile.value, tile.floats[t] if depth == 1 else tile.framed)
            if depth == 1:
                factors[STEP], factors[LENGTH], factors[ERROR] = -2.0, 0.0, 0.0
                continue
            encode(tile.framed, source.squares[i], True, depth, columns.slack, words, factors)
        codes, terms = (columns.rows.words[i], columns.rows.terms[i]) if stored else (words, factors)
        for j in range(len(words)):
            words[j] = codes[j] ^ raise_by
        step, length, error, rest = terms[STEP], terms[LENGTH], terms[ERROR], terms[REST]
        factors[STEP], factors[REST] = -2 * step, -2 * rest
        factors[LENGTH], factors[ERROR] = -2 * error, -2 * (length + error)
    score_words(depth, tile.words, tile.factors, len(members), columns.panels, columns.terms, count, tile.scores)


@helper
def score_spread(tile: Tile, t: int, columns: Columns, at: int) -> float:
    """How far the rounding to codes can have lowered row t's score at this position."""
    factors, terms, lane = tile.factors[t], columns.terms[at // GROUP], at % GROUP
    return -2.0 * (factors[LENGTH] * terms[LENGTH, lane] + factors[ERROR] * terms[ERROR, lane])


@helper
def list_survivors(tile: Tile, t: int, count: int, limit: float) -> tuple[int, float]:
    """Put in `tile.survivors` the positions where row t's score is within `limit`.

    Returns how many there are, and the least score among the rest.
    """
    least, found = mark_at_most(tile.scores[t][:count], limit, tile.marks), 0
    for word in range((count + 63) >> 6):
        bits, end = tile.marks[word], found
        found += count_bits(bits)
        while True:  # no processor could predict a branch on each bit
            for _ in range(2):  # may write past `found`, where nothing reads
                tile.survivors[np.uint64(end)] = 64 * word + lowest_bit(bits)
                bits &= bits - np.uint64(1)
                end += 1
            if not bits:
                break
    return found, least


@kernel
def fill_columns(
    coordinates: np.ndarray, squares: np.ndarray, first: int, columns: Columns, words: np.ndarray, own: np.ndarray
) -> None:
    """Set the panels of the centres from `first` on. `words` and `own` are room for one."""
    for c in range(len(coordinates)):
        encode(coordinates[c], squares[c], columns.whole, columns.depth, columns.slack, words, own)
        group, lane = divmod(columns.position[first + c], GROUP)
        panel, terms, total = columns.panels[group], columns.terms[group], 0
        for j in range(len(words)):
            panel[j, lane] = words[j]
        for j in range(4 * len(words) if columns.depth == 4 else 0):
            total += element(words, j, np.int8)
        for which in range(SQUARE):
            terms[which, lane] = own[which]
        terms[SQUARE, lane] = squares[c] * (1 - columns.slack)
        set_element(terms[OFFSET], lane, np.int32(-128 * total))
