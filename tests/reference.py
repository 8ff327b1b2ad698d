"""Plain float64 answers, and data to try them on. Nothing here shares code with gpuclust."""

import numpy as np
from scipy.spatial.distance import cdist

rng = np.random.default_rng


def unit(X):
    X = np.asarray(X, np.float64)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def squared_distances(X, Y):
    return cdist(np.asarray(X, np.float64), np.asarray(Y, np.float64), "sqeuclidean")


def ordered_distances(X, Y):
    """Squared distances summed in the documented order, which settles even last-bit ties."""
    terms = (np.asarray(X, np.float64)[:, None] - np.asarray(Y, np.float64)) ** 2
    if terms.shape[2] <= 16:
        return terms.cumsum(axis=2)[..., -1]
    terms = np.pad(terms, ((0, 0), (0, 0), (0, -terms.shape[2] % 32)))
    lanes = terms.reshape(*terms.shape[:2], -1, 32).cumsum(axis=2)[:, :, -1]
    while lanes.shape[2] > 1:
        lanes = np.add(*np.split(lanes, 2, axis=2))
    return lanes[..., 0]


def means(X, labels, weights=None):
    X, weights = np.asarray(X, np.float64), np.ones(len(X)) if weights is None else weights
    return np.stack([np.average(X[labels == c], axis=0, weights=weights[labels == c]) for c in np.unique(labels)])


def blobs(seed, sizes, dims, spread, separation=1.0):
    random = rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    centres = separation * random.normal(size=(len(sizes), dims))
    return centres[labels] + spread * random.normal(size=(len(labels), dims)), labels


def decaying(seed, n, d):
    """Overlapping clusters whose variance lies mostly in a few directions, as in embeddings."""
    X, _ = blobs(seed, np.full(n // 10 + 1, 10), d, 0.8)
    turn = np.linalg.qr(rng(seed).normal(size=(d, d)))[0]
    return rng(seed).permutation(X)[:n] / (1 + np.arange(d) / 4) @ turn


def same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))
