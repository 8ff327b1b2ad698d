"""A user's file as vectors, with the rest of its columns beside them."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpuclust.io import cells
from gpuclust.io.columns import SAMPLE_ROWS, Choice, Wishes, choose_columns, find_column, listing
from gpuclust.io.delimited import read_delimited
from gpuclust.io.json_lines import read_json_lines
from gpuclust.io.parquet import PARQUET, ParquetShards
from gpuclust.sharding.shards import spilled

DELIMITED, JSON_LINES = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson", ".json")


@dataclass(frozen=True)
class Table:
    path: Path
    vectors: np.ndarray
    choice: Choice
    schema: pa.Schema
    batches: Callable[[Sequence[str] | None], Iterator[pa.Table]]  # all the rows, with these columns or all
    notes: list[str]  # what was decided about the file

    def column(self, wanted: str) -> pa.ChunkedArray:
        return pa.concat_tables(self.batches([find_column(self.schema.names, wanted)])).column(0)


def read_table(
    path: Path,
    wishes: Wishes = Wishes(),  # noqa: B008
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    room: float = math.inf,
) -> Table:
    """Parquet that would outgrow `room` is not held."""
    ending, notes, named, mark = path.suffix.lower(), [], True, None
    if path.is_dir() or ending in PARQUET:
        source = ParquetShards(path)
        if 3 * source.decoded_bytes > room:
            return _streamed(source, wishes, decimal)
        table = source.read()
    else:
        try:
            if ending in JSON_LINES:
                table = read_json_lines(path)
            elif ending in DELIMITED:
                table, delimiter, named, title_lines = read_delimited(path, header, delimiter)
                notes += [f"passed over {title_lines} line(s) above the table"] * bool(title_lines)
                notes += ["found no header, so the first row is data"] * (not named)
                mark = "," if delimiter == ";" else "."
            else:
                raise ValueError(f"{path} must be a .npy, .parquet, .csv, .tsv or .jsonl file, or a folder of shards")
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8") from error

    choice = _choose(path, table, wishes, untyped=mark is not None, named=named)
    table, vectors = _vectors(table, choice, decimal, mark)
    if mark and not choice.listed and (total := _total_row(table)):
        raise ValueError(f"the last row of {path} is labelled {total!r}, and would be clustered. Remove it")

    def batches(names: Sequence[str] | None) -> Iterator[pa.Table]:
        yield table.select(names) if names else table

    return Table(path, vectors, choice, table.schema, batches, [*notes, _described(vectors, choice)])


def _streamed(source: ParquetShards, wishes: Wishes, decimal: str | None) -> Table:
    """The vectors are decoded once, into a temporary file."""
    choice = _choose(source.path, source.head(SAMPLE_ROWS), wishes, untyped=False, named=True)

    def pieces() -> Iterator[np.ndarray]:
        first, width = 0, None
        for batch in source.batches(choice.names):
            yield (piece := _vectors(batch, choice, decimal, None, first, width)[1])
            first, width = first + len(piece), piece.shape[1]

    vectors = spilled(pieces())
    return Table(source.path, vectors, choice, source.schema, source.batches, [_described(vectors, choice)])


def _choose(path: Path, table: pa.Table, wishes: Wishes, untyped: bool, named: bool) -> Choice:
    if not len(table):
        raise ValueError(f"{path} has no rows")
    if twice := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise ValueError(f"{path} has more than one column named {twice[0]!r}: rename one")
    return choose_columns(table.slice(0, SAMPLE_ROWS), wishes, untyped, named)


def _vectors(
    table: pa.Table, choice: Choice, decimal: str | None, mark: str | None, first: int = 0, width: int | None = None
) -> tuple[pa.Table, np.ndarray]:
    """The table, with any numbers that are text in their plain form, and its vectors."""
    if choice.listed:
        pieces = list(cells.vector_pieces(table[choice.names[0]], choice.names[0], first, width))
        return table, pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    texts = {name: table[name] for name in choice.names if cells.is_text(table[name].type)}
    for name, column in cells.with_decimal_points(texts, decimal, mark or ".").items():
        table = table.set_column(table.schema.get_field_index(name), name, column)
    return table, _side_by_side(table, choice.names, first)


def _described(vectors: np.ndarray, choice: Choice) -> str:
    left_out = f", leaving out {listing(choice.left_out)}" if choice.left_out else ""
    return f"{len(vectors):,} vectors of {vectors.shape[1]:,} values from {listing(choice.names)}{left_out}"


def _total_row(table: pa.Table) -> str | None:
    label = (table.column(0)[-1].as_py() or "").strip()
    return label if re.fullmatch(r"(grand )?totals?:?|sum:?", label, re.IGNORECASE) else None


def _side_by_side(table: pa.Table, names: list[str], first: int) -> np.ndarray:
    for name in names:
        kind = table[name].type
        if not (cells.is_text(kind) or cells.is_numeric(kind) or pa.types.is_boolean(kind)):
            raise ValueError(f"column {name!r} holds {kind}, and not numbers")
    return np.ascontiguousarray(np.stack([cells.numbers(table[name], name, first) for name in names]).T)
