"""The methods of `gpuclust cluster`, and which options go with each."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

METRICS = "euclidean sqeuclidean cosine correlation manhattan chebyshev minkowski hamming jaccard precomputed".split()  # noqa: SIM905


class Method(NamedTuple):
    name: str  # in the gpuclust package
    options: str  # most are its parameters
    required: str = ""  # one of these
    reported: str | None = None  # the attribute for the summary, such as the threshold it used


LINKAGES = ("ward", "single", "complete", "average", "centroid", "medoid")
_TREE_STOPS = "n_clusters distance_threshold levels"
_TREE_OPTIONS = f"{_TREE_STOPS} metric p tree dendrogram"
_MEDOID_OPTIONS = "n_clusters metric p init max_iter centers medoids"
# The parameters that a method's name stands for.
PRESETS = {"pam": {"method": "pam"}, "sampled-kmedoids": {"method": "sampled"}}
PRESETS |= {name: {"linkage": name} for name in LINKAGES}
METHODS = {
    "kmeans": Method(
        "KMeans", "n_clusters metric weights init n_init max_iter tol centers checkpoint", required="n_clusters"
    ),
    "mini-batch": Method(
        "MiniBatchKMeans", "n_clusters metric weights init n_init max_iter batch_size centers", required="n_clusters"
    ),
    "fuzzy": Method(
        "FuzzyCMeans",
        "n_clusters m metric weights init max_iter tol centers memberships checkpoint",
        required="n_clusters",
        reported="m_",
    ),
    "ecf": Method(
        "ECFMeans",
        "n_clusters n_runs metric weights max_iter tol centers memberships",
        required="n_clusters",
        reported="stability_",
    ),
    **dict.fromkeys(
        ("kmedoids", "pam"), Method("KMedoids", _MEDOID_OPTIONS, required="n_clusters", reported="inertia_")
    ),
    "sampled-kmedoids": Method(
        "KMedoids", f"{_MEDOID_OPTIONS} sample_size n_samples", required="n_clusters", reported="inertia_"
    ),
    "dbscan": Method("DBSCAN", "eps min_samples metric p weights", reported="eps_"),
    "hdbscan": Method(
        "HDBSCAN",
        "min_cluster_size min_samples max_cluster_size cluster_selection_method cluster_selection_epsilon "
        "allow_single_cluster metric p probabilities outlier_scores",
    ),
    "qt": Method("QTClustering", "max_diameter min_cluster_size metric p", reported="max_diameter_"),
    "mean-shift": Method(
        "MeanShift", "bandwidth kernel bin_seeding seeds max_iter metric centers", reported="bandwidth_"
    ),
    "region-growing": Method(
        "RegionGrowing",
        "threshold criterion seeds connectivity n_neighbors min_cluster_size metric",
        reported="threshold_",
    ),
    **dict.fromkeys(
        LINKAGES, Method("AgglomerativeClustering", f"{_TREE_OPTIONS} criterion max_clusters", required=_TREE_STOPS)
    ),
    "divisive": Method("DivisiveClustering", f"{_TREE_OPTIONS} select split min_cluster_size", required=_TREE_STOPS),
    "dedup": Method("deduplicate", "min_similarity priority", required="min_similarity"),
}
# The options that name a file to write, and the attribute that goes there.
OUTPUTS = {
    "centers": "cluster_centers_",
    "memberships": "membership_",
    "medoids": "medoid_indices_",
    "probabilities": "probabilities_",
    "outlier_scores": "outlier_scores_",
    "tree": "linkage_matrix_",
}


def distance(text: str) -> float | str:
    return text if text == "auto" else float(text)


def count(text: str) -> int | str:
    return text if text == "auto" else int(text)


def counts(text: str) -> list[int]:
    values = [int(part) for part in text.split(",")]
    if min(values) < 1:
        raise ValueError(text)
    return values


def _option(kind: Any, text: str) -> dict[str, Any]:
    if isinstance(kind, list):
        return {"choices": kind, "help": text}
    if kind is bool:
        return {"action": "store_true", "default": None, "help": text}
    return {"type": kind, "metavar": {Path: "FILE", int: "N", count: "N", counts: "N,N"}.get(kind, "X"), "help": text}


OPTIONS = {
    "n_clusters": _option(count, "the number of clusters; a linkage also takes auto"),
    "metric": _option(METRICS, "%(choices)s; default: euclidean") | {"metavar": "NAME"},
    "p": _option(float, "the power for minkowski"),
    "weights": _option(Path, "a column, or a .npy file, with a weight for each row"),
    "init": _option(Path, "a saved model or a .npy file of starting centres; for medoids, of row numbers"),
    "n_init": _option(int, "starts to try; default: 1"),
    "max_iter": _option(int, "the most iterations; default: 300, or no limit for medoids"),
    "tol": _option(float, "the centre shift that counts as converged; default: 1e-4, or 1e-3 for fuzzy"),
    "m": _option(distance, "the fuzziness, above 1; default: auto"),
    "batch_size": _option(int, "the rows in a batch; default: 1024"),
    "checkpoint": _option(Path, "keep the progress in this file, and go on from it if it exists"),
    "n_runs": _option(int, "the k-means runs that vote; default: 30"),
    "sample_size": _option(int, "the rows in each sample; default: 10,000, or 40 a cluster"),
    "n_samples": _option(int, "the samples to try; default: 5"),
    "eps": _option(distance, "the radius of a neighbourhood; default: auto"),
    "min_samples": _option(int, "the rows in a dense neighbourhood; default: 5, or --min-cluster-size"),
    "min_cluster_size": _option(
        int, "smaller clusters are noise, or for divisive are not split; default: 5 for hdbscan, else 1"
    ),
    "max_cluster_size": _option(int, "select no larger cluster"),
    "cluster_selection_method": _option(["eom", "leaf"], "default: eom"),
    "cluster_selection_epsilon": _option(float, "clusters that part below this distance stay together"),
    "allow_single_cluster": _option(bool, "let all the rows be one cluster"),
    "max_diameter": _option(distance, "the greatest distance within a cluster; default: auto"),
    "bandwidth": _option(distance, "the kernel's width; default: auto"),
    "kernel": _option(["flat", "gaussian"], "default: flat"),
    "bin_seeding": _option(bool, "start from fewer rows, which is faster"),
    "threshold": _option(distance, "the farthest that a row may be to join a region; default: auto"),
    "criterion": _option(
        ["mean", "neighbor", "silhouette", "calinski_harabasz", "dunn", "gap"],
        "what a region's threshold is measured from (default: mean), or what -k auto maximises (default: silhouette)",
    ),
    "seeds": _option(Path, "a .npy file of starting points, or of row numbers for region-growing"),
    "connectivity": _option(Path, "a graph, as scipy.sparse.save_npz writes it; default: nearest neighbours"),
    "n_neighbors": _option(int, "neighbours of each row in the default graph; default: 10"),
    "distance_threshold": _option(float, "cut the tree at this height"),
    "levels": _option(counts, "cut the tree at each of these numbers of clusters, for a column of labels each"),
    "max_clusters": _option(int, "the most clusters that -k auto tries; default: 50"),
    "select": _option(["auto", "diameter", "average", "sse"], "the width by which a cluster is picked to split"),
    "split": _option(["diana", "kmeans"], "default: diana"),
    "min_similarity": _option(float, "the cosine similarity from which a row is a duplicate"),
    "priority": _option(Path, "a column, or a .npy file, with a number or date for each row; the highest is kept"),
    "centers": _option(Path, "write the clusters' centres to this .npy file"),
    "memberships": _option(Path, "write each row's share in each cluster to this .npy file"),
    "medoids": _option(Path, "write the medoids' row numbers to this .npy file"),
    "probabilities": _option(Path, "write how firmly each row is in its cluster to this .npy file"),
    "outlier_scores": _option(Path, "write each row's outlier score to this .npy file"),
    "tree": _option(Path, "write the linkage matrix to this .npy file"),
    "dendrogram": _option(Path, "draw the top of the tree in this .png, .svg or .pdf file"),
}


def _flag(option: str) -> str:
    return "-k" if option == "n_clusters" else f"--{option.replace('_', '-')}"


def _spelling(text: str) -> str:
    """Takes meanshift, mean_shift and MeanShift for mean-shift, and agglomerative for ward."""
    bare = text.lower().replace("-", "").replace("_", "").removesuffix("clustering")
    names = {
        key: (key.replace("-", ""), method.name.lower().removesuffix("clustering")) for key, method in METHODS.items()
    }
    return next((key for key in METHODS if bare in names[key]), text)


def add_method_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--method", type=_spelling, choices=METHODS, default="kmeans", help="default: kmeans")
    group = parser.add_argument_group("options of the methods")
    for option, settings in OPTIONS.items():
        users = ", ".join(key for key, method in METHODS.items() if option in method.options.split())
        users = users.replace(", ".join(LINKAGES), "the linkages")
        flags = [_flag(option)] + ["--n-clusters"] * (option == "n_clusters")
        group.add_argument(*flags, **settings).help = f"{settings['help']} ({users})"


def given_options(args: argparse.Namespace) -> dict[str, Any]:
    """The method's options that the user set. One that it would ignore is a usage error."""
    method = METHODS[args.method]
    given = {option: value for option in OPTIONS if (value := getattr(args, option)) is not None}
    for option in given:
        if option not in method.options.split():
            args.refuse(f"{_flag(option)} does not go with --method {args.method}")
    required = method.required.split()
    if args.method == "dedup" and (args.save or args.report):
        args.refuse("--method dedup has no model to save or to report on")
    if required and not str(args.init).endswith(".npz") and len(given.keys() & required) != 1:
        args.refuse(f"--method {args.method} needs {'one of ' * (len(required) > 1)}{', '.join(map(_flag, required))}")
    automatic = given.get("n_clusters") == "auto"
    if automatic and args.method not in LINKAGES:
        args.refuse(f"-k auto does not go with --method {args.method}")
    if args.method in LINKAGES and not automatic and given.keys() & {"criterion", "max_clusters"}:
        args.refuse("--criterion and --max-clusters go with -k auto only")
    if "centers" in given and given.get("metric") == "precomputed":
        args.refuse("precomputed distances have no centres to write")
    if "p" in given and given.get("metric") != "minkowski":
        args.refuse("--p goes with --metric minkowski only")
    return given
