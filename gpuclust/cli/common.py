"""The options and steps that the commands share: reading the input, writing a table, and speaking."""

import argparse
import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a .npy, .parquet, .csv, .tsv or .jsonl file, or a folder of shards")
    add = parser.add_argument_group("reading a table").add_argument
    add(
        "--column",
        action="append",
        default=[],
        metavar="NAME",
        help="the vector's column; or its numeric columns, as a,b,c or 'e*'",
    )
    add("--header", action=argparse.BooleanOptionalAction, help="whether a CSV file's first row names the columns")
    add("--delimiter", type=_delimiter, metavar="C", help="between a CSV file's cells, such as ';' or tab")
    add("--decimal", choices=[".", ","], metavar="C", help="a CSV file's decimal mark: . or ,")
    parser.add_argument("--max-memory", metavar="SIZE", help="a cap on working memory, such as 2GB")
    parser.set_defaults(refuse=parser.error)


def add_output(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help=f"a .parquet, .csv, .tsv, .jsonl or .npy file for {what}"
    )
    parser.add_argument(
        "--verbatim", action="store_true", help="in a CSV file, put no ' before text that looks like a formula"
    )
    add_voice(parser)


def add_voice(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors, and --json")


def _delimiter(text: str) -> str:
    if len(text := "\t" if text in ("tab", "\\t") else text) != 1:
        raise argparse.ArgumentTypeError("it must be one character, or tab")
    return text


def placement(args: argparse.Namespace) -> dict[str, Any]:
    return {"device": args.device, "max_memory": args.max_memory, "verbose": not args.quiet and sys.stderr.isatty()}


def note(args: argparse.Namespace, lines: Sequence[str]) -> None:
    for line in [] if args.quiet else lines:
        print(f"gpuclust: {line}", file=sys.stderr)


def read_input(
    args: argparse.Namespace, precomputed: bool = False, usual_columns: Sequence[str] = ()
) -> tuple[Any, Any]:
    """The vectors, and the `Table` that they came from unless the input is a bare array."""
    from gpuclust.backends.host import free_host_memory
    from gpuclust.data.memory import parse_size
    from gpuclust.io.npy import holds_npy, read_graph, read_npy_shards

    path, is_graph = args.input, args.input.suffix.lower() == ".npz"
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    if not (is_graph or holds_npy(path)):
        from gpuclust.io.columns import Wishes
        from gpuclust.io.tables import read_table

        jobs = (getattr(args, name, None) for name in ("weights", "priority", "text", "labels"))
        wishes = Wishes(args.column, usual_columns, [str(job) for job in jobs if job])
        room = min(parse_size(args.max_memory) or math.inf, free_host_memory() // 2)
        table = read_table(path, wishes, args.header, args.delimiter, args.decimal, room)
        note(args, table.notes)
        return table.vectors, table
    if args.column:
        raise ValueError(f"{path} has no named columns for --column")
    if is_graph and not precomputed:
        raise ValueError(f"{path} is not a .npy file of rows. If it is a sparse graph, add --metric precomputed")
    return (read_graph if is_graph else read_npy_shards)(path), None


def read_for(model: Any, args: argparse.Namespace) -> tuple[Any, Any]:
    """As `read_input`, with the columns that a saved model was fitted on, in its order."""
    saved = getattr(model, "_table", {"columns": list(getattr(model, "feature_names_in_", [])), "listed": False})
    X, table = read_input(args, model.metric == "precomputed", saved["columns"])
    by_name = table and not (args.column or saved["listed"] or table.choice.listed)
    if by_name and (missing := [name for name in saved["columns"] if name not in table.schema.names]):
        raise ValueError(f"{args.input} lacks the model's column {missing[0]!r}. Name the new ones with --column")
    return X, table


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on this Dask cluster, whose workers can read .npy input"
    )


@contextmanager
def on_cluster(args: argparse.Namespace, X: Any, table: Any) -> Iterator[Any]:
    """X, or with --scheduler a Dask array of it. Workers read .npy files themselves, and are sent a table's vectors."""
    if args.scheduler is None:
        yield X
        return
    try:
        from distributed import Client

        from gpuclust.io.dask_arrays import dask_array
        from gpuclust.sharding.cluster import large_arguments
    except ImportError as error:
        raise ValueError('--scheduler needs Dask: pip install "dask[array,distributed]"') from error
    with Client(args.scheduler, timeout=10) as client:
        if not (workers := sum(client.nthreads().values())):
            raise ValueError(f"the scheduler at {args.scheduler} has no workers")
        with large_arguments():
            yield dask_array(X if table else args.input, workers)


def column_of(args: argparse.Namespace, table: Any, name: str | None) -> Any:
    if name is not None and table is None:
        raise ValueError(f"{args.input} has no named columns, so it has no {name!r}")
    return None if name is None else table.column(name)


def per_row(args: argparse.Namespace, table: Any, source: Path) -> Any:
    """A value for each row, from a .npy file or else from the input's column of this name."""
    from gpuclust.io.npy import read_npy

    if source.suffix == ".npy" or table is None:
        return read_npy(source)
    from gpuclust.io.cells import sortable

    return sortable(table.column(str(source)), str(source), args.decimal)


def write_output(
    args: argparse.Namespace, table: Any, bare: Any, results: Mapping[str, Any], chosen: Any = None
) -> None:
    """A .npy file takes `bare`. The others take the input's rows, with the results beside them."""
    if args.output.suffix.lower() == ".npy":
        from gpuclust.io.npy import write_npy

        write_npy(args.output, bare)
    else:
        from gpuclust.io.writing import write_results

        note(args, write_results(args.output, table, results, chosen, args.verbatim))


def write_picture(path: Path, figure: Any) -> None:
    from gpuclust.io.files import write_whole

    write_whole(path, lambda file: figure.savefig(file, format=path.suffix[1:].lower(), dpi=150))


def print_json(value: Any) -> None:
    """A number that is not finite becomes null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)))
