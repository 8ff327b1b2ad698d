"""The density methods as their definitions read, on a full distance matrix. Nothing here shares code with gpuclust."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from tests.reference import rng, same_partition

METRICS = [
    "euclidean",
    "sqeuclidean",
    "cosine",
    "correlation",
    "manhattan",
    "chebyshev",
    "minkowski",
    "hamming",
    "jaccard",
]


def distances(X, metric="euclidean", Y=None):
    X, Y = (np.asarray(side, np.float64) for side in (X, X if Y is None else Y))
    if metric == "jaccard":
        X, Y = X != 0, Y != 0
    return cdist(X, Y, {"manhattan": "cityblock"}.get(metric, metric), **({"p": 3} if metric == "minkowski" else {}))


def options(metric):
    return {"metric": metric, "metric_params": {"p": 3} if metric == "minkowski" else None}


def clumps(seed, n, d, metric="euclidean"):
    """Clusters of several sizes and spreads among stray rows, in random order."""
    random = rng(seed)
    which = random.choice(5, n, p=[0.3, 0.25, 0.2, 0.15, 0.1])
    X = 2 * random.normal(size=(5, d))[which] + np.array([0.3, 0.4, 0.5, 0.6, 3])[which, None] * random.normal(
        size=(n, d)
    )
    return X > 0.5 if metric in ("hamming", "jaccard") else X


def lattice(seed, n, d):
    """Small integers: full of exact ties and duplicates."""
    X = np.zeros((n, d), np.float32)
    X[:, :2] = rng(seed).integers(0, 5, (n, 2)) + 6 * rng(seed + 1).integers(0, 2, (n, 2))
    return X


def between_distances(D, share):
    """A threshold near this quantile of the distances, which rounding cannot put on the wrong side of any."""
    values = np.unique(np.round(D, 9))
    place = min(np.searchsorted(values, np.quantile(D, share)), len(values) - 2)
    return (values[place] + values[place + 1]) / 2


def same_clusters(a, b):
    return same_partition(a, b) and np.array_equal(np.less(a, 0), np.less(b, 0))


def dbscan(D, eps, min_samples, weights=None):
    near = eps >= D
    cores = np.flatnonzero(near @ (np.ones(len(D)) if weights is None else weights) >= min_samples)
    if not len(cores):
        return np.full(len(D), -1), cores
    clusters = connected_components(near[np.ix_(cores, cores)])[1]
    return np.where(near[:, cores].any(axis=1), clusters[D[:, cores].argmin(axis=1)], -1), cores


def reachability(D, min_samples, alpha=1.0):
    cores = np.sort(D, axis=1)[:, min_samples - 1]
    return np.maximum(D / alpha, np.maximum.outer(cores, cores))


def hdbscan(R, min_cluster_size, leaf=False):
    """Labels, probabilities and outlier scores, by lowering a threshold through the mutual reachabilities R."""
    n = len(R)
    labels, exits, probabilities, scores = np.full(n, -1), np.zeros(n), np.zeros(n), np.zeros(n)

    def parts(members, level):
        count, part = connected_components(R[np.ix_(members, members)] < level)
        return [members[part == p] for p in range(count)]

    def breaking_level(members):
        levels = np.unique(R[np.ix_(members, members)])
        low, high = 0, len(levels) - 1
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if len(parts(members, levels[middle])) > 1 else (low, middle - 1)
        return levels[low]

    def follow(members, birth):
        """The best stability here or below, the clusters that give it, and the least positive level below."""
        stability, left, last = 0.0, members, np.inf
        while True:
            level = breaking_level(left)
            last = level or last
            large = [part for part in parts(left, level) if len(part) >= min_cluster_size]
            leaving = np.setdiff1d(left, large[0]) if len(large) == 1 else left
            stability += len(leaving) * ((1 / level if level else np.inf) - 1 / birth)
            exits[leaving] = level
            if len(large) != 1:
                break
            left = large[0]
        below = [follow(part, level) for part in large]
        deepest = min([last, *(child[2] for child in below)])
        own = np.setdiff1d(members, np.concatenate([[], *large]))
        scores[own] = 1 - deepest / np.maximum(exits[own], deepest) if deepest < np.inf else 0
        total = sum(child[0] for child in below)
        if birth == np.inf or total > stability or (leaf and large):
            return total, [cluster for child in below for cluster in child[1]], deepest
        return stability, [(members, last)], deepest

    for label, (members, last) in enumerate(follow(np.arange(n), np.inf)[1]):
        labels[members] = label
        probabilities[members] = last / np.maximum(exits[members], last) if last < np.inf else 1
    return labels, probabilities, scores


def quality_threshold(D, limit):
    labels, diameters = np.full(len(D), -1), []
    while (free := labels < 0).any():
        best = []
        for seed in np.flatnonzero(free):
            members, farthest = [seed], np.where(free, D[seed], np.inf)
            farthest[seed] = np.inf
            while farthest.min() <= limit:
                members.append(farthest.argmin())
                farthest = np.maximum(farthest, D[members[-1]])
                farthest[members] = np.inf
            best = max(best, members, key=len)
        labels[best] = len(diameters)
        diameters.append(D[np.ix_(best, best)].max())
    return labels, diameters


def deduplicate(similarity, least, order):
    keeper = np.full(len(similarity), -1)
    for row in order:
        if keeper[row] < 0:
            keeper[(keeper < 0) & (similarity[row] >= least)] = row
            keeper[row] = row
    return keeper
