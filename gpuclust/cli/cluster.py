"""Cluster the rows of a .npy file with k-means."""

import argparse
import sys
import time
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, help="a .npy file of shape (rows, features)")
    add("-k", "--n-clusters", type=int, required=True, metavar="K", help="the number of clusters")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the .npy file for the rows' labels")
    add("--centers", type=Path, metavar="FILE", help="a .npy file for the clusters' centres")
    add("--metric", choices=["euclidean", "cosine"], default="euclidean", help="default: euclidean")
    add("--weights", type=Path, metavar="FILE", help="a .npy file with a weight for each row")
    add("--init", type=Path, metavar="FILE", help="a .npy file of starting centres (default: k-means++)")
    add("--n-init", type=int, default=1, metavar="N", help="starts to try (default: 1)")
    add("--max-iter", type=int, default=300, metavar="N", help="the most iterations (default: 300)")
    add("--tol", type=float, default=1e-4, help="the centre shift that counts as converged (default: 1e-4)")
    add("--seed", type=int, default=0, help="the same seed gives the same labels on any device (default: 0)")
    add("--max-memory", metavar="SIZE", help="a cap on working memory, such as 2GB")
    add("-q", "--quiet", action="store_true", help="print only warnings and errors")


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from gpuclust.io.npy import check_outputs, read_npy, write_npy

    inputs = [args.input, args.weights, args.init]
    X, weights, init = (None if path is None else read_npy(path) for path in inputs)
    check_outputs([path for path in (args.output, args.centers) if path], [path for path in inputs if path])

    from gpuclust import KMeans

    model = KMeans(
        args.n_clusters,
        init="k-means++" if init is None else init,
        n_init=args.n_init,
        max_iter=args.max_iter,
        tol=args.tol,
        metric=args.metric,
        random_state=args.seed,
        device=args.device,
        max_memory=args.max_memory,
        verbose=not args.quiet and sys.stderr.isatty(),
    )
    started = time.perf_counter()
    model.fit(X, sample_weight=weights)
    seconds = time.perf_counter() - started

    write_npy(args.output, model.labels_)
    if args.centers:
        write_npy(args.centers, model.cluster_centers_)
    if not args.quiet:
        sizes = np.bincount(model.labels_, minlength=args.n_clusters)
        print(
            f"{len(model.labels_):,} rows x {model.n_features_in_:,} features in {len(sizes):,} clusters, "
            f"on {model.device_} in {seconds:.2f} s\n"
            f"inertia {model.inertia_:.7g} after {model.n_iter_} iterations\n"
            f"cluster sizes {sizes.min():,} to {sizes.max():,}, median {np.median(sizes):,.0f}\n"
            f"labels written to {args.output}"
        )
    return 0
