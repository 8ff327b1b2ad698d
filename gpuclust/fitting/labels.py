"""Numbering clusters, and noticing a result that is of no use."""

import warnings

import numpy as np

from gpuclust.exceptions import DegenerateClusteringWarning

NEARLY_ALL = 0.95
GIANT_SHARE = 0.99  # of the weight, in one cluster


def number_in_order(names: np.ndarray, leaders: np.ndarray | None = None) -> np.ndarray:
    """Labels from 0, in the order of each name's first row (among the mask `leaders`). Negative names become -1."""
    rows = np.flatnonzero(names >= 0 if leaders is None else leaders)
    first = np.full(names.max(initial=-1) + 2, len(names))
    np.minimum.at(first, names[rows], rows)
    used = np.flatnonzero(first < len(names))
    numbers = np.full(len(first), -1, np.int32)
    numbers[used[np.argsort(first[used])]] = np.arange(len(used))
    return numbers[np.maximum(names, -1)]


def without_small(labels: np.ndarray, least: int) -> np.ndarray:
    """Clusters of fewer than `least` rows become noise, and the rest close ranks in the same order."""
    large = np.bincount(labels[labels >= 0]) >= least
    return np.append(np.where(large, np.cumsum(large) - 1, -1), -1).astype(np.int32)[labels]


def warn_if_degenerate(labels: np.ndarray, if_scattered: str, if_lumped: str | None) -> None:
    """The two texts say what to try. Without the second, one giant cluster is as the user wished."""
    n, sizes = len(labels), np.bincount(labels[labels >= 0], minlength=1)
    grouped = sizes[sizes > 1].sum()
    if n > 1 and n - grouped >= NEARLY_ALL * n:
        message = f"{1 - grouped / n:.1%} of the rows are noise or alone. {if_scattered}"
    elif n > 1 and if_lumped and sizes.max() >= max(NEARLY_ALL * grouped, n / 2):
        message = f"one cluster holds {sizes.max() / n:.1%} of the rows, and the others next to none. {if_lumped}"
    else:
        return
    warnings.warn(message, DegenerateClusteringWarning, stacklevel=3)


def warn_if_unbalanced(sizes: np.ndarray) -> None:
    """For methods that were asked for len(sizes) clusters."""
    k, used = len(sizes), np.count_nonzero(sizes)
    if used < k:
        message = (
            f"only {used} of the {k} clusters hold any rows. X may have fewer than {k} distinct rows: "
            "lower n_clusters, or raise max_iter"
        )
    elif k > 1 and sizes.max() >= GIANT_SHARE * sizes.sum():
        message = (
            f"one cluster holds {sizes.max() / sizes.sum():.2%} of the rows. "
            "Remove outliers, rescale the features or try metric='cosine'"
        )
    else:
        return
    warnings.warn(message, DegenerateClusteringWarning, stacklevel=3)
