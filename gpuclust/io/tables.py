"""A user's file as vectors, with the rest of its columns beside them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuclust.io import cells
from gpuclust.io.columns import SAMPLE_ROWS, Choice, choose_columns, find_column, listing
from gpuclust.io.delimited import read_delimited
from gpuclust.io.json_lines import read_json_lines

PARQUET, DELIMITED, JSON_LINES = (".parquet", ".pq"), (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson", ".json")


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


def shards_of(folder: Path, endings: Sequence[str]) -> list[Path]:
    """In their natural order, with part-2 before part-10. Names that start with . or _ are passed over."""

    def natural(path: Path) -> list:
        return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", path.as_posix()))]

    found = (path for path in folder.rglob("*") if path.suffix.lower() in endings and path.is_file())
    shown = (path for path in found if not any(part[0] in "._" for part in path.relative_to(folder).parts))
    return sorted(shown, key=natural)


def read_table(
    path: Path,
    columns: Sequence[str] = (),
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    usual_columns: Sequence[str] = (),
) -> Table:
    """`usual_columns` stand in for `columns` if the file has them."""
    ending, notes, named, mark = path.suffix.lower(), [], True, None
    try:
        if path.is_dir() or ending in PARQUET:
            table = _read_parquet(path)
        elif ending in JSON_LINES:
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
    if not len(table):
        raise ValueError(f"{path} has no rows")

    if not columns and set(usual_columns) <= set(table.column_names):
        columns = usual_columns
    choice = choose_columns(table.slice(0, SAMPLE_ROWS), columns, untyped=mark is not None, named=named)
    if choice.listed:
        vectors = np.concatenate(list(cells.vector_pieces(table[choice.names[0]], choice.names[0])))
    else:
        texts = {name: table[name] for name in choice.names if cells.is_text(table[name].type)}
        for name, column in cells.with_decimal_points(texts, decimal, mark or ".").items():
            table = table.set_column(table.schema.get_field_index(name), name, column)
        vectors = _side_by_side(table, choice.names)
        if mark and (total := _total_row(table)):
            raise ValueError(f"the last row of {path} is labelled {total!r}, and would be clustered. Remove it")
    left_out = f", leaving out {listing(choice.left_out)}" if choice.left_out else ""
    notes.append(f"{len(table):,} vectors of {vectors.shape[1]:,} values from {listing(choice.names)}{left_out}")
    return Table(
        path, vectors, choice, table.schema, lambda names: iter([table.select(names) if names else table]), notes
    )


def _total_row(table: pa.Table) -> str | None:
    label = (table.column(0)[-1].as_py() or "").strip()
    return label if re.fullmatch(r"(grand )?totals?:?|sum:?", label, re.IGNORECASE) else None


def _side_by_side(table: pa.Table, names: list[str]) -> np.ndarray:
    for name in names:
        kind = table[name].type
        if not (cells.is_text(kind) or cells.is_numeric(kind) or pa.types.is_boolean(kind)):
            raise ValueError(f"column {name!r} holds {kind}, and not numbers")
    return np.ascontiguousarray(np.stack([cells.numbers(table[name], name) for name in names]).T)


def _read_parquet(path: Path) -> pa.Table:
    files = shards_of(path, PARQUET) if path.is_dir() else [path]
    if not files:
        raise ValueError(f"{path} holds no .parquet or .npy files")
    tables = []
    for file in files:
        try:
            table = pq.ParquetFile(file).read()
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{file} is not a whole Parquet file ({error})") from error
        for folder in file.relative_to(path).parts[:-1]:  # a partitioned data set keeps columns in its folders' names
            name, is_column, value = map(unquote, folder.partition("="))
            if is_column and name not in table.column_names:
                table = table.append_column(name, pa.repeat(value, len(table)))
        tables.append(table)
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"the shards of {path} do not have the same columns ({error})") from error
