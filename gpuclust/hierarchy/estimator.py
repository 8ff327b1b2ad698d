"""What the two tree estimators share: the stopping rule, the results, `cut` and `predict`."""

import warnings
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust.exceptions import DegenerateClusteringWarning
from gpuclust.fitting.labels import NEARLY_ALL
from gpuclust.fitting.neighbour_estimator import NeighbourEstimator
from gpuclust.fitting.parameters import require_count, require_number
from gpuclust.hierarchy.tree import cut


class TreeEstimator(NeighbourEstimator):
    n_clusters: Any
    distance_threshold: float | None
    _takes_graphs = False

    def cut(self, n_clusters: Any = None, *, height: Any = None) -> np.ndarray:
        """Labels for another number of clusters, or another `distance_threshold`, from the same tree.

        A list of either gives a column of labels for each. Cuts go by the order of the merges, so they are
        nested, and give exactly `n_clusters` whatever the heights.
        """
        check_is_fitted(self)
        if (n_clusters is None) == (height is None):
            raise ValueError("cut takes either n_clusters or height")
        levels = n_clusters if height is None else height
        if not np.size(levels) or np.ndim(levels) > 1:
            raise ValueError(f"cut takes a number or a list of numbers, not {levels!r}")
        counts = [
            require_count("n_clusters", level)
            if height is None
            else self._count_at(self.linkage_matrix_[:, 2], require_number("height", level, zero=True))
            for level in np.ravel(levels).tolist()
        ]
        if max(counts) > self.n_leaves_:
            raise ValueError(f"the tree has {self.n_leaves_} leaves, so it cannot give {max(counts)} clusters")
        labels = np.column_stack([cut(self.linkage_matrix_, k) for k in counts])
        return labels if np.ndim(levels) else labels[:, 0]

    def _count_at(self, heights: np.ndarray, height: float) -> int:
        """The clusters that are left when a fit stops at this threshold."""
        raise NotImplementedError

    def _stopping_rule(self) -> tuple[int | None, float | None]:
        """The number of clusters and the threshold, of which one is None."""
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError("set one of n_clusters and distance_threshold, and the other to None")
        if self.n_clusters is None:
            return None, require_number("distance_threshold", self.distance_threshold, zero=True)
        return require_count("n_clusters", self.n_clusters), None

    def _set_tree(self, Z: np.ndarray, k: int, leaves: int, if_lumped: str) -> None:
        self.linkage_matrix_, self.children_, self.distances_ = Z, Z[:, :2].astype(np.intp), Z[:, 2].copy()
        self.labels_, self.n_clusters_, self.n_leaves_ = cut(Z, k), k, leaves
        sizes, n, threshold = np.bincount(self.labels_), len(Z) + 1, self.distance_threshold
        if n > 1 and threshold and k == 1:
            message = f"all the rows are in one cluster. Lower distance_threshold from {threshold:.4g}"
        elif n > 1 and threshold and (sizes == 1).sum() >= NEARLY_ALL * n:
            message = (
                f"{(sizes == 1).sum() / n:.1%} of the rows are alone. Raise distance_threshold from {threshold:.4g}"
            )
        elif k > 1 and threshold is None and not Z[1 - k, 2]:
            message = f"rows at no distance had to be parted to make {k} clusters. Lower n_clusters"
        elif k > 1 and sizes.max() >= NEARLY_ALL * n:
            message = f"one cluster holds {sizes.max() / n:.1%} of the rows. {if_lumped}"
        else:
            return
        warnings.warn(message, DegenerateClusteringWarning, stacklevel=3)
