"""CSV and TSV files, read as text so that every cell stays as it was written."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from clevercsv.detect import Detector

from gpuclust.io.cells import is_number, is_vector

_HEAD_RECORDS, _SAMPLE_CHARACTERS = 200, 40_000
_BLOCK_BYTES = 1 << 25


class Delimited(NamedTuple):
    table: pa.Table
    delimiter: str
    named: bool  # whether the file has a header
    title_lines: int


def read_delimited(path: Path, header: bool | None, delimiter: str | None) -> Delimited:
    csv.field_size_limit(_BLOCK_BYTES)
    with path.open(encoding="utf-8-sig", newline="") as file:
        sample = file.read(_SAMPLE_CHARACTERS) + file.readline()
        if not sample.strip():
            raise ValueError(f"{path} is empty")
        delimiter, quoted = _dialect(sample, delimiter or ("\t" if "\t" in sample and path.suffix == ".tsv" else None))
        file.seek(0)
        reader = csv.reader(file, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE)
        head = list(islice(((record, reader.line_num) for record in reader), _HEAD_RECORDS))

    records, ends = [record for record, _ in head], [0, *(line for _, line in head)]
    first = _after_title(records)
    below = [record for record in records[first + 1 :] if _filled(record)]
    row_names = bool(below) and all(len(record) == len(records[first]) + 1 for record in below)  # as R writes them
    body = [record[row_names:] for record in below if len(record) == len(records[first]) + row_names]
    named = _is_header(path, records[first], body) if header is None else header
    row_names &= named and any(record[-1].strip() for record in below)
    if not named and any(is_number(cell) for record in records[:first] for cell in record):
        raise ValueError(f"{path} starts with a row that is shorter than those below it")
    names = records[first] if named else [f"column{place}" for place in range(len(records[first]))]
    names = [name or f"Unnamed: {place}" * (names.count("") > 1) for place, name in enumerate(names)]
    names = [""] * row_names + names
    table = _read(path, names, ends[first + named], delimiter, quoted)
    return Delimited(table, delimiter, named, sum(map(bool, map(_filled, records[:first]))))


def _dialect(sample: str, delimiter: str | None) -> tuple[str, bool]:
    """The delimiter, and whether quotes enclose cells."""
    sample = re.sub(r"\[[^\[\]\t;|\"]{20,}(\]|$)", "[0, 0]", sample)  # long vectors slow it, and tell it nothing
    sample = sample[: sample.rfind('"')] if sample.count('"') % 2 and len(sample) > 200 else sample
    dialect = Detector().detect(sample, delimiters=[delimiter] if delimiter else list(",;\t|"))
    spaced = len(sample.strip().partition("\n")[0].split()) > 1 and not is_vector(sample.strip().partition("\n")[0])
    delimiter = delimiter or (dialect and dialect.delimiter) or (" " if spaced and "[" not in sample else ",")
    return delimiter, not (delimiter == "\t" and dialect and not dialect.quotechar and '"' in sample)


def _filled(record: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in record)


def _after_title(records: list[list[str]]) -> int:
    """The first record that is about as full as those below it."""
    shapes = Counter(len(record) for record in records if _filled(record))
    width = max(shapes, key=lambda length: (shapes[length], length), default=0)
    fullest = max((_filled(record) for record in records if len(record) == width), default=0)

    def belongs(record: list[str]) -> bool:  # pandas leaves the index's name empty
        return bool(_filled(record)) and _filled(record) + (not record[0].strip()) > fullest / 2

    return next((place for place, record in enumerate(records) if belongs(record)), 0)


def _is_header(path: Path, first: list[str], body: list[list[str]]) -> bool:
    if any(map(is_vector, first)):
        return False
    columns = [[record[place] for record in body if record[place].strip()] for place in range(len(first))]
    numeric = [place for place, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) > len(cells)]
    tops = [first[place].strip() for place in numeric]
    numbers = [top for top in tops if is_number(top)]
    if not numbers or any(cells and is_vector(cells[0]) for cells in columns):
        return not all(map(is_number, first))
    if not all(top.isdigit() for top in numbers) or len(set(numbers)) < len(numbers):
        return False
    if len(numbers) < len(tops) or (len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))):
        return True  # pandas numbers unnamed columns
    if all(cell.strip().lstrip("-").isdigit() for place in numeric for cell in columns[place]) and len(tops) == len(
        first
    ):
        return False
    raise ValueError(f"the first row of {path} could be a header or data: pass --header or --no-header")


def _read(path: Path, names: list[str], skipped: int, delimiter: str, quoted: bool) -> pa.Table:
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f"{delimiter} \t"):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, skip_rows=skipped, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if quoted else False,
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise ValueError(f"{path} has no rows" if "Empty CSV" in str(error) else f"{path}: {error}") from error
        row = ragged[0]
        raise ValueError(
            f"record {row.number} of {path} has {row.actual_columns} cells between {delimiter!r}, where the first has "
            f"{row.expected_columns}: {row.text!r:.60}. Look for a stray quote, or pass --delimiter"
        ) from error
    if len(table) and "\n" in (table.column(len(names) - 1)[-1].as_py() or "") and not _ends_in_quote(path):
        raise ValueError(f"{path} has a quote in row {len(table) - 1} that is never closed")
    blank = pa.repeat(True, len(table))
    for column in table.columns:
        if pc.any(blank).as_py():
            blank = pc.and_(blank, pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True))
    return table.filter(pc.invert(blank)) if pc.any(blank).as_py() else table


def _ends_in_quote(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(file.seek(0, io.SEEK_END) - 4096, 0))
        return file.read().rstrip().endswith(b'"')
