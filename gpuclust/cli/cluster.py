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
    common.add_input(parser)
    add_method_arguments(parser)


def run(args: argparse.Namespace) -> int:
    given = given_options(args)

    from gpuclust.io.files import PICTURES, TABLES, check_outputs
    from gpuclust.io.npy import write_npy

    arrays = {OUTPUTS[option]: given.pop(option) for option in OUTPUTS if option in given}
    levels, picture = given.pop("levels", None), given.pop("dendrogram", None)
    files = {option: path for option, path in given.items() if isinstance(path, Path)}
    outputs = [(args.output, TABLES), (args.save, [".npz"]), (args.report, [".html", ".htm"]), (picture, PICTURES)]
    check_outputs([*outputs, *((path, [".npy"]) for path in arrays.values())], [args.input, *files.values()])

    X, table = common.read_input(args, precomputed=given.get("metric") == "precomputed")
    texts = common.column_of(args, table, args.text)
    for option, path in files.items():
        given |= (
            {option: common.per_row(args, table, path)} if option in _PER_ROW else _read_option(option, path, given)
        )
    if args.method == "dedup":
        return dedup.deduplicate(args, X, table, texts, given.get("priority"), all_rows=True)
    if "distance_threshold" in given or levels:
        given["n_clusters"] = levels and max(levels)
    started = time.perf_counter()
    model = _fit(X, given | common.placement(args), args)
    seconds = time.perf_counter() - started

    if args.output:
        bare = args.output.suffix.lower() == ".npy"
        results = {} if bare else level_columns(model, model.labels_, levels) | own_columns(model, X)
        common.write_output(args, table, model.cut(levels) if levels else model.labels_, results)
    if args.save:
        model._table = {
            "columns": table.choice.names if table else [],
            "listed": bool(table and table.choice.listed),
            "levels": levels,
        }
        model.save(args.save)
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


def _read_option(option: str, path: Path, given: dict[str, Any]) -> dict[str, Any]:
    """A saved model, as a start, also gives the number of clusters and the metric."""
    from gpuclust.io.npy import read_graph, read_npy

    if option != "init" or path.suffix != ".npz":
        return {option: (read_graph if option == "connectivity" else read_npy)(path)}
    model = gpuclust.load(path)
    if getattr(model, "cluster_centers_", None) is None:
        raise ValueError(f"{path} holds a {type(model).__name__}, which has no centres to start from")
    return (
        {"n_clusters": len(model.cluster_centers_), "metric": model.metric} | given | {"init": model.cluster_centers_}
    )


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
    if args.method == "kmeans":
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
