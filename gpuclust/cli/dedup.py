"""Drop the near-duplicates among the rows of a file."""

import argparse
import time
from typing import Any

import gpuclust
from gpuclust.cli import common
from gpuclust.cli.methods import OPTIONS

_REVIEWED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--min-similarity", required=True, **OPTIONS["min_similarity"])
    common.add_output(parser, "the rows that are kept")
    add("--all-rows", action="store_true", help="write every row, with the one that it duplicates")
    add("--priority", **OPTIONS["priority"])
    add("--text", metavar="COLUMN", help="a column of text, to show with the loosest groups")
    common.add_scheduler(parser)
    common.add_input(parser)


def run(args: argparse.Namespace) -> int:
    from gpuclust.io.files import TABLES, check_outputs

    check_outputs([(args.output, TABLES)], [args.input, args.priority or args.input])
    X, table = common.read_input(args)
    priority = args.priority and common.per_row(args, table, args.priority)
    return deduplicate(args, X, table, common.column_of(args, table, args.text), priority, args.all_rows)


def deduplicate(args: argparse.Namespace, X: Any, table: Any, texts: Any, priority: Any, all_rows: bool) -> int:
    import numpy as np

    started = time.perf_counter()
    with common.on_cluster(args, X, table) as rows:
        keeper = gpuclust.deduplicate(rows, args.min_similarity, priority=priority, **common.placement(args))
    seconds, n = time.perf_counter() - started, len(keeper)
    kept, sizes = keeper == np.arange(n), np.bincount(keeper, minlength=n)
    if args.output and all_rows:
        common.write_output(args, table, keeper, {"cluster": keeper, "duplicate_of": np.ma.array(keeper, mask=kept)})
    elif args.output:
        vectors = _rows(X, np.flatnonzero(kept)) if args.output.suffix.lower() == ".npy" else None
        common.write_output(args, table, vectors, {"copies": sizes - 1}, chosen=kept)
    if args.quiet and not args.json:
        return 0

    counts = {"rows": n, "kept": int(kept.sum()), "dropped": int(n - kept.sum()), "groups": int((sizes > 1).sum())}
    loosest = _loosest(X, keeper, sizes, texts)
    if args.json:
        common.print_json(counts | {"seconds": seconds, "loosest": loosest})
        return 0
    print("{rows:,} rows: {kept:,} kept and {dropped:,} dropped, in {0:.2f} s".format(seconds, **counts))
    if loosest:
        print(f"{counts['groups']:,} groups had duplicates. The loosest, for review:")
    for group in loosest:
        print("  {size:,} rows, down to a similarity of {similarity:.4f}".format(**group))
        print(
            "\n".join(
                f"    {side:7} row {group[side]} {group.get(f'{side}_text', '')}".rstrip()
                for side in ("kept", "dropped")
            )
        )
    if args.output:
        print("the row kept in each row's place" if all_rows else "the kept rows", "written to", args.output)
    return 0


def _rows(X: Any, rows: Any) -> Any:
    return X.take(rows).read().view(X.numbers) if hasattr(X, "parts") else X[rows]


def _loosest(X: Any, keeper: Any, sizes: Any, texts: Any) -> list[dict[str, Any]]:
    """The groups whose least similar row is farthest from the one that was kept."""
    import numpy as np
    from sklearn.metrics.pairwise import paired_cosine_distances

    from gpuclust.report.summary import one_line, text_reader

    dropped = np.flatnonzero(keeper != np.arange(len(keeper)))
    pieces = (dropped[start : start + 4096] for start in range(0, len(dropped), 4096))
    gaps = np.concatenate(
        [
            [],
            *(
                paired_cosine_distances(_rows(X, rows) / np.float64(1), _rows(X, keeper[rows]) / np.float64(1))
                for rows in pieces
            ),
        ]
    )
    order = np.argsort(-gaps, kind="stable")
    groups = []
    for at in order[np.sort(np.unique(keeper[dropped[order]], return_index=True)[1])[:_REVIEWED]]:
        pair = {"kept": int(keeper[dropped[at]]), "dropped": int(dropped[at])}
        shown = [] if texts is None else text_reader(texts, len(keeper))(np.array(list(pair.values())))
        groups.append(
            {"size": int(sizes[pair["kept"]]), "similarity": 1 - float(gaps[at]), **pair}
            | {f"{side}_text": one_line(text, 90) for side, text in zip(pair, shown, strict=False)}
        )
    return groups
