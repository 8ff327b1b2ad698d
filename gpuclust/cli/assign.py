"""Give new rows the clusters of a saved model."""

import argparse
from pathlib import Path

import gpuclust
from gpuclust.cli import common
from gpuclust.cli.results import level_columns, membership_columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="the .npz file from gpuclust cluster --save")
    common.add_scheduler(parser)
    common.add_input(parser)
    common.add_output(parser, "the rows with their cluster, distance and novel flag")


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from gpuclust.io.files import TABLES, check_outputs

    check_outputs([(args.output, TABLES)], [args.input, args.model])
    model = gpuclust.load(args.model).set_params(**common.placement(args))
    X, table = common.read_for(model, args)
    vars(model).pop("feature_names_in_", None)  # they have been matched, and the model gets a bare array
    levels = getattr(model, "_table", {}).get("levels")

    with common.on_cluster(args, X, table) as rows:
        labels, distances, novel = model.assign(rows)
    if args.output:
        results = level_columns(model, labels, levels) | {"distance": distances, "novel": novel}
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
