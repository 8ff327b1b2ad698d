"""Linkages, splits and indices as their definitions read. Nothing here shares code with gpuclust."""

import itertools

import numpy as np
from scipy.cluster.hierarchy import is_valid_linkage


def medoid(D, members):
    sums = D[np.ix_(members, members)].sum(axis=1)
    return min(np.array(members)[sums <= sums.min() * (1 + 1e-11)])


def cluster_distance(X, D, method, a, b):
    if method == "medoid":
        return D[medoid(D, a), medoid(D, b)]
    if method in ("ward", "centroid"):
        gap = np.linalg.norm(X[a].mean(axis=0) - X[b].mean(axis=0))
        return gap * np.sqrt(2 * len(a) * len(b) / (len(a) + len(b))) if method == "ward" else gap
    return {"single": np.min, "complete": np.max, "average": np.mean}[method](D[np.ix_(a, b)])


def replay(Z, X, D, method):
    """Each merge is at its clusters' distance, and no other pair was closer."""
    assert is_valid_linkage(Z)
    n, X = len(D), np.asarray(X, float)
    clusters, gaps = {i: [i] for i in range(n)}, np.full((2 * n, 2 * n), np.inf)
    gaps[:n, :n] = np.where(np.tri(n), np.inf, D)
    for node, (a, b, height, size) in enumerate(Z, start=n):
        a, b = int(a), int(b)
        np.testing.assert_allclose([gaps[a, b], gaps.min()], height, rtol=1e-9, atol=1e-12)
        merged = clusters.pop(a) + clusters.pop(b)
        assert len(merged) == size
        gaps[[a, b]], gaps[:, [a, b]] = np.inf, np.inf
        for other, members in clusters.items():
            gaps[other, node] = cluster_distance(X, D, method, members, merged)
        clusters[node] = merged


def width(D, members, select):
    inside = D[np.ix_(members, members)]
    mean = inside.sum() / max(len(members) * (len(members) - 1), 1)
    return {"diameter": inside.max(), "average": mean, "sse": np.square(inside).sum() / 2 / len(members)}[select]


def splinter(D, members):
    rest = list(members)
    group = [rest.pop(D[np.ix_(rest, rest)].sum(axis=1).argmax())]
    while len(rest) > 1:
        pulls = D[np.ix_(rest, rest)].sum(axis=1) / (len(rest) - 1) - D[np.ix_(rest, group)].mean(axis=1)
        if pulls.max() <= 0:
            break
        group.append(rest.pop(pulls.argmax()))
    return sorted(group), rest


def diana(D, k, select, too_small=1):
    """The labels, and the heights of the splits."""
    clusters, heights = [list(range(len(D)))], []
    while len(clusters) < k and (large := [members for members in clusters if len(members) > too_small]):
        widest = max(large, key=lambda members: width(D, members, select))
        heights.append(width(D, widest, select))
        clusters.remove(widest)
        clusters += splinter(D, widest)
    labels = np.empty(len(D), int)
    for label, members in enumerate(sorted(clusters)):
        labels[members] = label
    return labels, heights


def dunn(X, D, labels, inter="single", intra="diameter"):
    clusters = [np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0])]
    separation = min(cluster_distance(X, D, inter, a, b) for a, b in itertools.combinations(clusters, 2))
    if intra == "centroid":
        return separation / max(2 * np.linalg.norm(X[a] - X[a].mean(axis=0), axis=1).mean() for a in clusters)
    return separation / max(width(D, members, intra) for members in clusters)
