"""Numbers and vectors from a table's cells. A cell that is neither is refused with its row."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = re.compile(r"[-+]?(?:(?:\d[\d.,]*|[.,]\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)
_WRAPPERS = r"(?:np|numpy)\.\w+\(|(?:array|tensor|^c)\(|,\s*(?:dtype|device|shape)=[^\]]*$|\)"
_GROUPED = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # as a thousands separator would write it
_PIECE_ROWS = 4096


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.strip()))


def looks_numeric(text: str) -> bool:
    """Whether it is meant as a number, as "(1.5)", "1 200" and "$3" are, and a date or a version is not."""
    bare = re.sub(r"(?<=\d)[\s'](?=\d{3}\b)|[()%$€£¥\u2212]", "", text.strip())
    return is_number(bare) and (bare.count(".") < 2 or bool(re.fullmatch(r"[-+]?\d{1,3}(\.\d{3})+(,\d*)?", bare)))


def is_vector(text: str) -> bool:
    """Whether it starts as a list of numbers does."""
    if bracketed := re.match(
        r"\s*(?:array\(|tensor\(|c(?=\())?[\[({]+\s*(?:(?:np|numpy)\.\w+\()?([^\s,;\])}]+)[\s,;\])}]", text
    ):
        return is_number(bracketed[1]) and text.rstrip()[-1] in "])}"
    parts = text[:400].replace(",", " ").split()[:6]
    return len(parts) > 1 and not looks_numeric(text) and "." in text[:400] and all(map(is_number, parts))


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_numeric_list(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    listed = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return listed and is_numeric(kind.value_type)


def refusal(name: str, row: int, cause: str) -> ValueError:
    return ValueError(f"column {name!r}, row {row} (counting from 0): {cause}")


def vector_pieces(column: pa.ChunkedArray, name: str, first: int = 0, width: int | None = None) -> Iterator[np.ndarray]:
    """A column of lists, or of lists written as text, a few rows at a time. Its first row is numbered `first`."""
    for chunk in column.chunks:
        chunk = getattr(chunk, "storage", chunk)
        step = _PIECE_ROWS if is_text(chunk.type) else max(len(chunk), 1)
        for start in range(0, len(chunk), step):
            lists = chunk.slice(start, step)
            if lists.null_count:
                raise refusal(name, first + _first(lists.is_null()), "the vector is missing")
            lists = _split(lists, name, first) if is_text(lists.type) else lists
            lengths = pc.list_value_length(lists).to_numpy()
            width = width or int(lengths[0])
            if (odd := (lengths != width) | (lengths == 0)).any():
                found = lengths[odd.argmax()]
                cause = f"the vector has {found} values, but those before it have {width}"
                raise refusal(name, first + int(odd.argmax()), cause if found else "the vector is empty")
            yield _floats(lists.flatten(), name, first, width).reshape(-1, width)
            first += len(lists)


def _first(mask: pa.Array) -> int:
    return pc.index(mask, True).as_py()


def _split(texts: pa.Array, name: str, first: int) -> pa.Array:
    if (row := _first(pc.match_substring(texts, "..."))) >= 0:
        cause = "the vector was saved with '...' in place of most values. Save it again as a list, or as Parquet"
        raise refusal(name, first + row, cause)
    texts = pc.ascii_trim_whitespace(texts)
    if (row := _first(pc.and_not(pc.starts_with(texts, "["), pc.ends_with(texts, "]")))) >= 0:
        raise refusal(name, first + row, "the vector is cut off before its closing bracket")
    if re.search(r"\d,\d+\s+-?\d|\d,\d+;", texts[0].as_py()):
        raise refusal(name, first, "the vector mixes commas with another separator. Write it with decimal points")
    if pc.any(pc.ends_with(pc.ascii_rtrim(texts, "]"), ")")).as_py():
        texts = pc.replace_substring_regex(texts, _WRAPPERS, "")
    texts = pc.ascii_trim(texts, "[](){} \t\r\n")
    if pc.all(pc.match_substring(texts, ",")).as_py():
        return pc.split_pattern(texts, ",")
    return pc.ascii_split_whitespace(
        pc.if_else(pc.equal(texts, ""), None, pc.replace_substring(texts, ",", " "))
    ).fill_null([])


def _floats(values: pa.Array, name: str, first: int, width: int) -> np.ndarray:
    """`width` values to a row. Numbers keep their type."""
    if is_text(values.type):
        values = pc.ascii_trim_whitespace(values)
        try:
            values = values.cast(pa.float64())
        except pa.ArrowInvalid as error:
            at = _first_unparsed(values)
            raise refusal(name, first + at // width, f"{values[at].as_py()!r:.40} is not a number") from error
    if values.null_count:
        raise refusal(name, first + _first(values.is_null()) // width, "a value is missing")
    return (values.cast(pa.float64()) if pa.types.is_decimal(values.type) else values).to_numpy(zero_copy_only=False)


def _first_unparsed(texts: pa.Array) -> int:
    low, high = 0, len(texts)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            texts[low:middle].cast(pa.float64())
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low


def numbers(column: pa.ChunkedArray, name: str, first: int = 0) -> np.ndarray:
    """A column of numbers, or of numbers written with decimal points."""
    return _floats(column.combine_chunks(), name, first, 1)


def with_decimal_points(
    columns: dict[str, pa.ChunkedArray], decimal: str | None, usual: str
) -> dict[str, pa.ChunkedArray]:
    """Columns of numbers as text, rewritten with a point and no thousands separator.

    `decimal` is the mark if the user gave it. `usual` is the one that files with this delimiter mostly have.
    """
    decimal = decimal or _decimal_mark(columns, usual)
    other, rewritten = ",."[decimal == ","], {}
    for name, column in columns.items():
        if _holds(column, other):
            grouped = pc.match_substring_regex(
                column, rf"^\s*[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{decimal}\d*)?\s*$"
            )
            if (row := _first(pc.and_not(pc.match_substring(column, other), grouped))) >= 0:
                raise refusal(
                    name, row, f"{column[row].as_py()!r:.40} is not a number with the decimal mark {decimal!r}"
                )
            column = pc.replace_substring(column, other, "")
        rewritten[name] = pc.replace_substring(column, ",", ".") if decimal == "," else column
    return rewritten


def _holds(column: pa.ChunkedArray, mark: str) -> bool:
    if not any(mark.encode() in (chunk.buffers()[2] or pa.py_buffer(b"")).to_pybytes() for chunk in column.chunks):
        return False  # much faster than asking each cell
    return bool(pc.any(pc.match_substring(column, mark)).as_py())


def _decimal_mark(columns: dict[str, pa.ChunkedArray], usual: str) -> str:
    if usual == "." and not any(_holds(column, ",") for column in columns.values()):
        return "."
    doubtful = None
    for name, column in columns.items():
        cells = pc.ascii_trim_whitespace(column)
        marked, grouped = (
            pc.match_substring_regex(cells, r"^[^.,]*[.,][^.,]*$|\..*,|,.*\."),
            pc.match_substring_regex(cells, _GROUPED),
        )
        if (row := _first(pc.and_not(marked, grouped))) >= 0:
            return re.findall("[.,]", cells[row].as_py())[-1]
        if doubtful is None and (row := _first(grouped)) >= 0:
            doubtful = refusal(
                name,
                row,
                f"the mark in {cells[row].as_py()!r} may be for thousands. Pass --decimal . or --decimal ,",
            )
    if doubtful:
        raise doubtful
    return usual


def sortable(column: pa.ChunkedArray, name: str, decimal: str | None) -> np.ndarray:
    """Numbers or dates, for weights, priorities and labels. Other text stays text."""
    if column.null_count:
        raise refusal(name, _first(column.is_null()), "the value is missing")
    if not is_text(column.type):
        return column.to_numpy()
    if is_number(column[0].as_py()):
        return numbers(with_decimal_points({name: column}, decimal, ".")[name], name)
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            return column.cast(kind).to_numpy()
    return column.to_numpy()
