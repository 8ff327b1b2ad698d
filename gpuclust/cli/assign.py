"""Give new rows the clusters of a saved model."""

import argparse
from pathlib import Path

import gpuclust
from gpuclust.cli import common
from gpuclust.cli.results import level_columns, membership_columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="the .npz file from gpuclust cluster --save")
    common.add_input(parser)
    common.add_output(parser, "the rows with their cluster, distance and novel flag")


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from gpuclust.io.files import TABLES, check_outputs

    check_outputs([(args.output, TABLES)], [args.input, args.model])
    model = gpuclust.load(args.model).set_params(**common.placement(args))
    names = list(vars(model).pop("feature_names_in_", []))  # they are checked here, as the model gets a bare array
    saved = getattr(model, "_table", {"columns": names, "listed": False, "levels": None})
    X, table = common.read_input(args, model.metric == "precomputed", saved["columns"])
    by_name = table and saved["columns"] and not (args.column or saved["listed"] or table.choice.listed)
    if by_name and (missing := [name for name in saved["columns"] if name not in table.choice.names]):
        raise ValueError(f"{args.input} lacks the model's column {missing[0]!r}. Name the new ones with --column")

    labels, distances, novel = model.assign(X)
    if args.output:
        results = level_columns(model, labels, saved["levels"]) | {"distance": distances, "novel": novel}
        common.write_output(args, table, labels, results | membership_columns(model, X))
    sizes, noise = np.bincount(labels[labels >= 0]), int(np.count_nonzero(labels < 0))
    if args.json:
        common.print_json({"rows": len(labels), "novel": int(novel.sum()), "noise": noise, "sizes": sizes.tolist()})
    elif not args.quiet:
        print(
            f"{len(labels):,} rows went to {np.count_nonzero(sizes):,} clusters"
            + f", and {noise:,} to noise" * bool(noise)
        )
        print(f"{novel.sum():,} ({novel.mean():.1%}) are novel, at a distance over {model._usual_distance():.4g}")
        print(f"labels written to {args.output}" if args.output else "add -o FILE to keep the result")
    return 0
