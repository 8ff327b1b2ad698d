"""The state of Lloyd's iteration, which stays on the backend from one step to the next."""

import numpy as np

from gpuclust.backends.protocol import Array
from gpuclust.scans.search import Search
from gpuclust.scans.sums import LabelSums


class LloydState:
    def __init__(self, search: Search, k: int, weights: np.ndarray) -> None:
        self.rows = search.rows
        self._backend = search.rows.backend
        self._tracker = search.screen.tracker(k)
        self._sums = LabelSums(search.rows, k, weights)
        self._centres: Array = None
        self._labels: Array = None
        self._proposed: Array = None

    def place(self, centres: np.ndarray) -> None:
        """Put the centres here, and assign every row to its nearest."""
        self._proposed = self._backend.to_device(centres)
        self.advance()

    def propose(self, tolerance: float, labels: np.ndarray | None = None) -> tuple[int, float]:
        """Compute the clusters' means, under other `labels` if given. Returns `LabelSums.means`'s two counts."""
        self._sums.relabel(self._labels if labels is None else self._backend.to_device(labels))
        self._proposed, empty, shift = self._sums.means(self._centres, self.rows.unit, tolerance)
        return empty, shift

    def advance(self) -> None:
        """Move the centres to the proposed means, and assign every row to its nearest."""
        self._centres = self._proposed
        self._labels = self._tracker.assign(self._centres)

    def means(self) -> np.ndarray:
        """The means of the clusters as they now stand."""
        self.propose(1.0)
        return self._backend.to_host(self._proposed)

    def centres(self) -> np.ndarray:
        return self._backend.to_host(self._centres)

    def labels(self) -> np.ndarray:
        return self._backend.to_host(self._labels).copy()

    def distances(self) -> np.ndarray:
        """Each row's exact squared distance to its centre."""
        return self._backend.to_host(self._backend.own_distances(self.rows.block, self._centres, self._labels))
