"""The algorithms as the books give them, on whole float64 matrices, and the inputs of the answers from R."""

import numpy as np

from tests.reference import rng, squared_distances, unit


def memberships(X, centres, m):
    squares = squared_distances(X, centres)
    with np.errstate(over="ignore"):
        return 1 / ((squares[:, :, None] / squares[:, None, :]) ** (1 / (m - 1))).sum(axis=2)


def fuzzy_c_means(X, centres, m, iterations, weights=None, cosine=False):
    """The centres and the objective."""
    X, weights = np.asarray(X, np.float64), np.ones(len(X)) if weights is None else weights
    X, centres = (unit(X), unit(centres)) if cosine else (X, centres)
    for _ in range(iterations):
        pulls = memberships(X, centres, m) ** m * weights[:, None]
        centres = pulls.T @ X / pulls.sum(axis=0)[:, None]
        centres = unit(centres) if cosine else centres
    return centres, weights @ (memberships(X, centres, m) ** m * squared_distances(X, centres)).sum(1) / (1 + cosine)


def losses_after_swaps(D, medoids):
    """[slot, row]: the loss with that row in that medoid's place."""
    rests = [D[np.delete(medoids, slot)].min(axis=0, initial=np.inf) for slot in range(len(medoids))]
    return np.array([np.minimum(D, rest).sum(axis=1) for rest in rests])


def eager_swaps(D, medoids, order):
    medoids, improved = list(medoids), True
    while improved:
        improved = False
        for row in order:
            losses = [D[[*medoids[:slot], row, *medoids[slot + 1 :]]].min(axis=0).sum() for slot in range(len(medoids))]
            if min(losses) < D[medoids].min(axis=0).sum() * (1 - 1e-12):
                medoids[np.argmin(losses)], improved = row, True
    return sorted(medoids)


def pam_case(seed):
    """Rows, k and a metric. Two in three are on a grid, where many choices are level."""
    random = rng(seed)
    n, d = random.integers(12, 90), random.integers(1, 9)
    X = random.normal(size=(n, d)) if seed % 3 == 0 else random.integers(0, 3 + 20 // d, (n, d)) / 1
    return X, int(random.integers(1, n // 4)), ("euclidean", "manhattan")[seed % 2]
