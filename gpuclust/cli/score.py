"""Measure how good a clustering is."""

import argparse
import sys
from pathlib import Path
from typing import Any

import gpuclust
from gpuclust.cli import common
from gpuclust.cli.methods import OPTIONS

INDICES = {
    "silhouette": "silhouette_score",
    "dunn": "dunn_index",
    "davies-bouldin": "davies_bouldin_score",
    "calinski-harabasz": "calinski_harabasz_score",
}
EUCLIDEAN_ONLY = ("davies-bouldin", "calinski-harabasz")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    common.add_input(parser)
    add("labels", type=Path, help="a column of the input, or a .npy file, with a label for each row; negative is noise")
    add("--index", nargs="+", choices=INDICES, help="default: all that suit the metric")
    add("--metric", default="euclidean", **OPTIONS["metric"])
    add("--p", **OPTIONS["p"])
    add("--inter", choices=["single", "complete", "average", "centroid"], default="single", help="for Dunn's index")
    add("--intra", choices=["diameter", "average", "centroid"], default="diameter", help="for Dunn's index")
    add("--tree", type=Path, metavar="FILE", help="a linkage matrix in a .npy file: adds its cophenetic correlation")
    add("--widths", action="store_true", help="add each cluster's diameter and mean internal distance")
    add("--json", action="store_true", help="print one JSON object; a value that is not finite is null")
    parser.set_defaults(quiet=False)


def run(args: argparse.Namespace) -> int:
    suited = [name for name in INDICES if args.metric == "euclidean" or name not in EUCLIDEAN_ONLY]
    if unsuited := [name for name in args.index or [] if name not in suited]:
        args.refuse(f"{unsuited[0]} needs --metric euclidean")
    if args.p is not None and args.metric != "minkowski":
        args.refuse("--p goes with --metric minkowski only")

    from gpuclust.io.npy import read_npy

    X, table = common.read_input(args)
    labels, tree = common.per_row(args, table, args.labels), args.tree and read_npy(args.tree)
    place = {"device": args.device, "max_memory": args.max_memory}
    power = None if args.p is None else {"p": args.p}
    scan = {**place, "metric": args.metric, "metric_params": power, "verbose": sys.stderr.isatty()}
    results = {} if tree is None else {"cophenetic": gpuclust.cophenetic_correlation(tree, X, **scan)}
    for name in args.index or suited:
        options = {"silhouette": scan, "dunn": {**scan, "inter": args.inter, "intra": args.intra}}.get(name, place)
        results[name] = getattr(gpuclust, INDICES[name])(X, labels, **options)
    clusters = _widths(X, labels, scan) if args.widths else []

    if args.json:
        common.print_json(results | ({"clusters": clusters} if args.widths else {}))
        return 0
    for name, value in results.items():
        print(f"{name:<18} {value:.6g}")
    for cluster in clusters:
        print("cluster {label}: {size:,} rows, diameter {diameter:.6g}, mean distance {mean:.6g}".format(**cluster))
    return 0


def _widths(X: Any, labels: Any, options: dict[str, Any]) -> list[dict[str, Any]]:
    import numpy as np

    widths = gpuclust.cluster_widths(X, labels, **options)
    names, sizes = (part[-len(widths[0]) :] for part in np.unique(labels, return_counts=True))  # noise sorts first
    columns = (part.tolist() for part in (names.astype(str) if names.dtype.kind == "S" else names, sizes, *widths))
    return [dict(zip(("label", "size", "diameter", "mean"), row, strict=True)) for row in zip(*columns, strict=True)]
