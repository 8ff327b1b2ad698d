"""Scores for each cut of a tree. The cuts are nested, so one pass over the finest serves them all."""

import numpy as np
from scipy import sparse

from gpuclust.backends.protocol import Fold
from gpuclust.hierarchy.tree import cut
from gpuclust.scans.groups import Groups, between, tiles
from gpuclust.scans.neighbours import Neighbours
from gpuclust.validity.dispersion import scatter, variance_ratio
from gpuclust.validity.dunn import ratio
from gpuclust.validity.labelled import centroids
from gpuclust.validity.silhouette import silhouettes, sums_by_row

CRITERIA = ("silhouette", "calinski_harabasz", "dunn", "gap")


def score_cuts(search: Neighbours, Z: np.ndarray, criterion: str, most: int) -> dict[int, float]:
    """For each number of clusters from 2 to `most`, which is under n. Higher is better."""
    counts = range(2, most + 1)
    if criterion == "gap":
        return {k: float(Z[1 - k, 2] - Z[-k, 2]) for k in counts}
    finest = cut(Z, most)
    groups = Groups.of(finest)
    cuts = [cut(Z, k)[groups.rows[groups.starts[:-1]]] for k in counts]  # each gives the finest clusters' labels
    scores = {"silhouette": _silhouettes, "calinski_harabasz": _variance_ratios, "dunn": _dunn_indices}[criterion]
    return dict(zip(counts, scores(search, finest, groups, cuts), strict=True))


def _dunn_indices(search: Neighbours, finest: np.ndarray, groups: Groups, cuts: list[np.ndarray]) -> list[float]:
    least, most = between(search, groups, groups, Fold.MIN, Fold.MAX)
    return [ratio(least[labels[:, None] != labels].min(), most[labels[:, None] == labels].max()) for labels in cuts]


def _variance_ratios(search: Neighbours, finest: np.ndarray, groups: Groups, cuts: list[np.ndarray]) -> list[float]:
    means, sizes, squares, _ = centroids(search.rows, finest)
    scores, total = [], scatter(means, sizes)
    for labels in cuts:
        joined = sum(scatter(means[labels == c], sizes[labels == c]) for c in np.flatnonzero(np.bincount(labels) > 1))
        scores.append(variance_ratio(max(total - joined, 0), squares.sum() + joined, search.n, labels.max() + 1))
    return scores


def _silhouettes(search: Neighbours, finest: np.ndarray, groups: Groups, cuts: list[np.ndarray]) -> list[float]:
    search.budget.claim_host(16 * search.n * groups.k, "the silhouettes of every cut", "lower max_clusters")
    sums = np.zeros((groups.k, search.n))
    for p, q, (part, *mirrored) in tiles(search, groups, groups, sums_by_row(symmetric=True), "silhouettes"):
        sums[q.groups, p.places] += part.T
        sums[p.groups, q.places] += sum(mirrored)
    scores, everyone = [], np.arange(search.n)
    for labels in cuts:
        members = sparse.csr_array((np.ones(groups.k), (labels, np.arange(groups.k))))
        totals, sizes, own = members @ sums, members @ groups.sizes, labels[finest[groups.rows]]
        own_sums, totals[own, everyone] = totals[own, everyone], np.inf
        totals /= sizes[:, None]
        scores.append(float(silhouettes(own_sums, totals.min(axis=0), sizes[own]).mean()))
    return scores
