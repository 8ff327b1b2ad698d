"""Cluster the 1,797 handwritten digits that scikit-learn ships, and draw the centres."""

import argparse

_SHADES = " .:+#@"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo has no options of its own."""


def run(args: argparse.Namespace) -> int:
    import numpy as np
    from sklearn.datasets import load_digits

    from gpuclust import KMeans

    X, digits = load_digits(return_X_y=True)
    model = KMeans(10, n_init=10, random_state=0, device=args.device).fit(X)
    counts = np.array([np.bincount(digits[model.labels_ == cluster], minlength=10) for cluster in range(10)])
    order = np.argsort(counts.argmax(axis=1), kind="stable")
    shades = (model.cluster_centers_[order] * len(_SHADES) / (X.max() + 1)).astype(int).reshape(10, 8, 8)

    print(f"k-means on {len(X):,} handwritten digits (UCI, via scikit-learn), on {model.device_}. The 10 centres:\n")
    for line in shades.transpose(1, 0, 2):
        print(" " * 6 + "".join(_SHADES[shade] for image in line for shade in image[1:]))
    table = {"digit": counts.argmax(axis=1), "rows": counts.sum(axis=1), "match": counts.max(axis=1)}
    print()
    for name, values in table.items():
        print(f"{name:6}" + "".join(f"{value:^7}" for value in values[order]))
    print(f"\n{table['match'].sum() / len(X):.0%} of the images show their cluster's commonest digit.")
    return 0
