"""Cluster the rows of a file."""

import argparse
import shutil
import textwrap
import time
from pathlib import Path
from typing import Any

import gpuclust
from gpuclust.cli import common, dedup
from gpuclust.cli.methods import METHODS, OUTPUTS, PRESETS, add_method_arguments, given_options
from gpuclust.cli.results import level_columns, own_columns

_PER_ROW = ("weights", "priority")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = "%(prog)s input [-k N | --method NAME] [-o FILE] [options]"
    common.add_output(parser, "the rows with their clusters")
    add("--text", metavar="COLUMN", help="a column of text, for keywords and exemplars")
    add("--save", type=Path, metavar="FILE", help="keep the model in this .npz file, for gpuclust assign")
    add("--report", type=Path, metavar="FILE", help="write an .html page about the clusters")
    add("--seed", type=int, default=0, help="the same seed gives the same labels on any device (default: 0)")
    common.add_scheduler(parser)
    common.add_input(parser)
    add_method_arguments(parser)


def run(args: argparse.Namespace) -> int:
    given = given_options(args)

    from gpuclust.io.files import PICTURES, TABLES, check_outputs
    from gpuclust.io.npy import read_graph, read_npy, write_npy

    arrays = {OUTPUTS[option]: given.pop(option) for option in OUTPUTS if option in given}
    levels, picture = given.pop("levels", None), given.pop("dendrogram", None)
    files = {option: path for option, path in given.items() if isinstance(path, Path) and option != "checkpoint"}
    outputs = [
        (args.output, TABLES),
        (args.save, [".npz"]),
        (args.report, [".html", ".htm"]),
        (picture, PICTURES),
        (args.checkpoint, [args.checkpoint and args.checkpoint.suffix.lower()]),
    ]
    check_outputs([*outputs, *((path, [".npy"]) for path in arrays.values())], [args.input, *files.values()])

    if "init" in files and files["init"].suffix == ".npz":
        start = gpuclust.load(files.pop("init"))
        given, (X, table) = _starting_from(start, given), common.read_for(start, args)
    else:
        X, table = common.read_input(args, precomputed=given.get("metric") == "precomputed")
    texts = common.column_of(args, table, args.text)
    for option, path in files.items():
        read = read_graph if option == "connectivity" else read_npy
        given[option] = common.per_row(args, table, path) if option in _PER_ROW else read(path)
    if args.method == "dedup":
        return dedup.deduplicate(args, X, table, texts, given.get("priority"), all_rows=True)
    if "distance_threshold" in given or levels:
        given["n_clusters"] = levels and max(levels)
    started = time.perf_counter()
    with common.on_cluster(args, X, table) as rows:
        model = _fit(rows, given | common.placement(args), args)
        seconds = time.perf_counter() - started
        if args.save:
            choice = table and table.choice
            model._table = {
                "columns": choice.names if choice else [],
                "listed": bool(choice and choice.listed),
                "levels": levels,
            }
            model.save(args.save)
    if args.scheduler:  # what is left is done here
        model.set_params(device="auto")

    if args.output:
        bare = args.output.suffix.lower() == ".npy"
        results = {} if bare else level_columns(model, model.labels_, levels) | own_columns(model, X)
        common.write_output(args, table, model.cut(levels) if levels else model.labels_, results)
    for attribute, path in arrays.items():  # fuzzy c-means keeps no memberships
        write_npy(path, model.predict_proba(X) if attribute == "membership_" else getattr(model, attribute))
    if picture:
        common.write_picture(picture, gpuclust.plot_dendrogram(model))
    summary: Any = (args.report or args.json or not args.quiet) and gpuclust.summarize(model, X, texts)
    if args.report:
        gpuclust.write_report(args.report, model, X, texts, title=f"Clusters of {args.input.name}", summary=summary)
    if args.json:
        common.print_json(summary.as_dict() | {"seconds": seconds, "columns": table and table.choice.names})
    elif not args.quiet:
        print(_summary(model, summary, seconds, args))
    return 0


def _starting_from(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    """A saved model, as a start, also gives the number of clusters and the metric."""
    if (centres := getattr(model, "cluster_centers_", None)) is None:
        raise ValueError(f"{given['init']} holds a {type(model).__name__}, which has no centres to start from")
    return {"n_clusters": len(centres), "metric": model.metric} | given | {"init": centres}


def _fit(X: Any, parameters: dict[str, Any], args: argparse.Namespace) -> Any:
    weights = {"sample_weight": parameters.pop("weights")} if "weights" in parameters else {}
    if "p" in parameters:
        parameters["metric_params"] = {"p": parameters.pop("p")}
    model = getattr(gpuclust, METHODS[args.method].name)(**parameters, **PRESETS.get(args.method, {}))
    if hasattr(model, "random_state"):
        model.set_params(random_state=args.seed)
    return model.fit(X, **weights)


def _summary(model: Any, summary: Any, seconds: float, args: argparse.Namespace) -> str:
    import numpy as np

    sizes, reported = [cluster.size for cluster in summary.clusters], METHODS[args.method].reported
    lines = [
        f"{summary.rows:,} rows x {summary.features:,} features in {len(sizes):,} clusters, "
        f"on {model.device_} in {seconds:.2f} s"
    ]
    if args.method in ("kmeans", "mini-batch"):
        lines.append(f"inertia {model.inertia_:.7g} after {model.n_iter_} iterations")
    if scores := getattr(model, "scores_", None):
        lines.append(f"the best {model.criterion} from 2 to {max(scores)} clusters is {max(scores.values()):.4g}")
    if reported:
        lines.append(f"{reported[:-1]} {getattr(model, reported):.7g}")
    if sizes:
        lines.append(f"cluster sizes {min(sizes):,} to {max(sizes):,}, median {np.median(sizes):,.0f}")
    if summary.noise:
        lines.append(f"{summary.noise:,} rows ({summary.noise / summary.rows:.1%}) are noise, labelled -1")
    width = max(shutil.get_terminal_size((110, 0)).columns, 60)
    lines += [textwrap.fill(f"{summary.method}: {summary.settings()}", width), "", summary.table(width=width), ""]
    written = {"labels": args.output, "model": args.save, "report": args.report}
    return "\n".join(lines + [f"{what} written to {path}" for what, path in written.items() if path]).rstrip()
