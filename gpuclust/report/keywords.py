"""The words that set each cluster apart."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

_LONGEST_TEXT = 2000


def keywords(texts: Sequence[str], labels: np.ndarray, k: int, count: int) -> list[list[str]]:
    """By the share of a cluster's texts that have a word, times the log of how much commoner it is there."""
    from sklearn.feature_extraction.text import CountVectorizer  # slow to import, and most summaries have no texts

    vectorizer = CountVectorizer(stop_words="english", token_pattern=r"\b[^\W\d_][\w-]*\w\b", binary=True)
    try:
        present = vectorizer.fit_transform([text[:_LONGEST_TEXT] for text in texts]).tocoo()
    except ValueError:  # there is not a word in them
        return [[] for _ in range(k)]
    words, sizes = vectorizer.get_feature_names_out(), np.bincount(labels, minlength=k)
    pairs, uses = np.unique(labels[present.row].astype(np.int64) * len(words) + present.col, return_counts=True)
    clusters, word = np.divmod(pairs, len(words))
    shares, overall = uses / sizes[clusters], np.bincount(present.col)[word] / len(texts)
    scores = shares * (np.log(shares / overall) if k > 1 else 1)
    order = np.lexsort((-scores, clusters))
    order = order[(scores[order] > 0) & ((uses > 1) | (sizes[clusters] < 4))[order]]
    starts = np.searchsorted(clusters[order], np.arange(k + 1))
    return [words[word[order[start:stop][:count]]].tolist() for start, stop in pairwise(starts)]
