"""Rows with labels, ready to be scanned."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpuclust.data.inputs import as_labels
from gpuclust.data.rows import Rows
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import Neighbours
from gpuclust.scans.opening import as_source, open_scans, values_of
from gpuclust.scans.sums import label_means, rounding_of


@contextmanager
def labelled(
    X: Any,
    labels: Any,
    metric: Metric,
    device: str,
    max_memory: float | str | None,
    verbose: bool | int,
    least: int = 2,
) -> Iterator[tuple[Neighbours, np.ndarray]]:
    """The scans, and labels from 0 with no gaps, or -1. There must be `least` clusters."""
    source = as_source(X, metric)
    codes = as_labels(labels, values_of(source).shape[0])
    if (k := codes.max() + 1) < least:
        raise ValueError(f"labels name {k} cluster(s) besides noise, but this needs at least {least}")
    with open_scans(source, metric, device, max_memory, verbose, streams=True) as search:
        yield search, codes


class Centroids(NamedTuple):
    means: np.ndarray
    sizes: np.ndarray
    squares: np.ndarray  # each row's squared distance to its cluster's mean; noise's mean nothing
    labels: np.ndarray

    def average(self, values: np.ndarray) -> np.ndarray:
        """Each cluster's mean of one value for each row."""
        return np.bincount(self.labels + 1, values)[1:] / self.sizes


def centroids(rows: Rows | None, labels: np.ndarray) -> Centroids:
    assert rows is not None
    k = int(labels.max()) + 1
    slots = (labels % (k + 1)).astype(np.int32)  # noise takes the last
    means = label_means(rows, slots, np.zeros((k + 1, rows.d)))
    squares = rows.distances_to(means, slots)
    squares[squares <= rounding_of(means)[slots]] = 0
    return Centroids(means[:k], np.bincount(slots, minlength=k)[:k], squares, labels)
