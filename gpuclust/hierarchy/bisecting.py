"""The split of bisecting k-means (Steinbach et al., 2000): two-means on one cluster's rows."""

from dataclasses import replace

import numpy as np

from gpuclust.hierarchy.splitting import Cluster
from gpuclust.partitional.lloyd import lloyd
from gpuclust.partitional.seeding import kmeans_plus_plus
from gpuclust.progress import Progress
from gpuclust.scans.groups import Groups, within
from gpuclust.scans.lloyd import LloydState
from gpuclust.scans.neighbours import Neighbours
from gpuclust.scans.search import Search
from gpuclust.scans.sums import mean_variance, rounding_of

MOST_ITERATIONS = 300
TOLERANCE = 1e-4  # of the cluster's mean squared radius


class Bisecting:
    """A cluster's note is its sum of squared errors."""

    def __init__(self, search: Neighbours, select: str, random: np.random.RandomState) -> None:
        assert search.rows is not None
        self._search, self._select, self._random = search.quietly(), select, random
        self._rows = replace(search.rows, unit=False)  # rows may be at length one, but means are plain

    def measure(self, members: np.ndarray, error: float | None = None) -> Cluster:
        error = mean_variance(self._rows) * self._rows.n * self._rows.d if error is None else error
        if self._select == "sse":
            return Cluster(members, error, error)
        widths = within(self._search, Groups(members, np.array([0, len(members)])))
        return Cluster(members, float(widths[self._select == "average"][0]), error)

    def split(self, cluster: Cluster) -> tuple[Cluster, Cluster]:
        members, weights, quiet = cluster.members, np.ones(len(cluster.members)), Progress(False)
        whole = len(members) == self._rows.n
        search = Search(
            replace(self._rows, budget=self._rows.budget.scratch()) if whole else self._rows.subset(members)
        )
        state, start = LloydState(search, 2, weights), kmeans_plus_plus(search, 2, weights, self._random, quiet)
        found = lloyd(state, start, weights, MOST_ITERATIONS, TOLERANCE * cluster.note / len(members), quiet)
        sizes, second = np.bincount(found.labels, minlength=2), found.labels == 1
        if not sizes.all():  # the rows are all alike
            return self.measure(members[:1], 0.0), self.measure(members[1:], 0.0)
        means = state.means()
        errors = np.bincount(found.labels, found.distances) - sizes * np.square(means - found.centres).sum(axis=1)
        errors = np.where((sizes > 1) & (errors > sizes * rounding_of(means)), errors, 0).tolist()
        return self.measure(members[~second], errors[0]), self.measure(members[second], errors[1])
