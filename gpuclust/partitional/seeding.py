"""Starting centres: greedy k-means++, drawn and scored in batches."""

import math

import numpy as np

from gpuclust.data.rows import Rows
from gpuclust.progress import Progress
from gpuclust.scans.search import Search

GROWTH = 0.5  # a batch adds this share of the centres so far
TRIALS = 3  # candidates drawn for each centre that a batch adds
LEAST_CANDIDATES = 8


def kmeans_plus_plus(
    search: Search, k: int, weights: np.ndarray, random: np.random.RandomState, progress: Progress
) -> np.ndarray:
    rows = search.rows
    centres = rows.take(draw(weights, 1, random))
    closest = rows.distances_to(centres)
    progress.advance()
    while len(centres) < k:
        wanted = min(math.ceil(GROWTH * len(centres)), k - len(centres))
        batch = _best_additions(search, centres, closest, wanted, weights, random)
        if not len(batch):  # every row lies on a centre, so the rest can only be twins
            return np.vstack([centres, np.repeat(centres[:1], k - len(centres), axis=0)])
        centres = np.vstack([centres, batch])
        if len(centres) < k:
            _, closest = search.gains(batch, closest, weights)
        progress.advance(len(batch))
    return centres


def _best_additions(
    search: Search,
    centres: np.ndarray,
    closest: np.ndarray,
    wanted: int,
    weights: np.ndarray,
    random: np.random.RandomState,
) -> np.ndarray:
    """Up to `wanted` rows that would save the most error as centres, among candidates drawn by their error."""
    errors = closest * weights
    if not errors.any():
        return centres[:0]
    candidates = search.rows.take(np.unique(draw(errors, max(TRIALS * wanted, LEAST_CANDIDATES), random)))
    ranked = candidates[np.argsort(-search.gains(candidates, closest, weights)[0], kind="stable")]
    if wanted == 1:
        return ranked[:1]
    # Candidates in one cluster would save the same error twice, so only the best of them counts.
    _, firsts = np.unique(search.nearest_from(ranked, centres), return_index=True)
    return ranked[np.sort(firsts)[:wanted]]


def far_pair(rows: Rows, random: np.random.RandomState) -> np.ndarray:
    """Two row numbers by plain k-means++. They are one if all the rows are alike."""
    first = random.randint(rows.n, size=1)
    errors = rows.distances_to(rows.take(first))
    return np.append(first, draw(errors, 1, random) if errors.any() else first)


def random_rows(search: Search, k: int, weights: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """k different rows, drawn by weight. They repeat only if fewer than k have any weight."""
    count = min(k, int(np.count_nonzero(weights)))
    return search.rows.take(np.resize(random.choice(len(weights), count, replace=False, p=weights / weights.sum()), k))


def draw(odds: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
    """Row numbers drawn with replacement. A row with zero odds is never drawn."""
    cumulative = np.cumsum(odds)
    return np.searchsorted(cumulative, (1 - random.random_sample(count)) * cumulative[-1])
