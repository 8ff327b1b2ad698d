"""DIANA's split (Macnaughton-Smith et al., 1964; Kaufman and Rousseeuw, 1990), on a condensed matrix.

The row that is farthest from the others, on average, starts a splinter group. Then the row that is most
nearer to that group than to the rest, on average, joins it, until none is nearer.
"""

import numpy as np

from gpuclust.backends.cpu.condensed import place, row_offsets
from gpuclust.backends.cpu.jit import greater, kernel
from gpuclust.hierarchy.matrix import claim_matrix, row_distances
from gpuclust.hierarchy.merges import TIE
from gpuclust.hierarchy.splitting import Cluster, Split
from gpuclust.scans.neighbours import Neighbours


class Diana:
    def __init__(self, search: Neighbours, select: str) -> None:
        claim_matrix(search.budget, search.n, "split='diana'", "use split='kmeans'")
        self._matrix = row_distances(search, to_square=select == "sse"), row_offsets(search.n)
        self._select, self._metric = select, search.metric

    def measure(self, members: np.ndarray) -> Cluster:
        count, sums = len(members), np.zeros(len(members))
        diameter, squares = _survey(*self._matrix, members, sums)
        if self._metric.squared and self._metric.name != "euclidean":  # its distances are squares already
            squares = sums.sum() / 2 / self._metric.distances(1.0)
        widths = {"diameter": diameter, "average": sums.sum() / max(count * (count - 1), 1), "sse": squares / count}
        return Cluster(members, float(widths[self._select]), sums)

    def split(self, cluster: Cluster) -> Split:
        members, splinter = cluster.members, np.zeros(len(cluster.members), bool)
        rounding = (TIE - 1) * cluster.note.max() / len(members)
        _splinter(*self._matrix, members, cluster.note, rounding, np.zeros(len(members)), splinter)
        return Split((self.measure(members[splinter]), self.measure(members[~splinter])))


@kernel
def _survey(distances: np.ndarray, offsets: np.ndarray, members: np.ndarray, sums: np.ndarray) -> tuple[float, float]:
    """Set each member's sum of distances. Returns the greatest distance, and the sum of their squares."""
    diameter = squares = 0.0
    for s in range(len(members)):
        offset, total, later = offsets[members[s]], 0.0, sums[s + 1 :]
        for t, other in enumerate(members[s + 1 :]):
            distance = distances[np.uint64(offset + other)]
            diameter, squares, total = greater(diameter, distance), squares + distance * distance, total + distance
            later[t] += distance
        sums[s] += total
    return diameter, squares


@kernel
def _splinter(
    distances: np.ndarray,
    offsets: np.ndarray,
    members: np.ndarray,
    sums: np.ndarray,
    rounding: float,
    to_splinter: np.ndarray,
    splinter: np.ndarray,
) -> None:
    count = len(members)
    for moved in range(count - 1):
        best, most = -1, 0.0 if moved else -np.inf
        for t in range(count):
            pull = (sums[t] - to_splinter[t]) / (count - moved - 1) - to_splinter[t] / max(moved, 1)
            if not splinter[t] and pull > most + rounding:
                best, most = t, pull
        if best < 0:
            return
        splinter[best] = True
        for t in range(count):
            if not splinter[t]:
                to_splinter[t] += distances[place(offsets, members[best], members[t])]
