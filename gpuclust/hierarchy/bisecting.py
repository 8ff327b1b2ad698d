"""The split of bisecting k-means (Steinbach et al., 2000): two-means on one cluster's rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuclust.data.rows import Rows
from gpuclust.hierarchy.splitting import Cluster, Division, Split
from gpuclust.partitional.lloyd import Solution, lloyd
from gpuclust.partitional.seeding import far_pair
from gpuclust.progress import Progress
from gpuclust.scans.groups import Groups, within
from gpuclust.scans.lloyd import LloydState
from gpuclust.scans.neighbours import Neighbours
from gpuclust.scans.search import Search
from gpuclust.scans.sums import label_means, mean_variance, rounding_of

MOST_ITERATIONS = 300
TOLERANCE = 2e-4  # of the cluster's mean squared radius
_THINNING, _LEAST_SAMPLE = 4, 500


class Bisecting:
    """A cluster's note is its sum of squared errors."""

    def __init__(self, search: Neighbours, select: str, random: np.random.RandomState) -> None:
        assert search.rows is not None
        self._search, self._select, self._seed = search.quietly(), select, random.randint(2**31)
        self._rows = replace(search.rows, unit=False)  # rows may be at length one, but means are plain

    def measure(self, members: np.ndarray, error: float | None = None) -> Cluster:
        error = mean_variance(self._rows) * self._rows.n * self._rows.d if error is None else error
        if self._select == "sse":
            return Cluster(members, error, error)
        widths = within(self._search, Groups(members, np.array([0, len(members)])))
        return Cluster(members, float(widths[self._select == "average"][0]), error)

    def split(self, cluster: Cluster) -> Split:
        members = cluster.members
        # Each cluster has its own stream, so that the order of the work does not matter.
        random = np.random.RandomState(np.random.PCG64([self._seed, members[0], len(members)]))
        rows = self._rows.subset(members)
        found, state = _two_means(rows, far_pair(rows, random), TOLERANCE * cluster.note / len(members), random)
        sizes, second = np.bincount(found.labels, minlength=2), found.labels == 1
        if not sizes.all():  # the rows are all alike
            second[1:], second[0], errors = True, False, [0.0, 0.0]
        else:
            errors = _errors(found, state.means(), sizes)
        return Split(
            (self.measure(members[~second], errors[0]), self.measure(members[second], errors[1])), found.centres
        )


def _two_means(
    rows: Rows, seeds: np.ndarray, tolerance: float, random: np.random.RandomState
) -> tuple[Solution, LloydState]:
    """From two of the rows. Many go on from where a sample settles, which spares most of the passes over them."""
    weights = np.ones(rows.n)
    if rows.n < _THINNING * _LEAST_SAMPLE:
        start = rows.take(seeds)
    else:  # with the seeds in it, a sample cannot lose a rare group that one of them found
        drawn = np.append(seeds, random.choice(rows.n, rows.n // _THINNING, replace=False))
        sample = np.flatnonzero(np.bincount(drawn))  # `unique` is slower, and holds the other threads up
        start = _two_means(rows.subset(sample), np.searchsorted(sample, seeds), tolerance, random)[0].centres
    state = LloydState(Search(rows), 2, weights)
    return lloyd(state, start, weights, MOST_ITERATIONS, tolerance, Progress(False)), state


class Router(NamedTuple):
    """Sends rows down the splits, each time to the nearer centre."""

    centres: np.ndarray  # (splits, 2, d)
    children: np.ndarray  # (splits, 2): another split, or a label with its bits inverted
    leaves: np.ndarray  # (k, d): each cluster's centre in the last split that made it

    def labels(self, rows: Rows) -> np.ndarray:
        labels, waiting = np.zeros(rows.n, np.int32), [(0, np.arange(rows.n))] if len(self.children) else []
        while waiting:
            split, members = waiting.pop()
            if split < 0:
                labels[members] = ~split
            elif len(members):
                centres = np.array(self.centres[split])
                sides = Search(rows.subset(members), np.abs(centres).max()).nearest(centres)
                waiting += [(child, members[sides == side]) for side, child in enumerate(self.children[split])]
        return labels


def router(division: Division, rows: Rows, labels: np.ndarray) -> Router:
    children = np.empty((len(division.firsts), 2), np.int64)
    below: dict[int, int] = {}  # a cluster's first row is also the first of one of its parts
    for split, firsts in reversed(list(enumerate(division.firsts))):
        children[split] = [below.get(first, ~labels[first]) for first in firsts]
        below[min(firsts)] = split
    centres = np.array(division.centres).reshape(len(children), 2, rows.d)
    if not len(children):
        return Router(centres, children, label_means(rows, labels, np.zeros((1, rows.d))))
    return Router(centres, children, centres[children < 0][np.argsort(~children[children < 0])])


def _errors(found: Solution, means: np.ndarray, sizes: np.ndarray) -> list[float]:
    """Each part's squared errors about its mean, which Lloyd's last centre may be a little short of."""
    errors = np.bincount(found.labels, found.distances) - sizes * np.square(means - found.centres).sum(axis=1)
    return np.where((sizes > 1) & (errors > sizes * rounding_of(means)), errors, 0).tolist()
