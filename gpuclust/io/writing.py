"""Results written beside the rows that they belong to."""

import json
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from gpuclust.io import cells
from gpuclust.io.files import write_whole
from gpuclust.io.json_lines import lines_of
from gpuclust.io.tables import DELIMITED, JSON_LINES, Table

_TEXT_ROWS = 4096
_FORMULA, _HARMLESS = r"^\s*[-+=@]|^[\t\r]", r"^\s*[-+][\d\s.,eE+-]*%?$"


def write_results(
    path: Path,
    source: Table | None,
    results: Mapping[str, Any],
    chosen: np.ndarray | None = None,
    verbatim: bool = False,
) -> list[str]:
    """The source's rows, or those under the mask `chosen`, with a column for each result. Returns notes."""
    taken = [] if source is None else source.schema.names
    names = {name: _unused(name, taken) for name in results}
    notes = [
        f"the input has a column {name!r}, so the new one is {new!r}" for name, new in names.items() if new != name
    ]
    added = pa.table({names[name]: values for name, values in results.items()})
    chosen = np.ones(len(added), bool) if chosen is None else chosen
    ending, batches = path.suffix.lower(), _joined(source, added, chosen, typed=path.suffix.lower() not in DELIMITED)

    def write(file: BinaryIO) -> None:
        if ending in DELIMITED:
            if count := _write_delimited(file, batches, "\t" if ending == ".tsv" else ",", verbatim):
                notes.append(
                    f"put ' before {count:,} cell(s) that a spreadsheet would run as a formula (see --verbatim)"
                )
        elif ending not in JSON_LINES:
            _write_parquet(file, batches)
        elif source is not None and source.path.suffix.lower() in JSON_LINES:  # its own lines, to the letter
            for (_, line), extra, wanted in zip(lines_of(source.path), _json_lines(iter([added])), chosen, strict=True):
                file.write(f"{line[:-1]}, {extra[1:]}\n".encode() * bool(wanted))
        else:
            file.writelines(f"{line}\n".encode() for line in _json_lines(batches))

    write_whole(path, write)
    return notes


def _unused(name: str, taken: list[str]) -> str:
    return _unused(f"new_{name}", taken) if name in taken else name


def _joined(source: Table | None, added: pa.Table, chosen: np.ndarray, typed: bool) -> Iterator[pa.Table]:
    """With `typed`, vectors that were text become numbers."""
    start = 0
    for batch in [pa.table({"row": np.arange(len(added))})] if source is None else source.batches(None):
        some = slice(start, start + len(batch))
        for place, name in enumerate(source.choice.names if source and typed else []):
            if source is not None and cells.is_text(batch[name].type):
                values = np.asarray(source.vectors[some])
                column = (
                    pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
                    if source.choice.listed
                    else pa.array(values[:, place])
                )
                batch = batch.set_column(batch.schema.get_field_index(name), name, column)
        for name, column in zip(added.column_names, added[some].columns, strict=True):
            batch = batch.append_column(name, column)
        yield batch if chosen[some].all() else batch.filter(chosen[some])
        start = some.stop


def _write_parquet(file: BinaryIO, batches: Iterator[pa.Table]) -> None:
    first = next(batches)
    flat = [
        field.name for field in first.schema if not (pa.types.is_nested(field.type) or pa.types.is_floating(field.type))
    ]
    with pq.ParquetWriter(file, first.schema, use_dictionary=flat) as writer:  # a dictionary of floats only costs time
        for batch in chain([first], batches):
            writer.write_table(batch, row_group_size=1 << 16)


def _pieces(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    return (batch.slice(start, _TEXT_ROWS) for batch in batches for start in range(0, max(len(batch), 1), _TEXT_ROWS))


def _write_delimited(file: BinaryIO, batches: Iterator[pa.Table], delimiter: str, verbatim: bool) -> int:
    """Returns how many cells were marked as text."""
    marked = 0

    def as_text(column: Any) -> Any:
        nonlocal marked
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if not cells.is_text(column.type):
            plain = (
                cells.is_numeric(column.type) or pa.types.is_boolean(column.type) or pa.types.is_temporal(column.type)
            )
            if plain or pa.types.is_nested(getattr(column.type, "storage_type", column.type)):
                return column if plain else _json_texts(column)
            column = pa.array([None if cell is None else _as_text(cell) for cell in column.to_pylist()], pa.string())
        if verbatim:
            return column
        column = column.cast(pa.string())
        formulas = pc.and_not(*(pc.match_substring_regex(column, rule) for rule in (_FORMULA, _HARMLESS)))
        marked += (count := pc.sum(formulas).as_py() or 0)
        return pc.if_else(formulas, pc.binary_join_element_wise("'", column, ""), column) if count else column

    names = None
    for place, piece in enumerate(_pieces(batches)):
        names = names or as_text(pa.array(piece.column_names)).to_pylist()
        options = pyarrow.csv.WriteOptions(include_header=not place, delimiter=delimiter)
        pyarrow.csv.write_csv(pa.table(list(map(as_text, piece.columns)), names), file, options)
    return marked


def _json_texts(column: pa.ChunkedArray) -> pa.Array:
    """Each cell as JSON, or null. A number that is not finite is null too, and bytes are in hexadecimal."""
    array = column.combine_chunks()
    array = getattr(array, "storage", array) if cells.is_numeric_list(array.type) else array
    if cells.is_numeric_list(array.type):
        lists = array.cast(pa.list_(pa.string()))
        if pc.all(pc.is_finite(array.flatten().cast(pa.float64(), safe=False)), skip_nulls=False).as_py():
            return pc.binary_join_element_wise("[", pc.binary_join(lists, ", "), "]", "")
    if cells.is_numeric(array.type):
        return pc.if_else(pc.is_finite(array.cast(pa.float64(), safe=False)), array.cast(pa.string()), None)
    return pa.array([None if cell is None else _json(cell) for cell in array.to_pylist()], pa.string())


def _json(cell: Any) -> str:
    text = json.dumps(cell, ensure_ascii=False, default=_as_text)
    if "NaN" in text or "Infinity" in text:
        return json.dumps(json.loads(text, parse_constant=lambda _: None), ensure_ascii=False)
    return text


def _as_text(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def _json_lines(batches: Iterator[pa.Table]) -> Iterator[str]:
    for piece in _pieces(batches):
        fields = [
            pc.binary_join_element_wise(
                json.dumps(name, ensure_ascii=False), _json_texts(column).fill_null("null"), ": "
            )
            for name, column in zip(piece.column_names, piece.columns, strict=True)
        ]
        yield from (f"{{{line}}}" for line in pc.binary_join_element_wise(*fields, ", ").to_pylist())
