"""A picture of the clusters in two dimensions, from a sample of the rows."""

import numpy as np
from sklearn.manifold import TSNE

from gpuclust.scans.neighbours import Neighbours

MAP_ROWS = 2000
_LEAST_EACH = 5


def map_of(search: Neighbours, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some row numbers, and their places in the unit square. Small clusters get a few rows, if there is room."""
    order = np.random.default_rng(0).permutation(search.n)
    _, firsts, sizes = np.unique(
        labels[order][by_label := np.argsort(labels[order], kind="stable")], return_index=True, return_counts=True
    )
    ranks = np.arange(search.n) - np.repeat(firsts, sizes)
    favoured = by_label[ranks < min(_LEAST_EACH, MAP_ROWS // 2 // len(sizes))]
    sample = (
        np.sort(order[np.union1d(favoured, np.arange(min(MAP_ROWS - len(favoured), search.n)))])
        if search.n > MAP_ROWS
        else np.arange(search.n)
    )
    if search.rows is not None and search.rows.d <= 2:
        places = np.pad(search.rows.take(sample), ((0, 0), (0, 2 - search.rows.d)))
    else:
        assert search.measure is not None
        places = _embedded(search.measure(sample, sample).distances)
    places = places - (places.min(axis=0) + places.max(axis=0)) / 2
    return sample, 0.5 + places / (2 * np.abs(places).max() or 1)


def _embedded(distances: np.ndarray) -> np.ndarray:
    n, scale = len(distances), np.median(distances[distances > 0]) if distances.any() else 0
    if n < 4 or not scale:
        return np.column_stack([distances[0], np.zeros(n)])
    model = TSNE(
        perplexity=min(20, (n - 1) / 3), max_iter=500, metric="precomputed", init="random", angle=0.8, random_state=0
    )
    return model.fit_transform(np.minimum(distances / scale, 1e6)).astype(np.float64)
