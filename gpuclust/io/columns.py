"""Which columns of a table hold the vector."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpuclust.io.cells import is_numeric, is_numeric_list, is_text, is_vector, looks_numeric

SAMPLE_ROWS = 200
_ID_WORDS = r"id|ids|idx|index|key|pk|uid|uuid|guid|row|rowid|rownum|no|nr|label|labels|target|class|cluster|unnamed"
_ID_NAME = re.compile(rf"(^|.* )({_ID_WORDS})( \d+)?|(id|index|row) .*|#|", re.IGNORECASE)
_OUR_RESULTS = re.compile(
    r"(new_)*(distance|(second_|third_)?membership|probability|outlier_score|duplicate_of|cluster_\d+)"
)
_MISSING = ("", "na", "n/a", "#n/a", "null", "none", "-", "?")
_LEAST_FAMILY = 3


class Wishes(NamedTuple):
    columns: Sequence[str] = ()  # names or patterns that the user gave
    usual: Sequence[str] = ()  # those of a saved model, which count if the table has them all
    spared: Sequence[str] = ()  # columns with another job, such as weights


class Choice(NamedTuple):
    names: list[str]
    listed: bool  # whether it is one column of vectors
    left_out: Sequence[str] = ()  # numeric columns that look like ids or labels


def listing(names: Sequence[str], most: int = 8) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown if len(shown) <= most else [*shown[: most - 2], "...", shown[-1]])


def find_column(names: Sequence[str], wanted: str) -> str:
    """Spaces and case count only if they tell two columns apart."""
    found = [name for name in names if name == wanted]
    found = found or [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    if len(found) != 1:
        raise ValueError(
            f"there are {len(found) or 'no'} columns named {wanted!r}. The columns are {listing(names, 20)}"
        )
    return found[0]


def choose_columns(head: pa.Table, wishes: Wishes, untyped: bool, named: bool) -> Choice:
    """From a table's first rows. If it is `untyped`, text may be numbers. Without `named`, the names are made up."""
    names = head.column_names
    cells = [
        [cell for cell in column.to_pylist() if cell is not None] if _is_flat(column.type) else []
        for column in head.columns
    ]
    vectors = [
        name
        for name, column, own in zip(names, head.columns, cells, strict=True)
        if is_numeric_list(column.type) or (is_text(column.type) and 2 * sum(map(is_vector, own)) > len(own))
    ]
    if wanted := wishes.columns or (wishes.usual if set(wishes.usual) <= set(names) else ()):
        chosen = list(dict.fromkeys(name for pattern in wanted for name in _matches(names, pattern)))
        chosen = list(wishes.usual) if set(chosen) == set(wishes.usual) else chosen  # in the model's order
        if len(chosen) > 1 and (lists := [name for name in chosen if name in vectors]):
            raise ValueError(f"{lists[0]!r} holds whole vectors, so it must be the only --column")
        return Choice([find_column(names, name) for name in chosen], chosen[0] in vectors)
    if len(vectors) > 1:
        raise ValueError(f"several columns hold vectors. Pick one with --column: {listing(vectors, 20)}")
    if vectors:
        return Choice(vectors, True)
    spared = {name.strip().casefold() for name in wishes.spared}
    rest = {name: own for name, own in zip(names, cells, strict=True) if name.strip().casefold() not in spared}
    known = {
        name: [text for cell in own if (text := str(cell).strip()).lower() not in _MISSING]
        for name, own in rest.items()
    }
    numeric = {
        name: own
        for name, kind in zip(names, head.schema.types, strict=True)
        if (own := known.get(name)) is not None
        and (is_numeric(kind) or (untyped and 2 * sum(map(looks_numeric, own)) > len(own)))
    }
    choice = _features(numeric, names, named, (head.schema.pandas_metadata or {}).get("index_columns", []))
    # One number beside other columns is seldom what was meant: more likely the vector is in a form that is not read.
    if len(choice.names) == 1 and (others := [name for name in rest if name not in numeric]):
        raise ValueError(
            f"the only feature found is {choice.names[0]!r}, and no list of numbers in {listing(others)}. "
            "If that is right, name it with --column"
        )
    return choice


def _is_flat(kind: pa.DataType) -> bool:
    return is_text(kind) or is_numeric(kind)


def _matches(names: list[str], pattern: str) -> list[str]:
    if pattern not in names and "," in pattern:
        return [name for part in pattern.split(",") for name in _matches(names, part)]
    return (pattern not in names and fnmatch.filter(names, pattern)) or [find_column(names, pattern)]


def _features(numeric: dict[str, list[str]], names: list[str], named: bool, index: list) -> Choice:
    """The numeric columns, less the ids. A numbered family such as e0, e1, e2 must stand alone."""
    integers = {name: cells for name, cells in numeric.items() if all(re.fullmatch(r"-?\d+", cell) for cell in cells)}
    ids = [name for name in numeric if name in index or _is_id(name, integers.get(name), "cluster" in " ".join(names))]
    features = [name for name in numeric if name not in ids]
    if not features:
        raise ValueError(
            f"no column holds vectors, or numbers other than ids. Name them with --column: {listing(names, 20)}"
        )
    families = defaultdict(list)
    for name in names if named else []:
        if (numbered := re.fullmatch(r"(.*?)\d+", name.strip())) and name not in ids:
            families[numbered[1]].append(name)
    stem, family = max(families.items(), key=lambda item: len(set(item[1]) & set(features)), default=("", []))
    if len(set(family) & set(features)) >= _LEAST_FAMILY:
        if others := [name for name in features if name not in family]:
            raise ValueError(
                f"the vector could be {listing(family, 3)}, or could take in {listing(others)} too. "
                f"Name its columns, as in --column '{stem}[0-9]*'"
            )
        features = family  # with any that is too spoilt to look numeric, which is then refused with its row
    elif serials := [name for name in features if len(features) > 1 and _all_different(integers.get(name))]:
        raise ValueError(
            f"{listing(serials)} could be an id. Name the features with --column, from {listing(features, 20)}"
        )
    return Choice([find_column(names, name) for name in features], False, ids)


def _is_id(name: str, integers: list[str] | None, clustered: bool) -> bool:
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+|[^\W_]+|#", name))
    if (clustered and _OUR_RESULTS.fullmatch(name)) or re.fullmatch(
        rf"({_ID_WORDS})( 0)?|.* id|", words, re.IGNORECASE
    ):
        return True
    if integers is None:
        return False
    counting = len(integers) > 3 and (np.diff(np.array(list(map(int, integers)), object)) == 1).all()
    return bool(
        _ID_NAME.fullmatch(words)
        or name.lower().endswith("id")
        or counting
        or any(re.match(r"0\d", cell) for cell in integers)
    )


def _all_different(integers: list[str] | None) -> bool:
    return integers is not None and len(set(integers)) == len(integers) > 3
