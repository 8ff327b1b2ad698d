"""Try k-means at many k, and say whether one stands out."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import gpuclust
from gpuclust.cli import common


def values(text: str) -> Sequence[int]:
    low, is_range, high = text.partition("..")
    return range(int(low), int(high) + 1) if is_range else [int(part) for part in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-k",
        "--n-clusters",
        type=values,
        required=True,
        metavar="A..B",
        help="a range such as 5..300, or a list such as 5,10,20",
    )
    add("--plot", "-o", type=Path, metavar="FILE", help="also draw the table in this .png, .svg or .pdf file")
    add("--metric", choices=["euclidean", "cosine"], default="euclidean")
    add("--n-seeds", type=int, default=3, metavar="N", help="the fits at each k (default: 3)")
    add("--silhouette-rows", type=int, default=5000, metavar="N", help="the sample for the silhouette (default: 5000)")
    add("--seed", type=int, default=0, help="default: 0")
    common.add_voice(parser)
    common.add_input(parser)


def run(args: argparse.Namespace) -> int:
    from gpuclust.io.files import PICTURES, check_outputs

    check_outputs([(args.plot, PICTURES)], [args.input])
    options = {name: getattr(args, name) for name in ("metric", "n_seeds", "silhouette_rows")}
    X = common.read_input(args)[0]
    result = gpuclust.sweep(X, args.n_clusters, random_state=args.seed, **options, **common.placement(args))
    if args.plot:
        common.write_picture(args.plot, result.plot())
    if args.json:
        common.print_json(vars(result) | {"trials": [trial._asdict() for trial in result.trials]})
    elif not args.quiet:
        print(result)
    return 0
