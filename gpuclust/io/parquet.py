"""A Parquet file, or a folder of them, as one table: whole, or a batch at a time."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from gpuclust.io.files import shards_of

PARQUET = (".parquet", ".pq")
_BATCH_BYTES = 1 << 22


class ParquetShards:
    def __init__(self, path: Path) -> None:
        self.path, self._files = path, shards_of(path, PARQUET) if path.is_dir() else [path]
        if not self._files:
            raise ValueError(f"{path} holds no .parquet or .npy files")
        pairs = [pair for file in self._files for pair in self._partition(file).items()]
        texts = {name for name, value in pairs if not re.fullmatch(r"0|-?[1-9]\d{0,17}", value)}
        self._numbered = {name for name, _ in pairs} - texts
        schemas, self.decoded_bytes, rows, self._ranges = {}, 0, 0, {}
        for file in self._files:
            with self._opened(file) as reader:
                schema, self._ranges[file] = _without_range(reader.schema_arrow, len(self._files) == 1)
                if reader.metadata.num_rows:  # an empty shard's types are often guesses
                    schemas[file] = self._completed(file, schema.empty_table(), 0).schema
                groups = [reader.metadata.row_group(g) for g in range(reader.num_row_groups)]
                chunks = (group.column(c) for group in groups for c in range(group.num_columns))
                self.decoded_bytes += sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
                rows += reader.metadata.num_rows
        self._batch_rows = max(_BATCH_BYTES * rows // max(self.decoded_bytes, 1), 1)
        if not schemas:
            raise ValueError(f"{path} has no rows")
        self._files, (first, *others) = list(schemas), schemas.values()
        try:
            self.schema = pa.unify_schemas([first, *others], promote_options="permissive") if others else first
        except pa.ArrowException as error:
            raise ValueError(f"the shards of {path} do not have the same columns ({error})") from error

    def read(self) -> pa.Table:
        tables = []
        for file in self._files:
            with self._opened(file) as reader:
                tables.append(self._conformed(file, reader.read(), None, 0))
        return pa.concat_tables(tables)

    def batches(self, names: Sequence[str] | None) -> Iterator[pa.Table]:
        for file in self._files:
            with self._opened(file, buffer_size=1 << 20, pre_buffer=False) as reader:
                own, first = names and [name for name in names if name in reader.schema_arrow.names], 0
                for batch in reader.iter_batches(self._batch_rows, columns=own or None):
                    yield self._conformed(file, pa.Table.from_batches([batch]), names, first)
                    first += len(batch)

    def head(self, count: int) -> pa.Table:
        head = self.schema.empty_table()
        for batch in self.batches(None):
            if len(head := pa.concat_tables([head, batch])) >= count:
                break
        return head

    @contextmanager
    def _opened(self, file: Path, **options: object) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(file, **options) as reader:
                yield reader
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{file} is not a whole Parquet file ({error})") from error

    def _completed(self, file: Path, table: pa.Table, first: int) -> pa.Table:
        """With the columns that are kept elsewhere: in pandas' metadata, and in the names of a partition's folders."""
        for name, values in self._ranges[file].items():
            table = table.append_column(name, pa.array(values[first : first + len(table)], pa.int64()))
        for name, value in self._partition(file).items():
            if name not in table.column_names:
                table = table.append_column(
                    name, pa.repeat(int(value) if name in self._numbered else value, len(table))
                )
        for place, field in enumerate(table.schema):  # few of Arrow's functions take these
            if plain := {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(field.type):
                table = table.set_column(place, field.name, table.column(place).cast(plain))
        return table

    def _partition(self, file: Path) -> dict[str, str]:
        folders = (folder.partition("=") for folder in file.relative_to(self.path).parts[:-1])
        return {unquote(name): unquote(value) for name, is_column, value in folders if is_column}

    def _conformed(self, file: Path, table: pa.Table, names: Sequence[str] | None, first: int) -> pa.Table:
        table = self._completed(file, table, first)
        schema = pa.schema([self.schema.field(name) for name in names]) if names else self.schema
        if table.schema.equals(schema):
            return table.replace_schema_metadata(schema.metadata)
        columns = [
            table[f.name].cast(f.type) if f.name in table.column_names else pa.nulls(len(table), f.type) for f in schema
        ]
        return pa.Table.from_arrays(columns, schema=schema)


def _without_range(schema: pa.Schema, alone: bool) -> tuple[pa.Schema, dict[str, range]]:
    """pandas keeps an index of evenly spaced integers in its metadata alone. If those are ids, they become a column."""
    if not (pandas := schema.pandas_metadata):
        return schema, {}
    ranges, stored = {}, [index for index in pandas["index_columns"] if isinstance(index, str)]
    for index in (index for index in pandas["index_columns"] if isinstance(index, dict)):
        if index["name"] is not None or (alone and (index["start"], index["step"]) != (0, 1)):
            field = "__index_level_0__" if index["name"] in (None, *schema.names) else str(index["name"])
            ranges[field] = range(index["start"], index["stop"], index["step"])
            described = {"name": index["name"], "field_name": field, "pandas_type": "int64", "numpy_type": "int64"}
            pandas["columns"].append(described | {"metadata": None})
    pandas["index_columns"] = [*stored, *ranges]
    if [level["pandas_type"] for level in pandas.get("column_indexes", [])] not in (["unicode"], ["object"]):
        pandas["column_indexes"] = []  # or pandas would try to read the new columns' names as numbers
    return schema.with_metadata(schema.metadata | {b"pandas": json.dumps(pandas)}), ranges
