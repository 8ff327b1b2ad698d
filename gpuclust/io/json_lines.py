"""JSON Lines files, with every value kept as it was written."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jiter
import numpy as np
import pyarrow as pa

_LONG_LIST = 16


def lines_of(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    with path.open(encoding="utf-8-sig") as file:
        yield from ((number, line.strip()) for number, line in enumerate(file, 1) if not line.isspace())


def read_json_lines(path: Path) -> pa.Table:
    records = []
    for number, line in lines_of(path):
        try:
            record = jiter.from_json(line.encode())
        except ValueError as error:
            raise ValueError(f"line {number} of {path} is not a whole JSON value ({error})") from error
        if not isinstance(record, dict):
            raise ValueError(
                f"line {number} of {path} is not a JSON object. Write one a line, as lines=True does in pandas"
            )
        records.append({key: _packed(value) for key, value in record.items()})
    names = dict.fromkeys(key for record in records for key in record)
    return pa.table({name: _column([record.get(name) for record in records]) for name in names})


def _packed(value: Any) -> Any:
    """A Python float takes four times the room."""
    long = isinstance(value, list) and len(value) > _LONG_LIST and set(map(type, value)) == {float}
    return np.array(value) if long else value


def _column(values: list) -> pa.Array:
    """Values that no one type can hold become JSON text."""
    try:
        column = pa.array(values)
        if {bool, float} <= set(map(type, values)) or "struct<>" in str(column.type):
            raise TypeError("Arrow turns such flags into numbers, and Parquet cannot store an empty object")
        return column
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array(
            [v if isinstance(v, str | None) else json.dumps(v, ensure_ascii=False, default=list) for v in values]
        )
