"""Cluster the rows of a .npy file, or find its near-duplicates."""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import gpuclust
from gpuclust.cli.methods import METHODS, OUTPUTS, PRESETS, add_method_arguments, given_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = "%(prog)s input -o FILE [-k N | --method NAME] [options]"
    add("input", type=Path, help="a .npy file of shape (rows, features), or a .npz graph for --metric precomputed")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the .npy file for the rows' labels")
    add_method_arguments(parser)
    add("--seed", type=int, default=0, help="the same seed gives the same labels on any device (default: 0)")
    add("--max-memory", metavar="SIZE", help="a cap on working memory, such as 2GB")
    add("-q", "--quiet", action="store_true", help="print only warnings and errors")


def run(args: argparse.Namespace) -> int:
    given = given_options(args)

    from gpuclust.io.npy import check_outputs, read_graph, read_npy, write_npy, write_whole

    outputs = {OUTPUTS[option]: given.pop(option) for option in OUTPUTS if option in given}
    levels, picture = given.pop("levels", None), given.pop("dendrogram", None)
    files = {option: path for option, path in given.items() if isinstance(path, Path)}
    is_graph = args.input.suffix == ".npz"
    if is_graph and given.get("metric") != "precomputed":
        raise ValueError(f"{args.input} is not a .npy file of rows. If it is a sparse graph, add --metric precomputed")
    X = read_graph(args.input) if is_graph else read_npy(args.input)
    given |= {option: (read_graph if option == "connectivity" else read_npy)(path) for option, path in files.items()}
    check_outputs([args.output, *outputs.values()], [args.input, *files.values()], picture)

    method = getattr(gpuclust, METHODS[args.method].name)
    given |= {"device": args.device, "max_memory": args.max_memory, "verbose": not args.quiet and sys.stderr.isatty()}
    if "distance_threshold" in given or levels:
        given["n_clusters"] = levels and max(levels)
    started = time.perf_counter()
    model = None if args.method == "dedup" else _fit(method, X, given, args)
    labels = method(X, **given) if model is None else model.cut(levels) if levels else model.labels_
    seconds = time.perf_counter() - started

    figure = picture and gpuclust.plot_dendrogram(model)
    write_npy(args.output, labels)
    for attribute, path in outputs.items():
        write_npy(path, _result(model, attribute, X))
    if picture:
        write_whole(picture, lambda file: figure.savefig(file, format=picture.suffix[1:], dpi=150))
    if not args.quiet:
        print(_duplicates_summary(labels, seconds, args) if model is None else _summary(model, seconds, args))
    return 0


def _fit(estimator: Any, X: Any, parameters: dict[str, Any], args: argparse.Namespace) -> Any:
    weights = {"sample_weight": parameters.pop("weights")} if "weights" in parameters else {}
    if "p" in parameters:
        parameters["metric_params"] = {"p": parameters.pop("p")}
    model = estimator(**parameters, **PRESETS.get(args.method, {}))
    if hasattr(model, "random_state"):
        model.set_params(random_state=args.seed)
    return model.fit(X, **weights)


def _result(model: Any, attribute: str, X: Any) -> Any:
    """Fuzzy c-means keeps no memberships."""
    return model.predict_proba(X) if attribute == "membership_" and hasattr(model, "m_") else getattr(model, attribute)


def _summary(model: Any, seconds: float, args: argparse.Namespace) -> str:
    import numpy as np

    labels, reported = model.labels_, METHODS[args.method].reported
    sizes = np.bincount(
        labels[labels >= 0], minlength=args.n_clusters if METHODS[args.method].required == "n_clusters" else 0
    )
    lines = [
        f"{len(labels):,} rows x {model.n_features_in_:,} features in {len(sizes):,} clusters, "
        f"on {model.device_} in {seconds:.2f} s"
    ]
    if args.method == "kmeans":
        lines.append(f"inertia {model.inertia_:.7g} after {model.n_iter_} iterations")
    if scores := getattr(model, "scores_", None):
        lines.append(f"the best {model.criterion} from 2 to {max(scores)} clusters is {max(scores.values()):.4g}")
    if reported:
        lines.append(f"{reported[:-1]} {getattr(model, reported):.7g}")
    if len(sizes):
        lines.append(f"cluster sizes {sizes.min():,} to {sizes.max():,}, median {np.median(sizes):,.0f}")
    if noise := len(labels) - sizes.sum():
        lines.append(f"{noise:,} rows ({noise / len(labels):.1%}) are noise, labelled -1")
    return "\n".join([*lines, f"labels written to {args.output}"])


def _duplicates_summary(keeper: Any, seconds: float, args: argparse.Namespace) -> str:
    import numpy as np

    kept = np.count_nonzero(np.bincount(keeper))
    return (
        f"{len(keeper):,} rows: {kept:,} kept and {len(keeper) - kept:,} dropped, in {seconds:.2f} s\n"
        f"the row kept in each row's place written to {args.output}"
    )
