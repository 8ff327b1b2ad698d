"""Quality threshold clustering (Heyer, Kruglyak and Yooseph, 1999), exactly.

Every row seeds a candidate, which grows by the row whose largest distance to the members is least,
while the diameter stays within the limit. The largest candidate becomes a cluster and is removed.

Only distances within the limit matter, so the work is done on that graph. A candidate lies in its
seed's neighbourhood, whose size bounds it: it is grown only when that bound leads, and it stands until
one of its members is removed.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from gpuclust.backends.cpu.jit import greater, helper, kernel
from gpuclust.data.memory import format_size
from gpuclust.fitting.labels import warn_if_degenerate, without_small
from gpuclust.fitting.neighbour_estimator import NeighbourEstimator
from gpuclust.fitting.parameters import distance_or_auto, require_count
from gpuclust.fitting.scales import SAMPLE_ROWS, cluster_radius
from gpuclust.progress import Progress
from gpuclust.scans.metric import resolve_metric
from gpuclust.scans.neighbours import EDGE_BYTES, Neighbours

PAIR_BYTES = 80  # at the peak, while the graph is built
AUTO_NEIGHBOURS = 100
_STEPS_A_CALL = 1 << 26  # between chances for the progress bar and Ctrl-C


class _Graph(NamedTuple):
    starts: np.ndarray
    others: np.ndarray
    keys: np.ndarray


class _State(NamedTuple):
    labels: np.ndarray
    diameters: np.ndarray  # of each cluster, as a key
    counts: np.ndarray  # (clusters, rows removed, stamps used)
    # A tournament of the seeds by size, then lowest row. A size is a bound until the seed is `grown`.
    ranks: np.ndarray
    grown: np.ndarray
    widths: np.ndarray  # each grown candidate's diameter
    picked: np.ndarray  # for each edge, whether its far end is in the near end's candidate
    # For each row, while a candidate grows: the last step at which it could join, its key, and its edge from the seed.
    stamps: np.ndarray
    farthest: np.ndarray
    edges: np.ndarray


@kernel
def _advance(graph: _Graph, state: _State) -> None:
    steps = 0
    while state.ranks[1] and steps < _STEPS_A_CALL:
        seed = 0xFFFFFFFF - (state.ranks[1] & 0xFFFFFFFF)
        steps += _remove(graph, state, seed) if state.grown[seed] else _grow(graph, state, seed)


@helper
def _grow(graph: _Graph, state: _State, seed: int) -> int:
    stamps, farthest, stamp = state.stamps, state.farthest, state.counts[2] + 1
    for e in range(graph.starts[seed], graph.starts[seed + 1]):
        j, state.picked[e] = graph.others[e], False
        if state.labels[j] < 0:
            stamps[j], farthest[j], state.edges[j] = stamp, 0.0, e
    newest, size, width, steps = seed, 1, 0.0, 1
    while True:  # a row stays in the running only if it is a neighbour of each new member
        best, least = -1, np.inf
        for e in range(graph.starts[newest], graph.starts[newest + 1]):
            j = graph.others[e]
            if stamps[j] == stamp:
                stamps[j], farthest[j] = stamp + 1, greater(farthest[j], graph.keys[e])
                if farthest[j] < least:  # neighbours ascend, so a tie goes to the lowest
                    best, least = j, farthest[j]
        stamp += 1
        steps += graph.starts[newest + 1] - graph.starts[newest]
        if best < 0:
            break
        newest, size, width, state.picked[state.edges[best]] = best, size + 1, least, True
    state.counts[2], state.grown[seed], state.widths[seed] = stamp, True, width
    _rank(state.ranks, seed, size)
    return steps


@helper
def _remove(graph: _Graph, state: _State, seed: int) -> int:
    """Make the seed's candidate a cluster, and void the candidates that shared a row with it."""
    cluster, first, last = state.counts[0], graph.starts[seed], graph.starts[seed + 1]
    state.diameters[cluster] = state.widths[seed]
    state.counts[0] += 1
    state.counts[1] += state.ranks[1] >> 32
    state.counts[2] += 1
    steps = 1
    for reviewing in (False, True):
        for e in range(first - 1, last):
            if e >= first and not state.picked[e]:
                continue
            member = seed if e < first else graph.others[e]
            if not reviewing:
                state.labels[member] = cluster
                _rank(state.ranks, member, 0)
                continue
            for other in graph.others[graph.starts[member] : graph.starts[member + 1]]:
                if state.labels[other] < 0 and state.stamps[other] != state.counts[2]:
                    state.stamps[other] = state.counts[2]
                    steps += _review(graph, state, other)
    return steps


@helper
def _review(graph: _Graph, state: _State, seed: int) -> int:
    bound = 1
    for e in range(graph.starts[seed], graph.starts[seed + 1]):
        free = state.labels[graph.others[e]] < 0
        bound += free
        state.grown[seed] &= free | (not state.picked[e])
    if not state.grown[seed]:  # it may well grow larger than before, without the row that led it astray
        _rank(state.ranks, seed, bound)
    return graph.starts[seed + 1] - graph.starts[seed]


@helper
def _rank(ranks: np.ndarray, seed: int, size: int) -> None:
    node = len(ranks) // 2 + seed
    ranks[node] = size << 32 | 0xFFFFFFFF - seed if size else 0
    while node > 1:
        node >>= 1
        ranks[node] = greater(ranks[2 * node], ranks[2 * node + 1])


@kernel
def _rank_all(graph: _Graph, ranks: np.ndarray) -> None:
    for seed in range(len(graph.starts) - 1):
        _rank(ranks, seed, 1 + graph.starts[seed + 1] - graph.starts[seed])


def quality_threshold(neighbours: sparse.csr_array, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, in the order of removal, and each cluster's diameter as a key."""
    n = neighbours.shape[0]
    neighbours.sort_indices()
    graph = _Graph(neighbours.indptr.astype(np.int64), neighbours.indices.astype(np.int32, copy=False), neighbours.data)
    state = _State(
        labels=np.full(n, -1, np.int32),
        diameters=np.empty(n),
        counts=np.zeros(3, np.int64),
        ranks=np.zeros(2 * n, np.int64),
        grown=np.zeros(n, bool),
        widths=np.empty(n),
        picked=np.zeros(neighbours.nnz, bool),
        stamps=np.zeros(n, np.int64),
        farthest=np.empty(n),
        edges=np.empty(n, np.int64),
    )
    _rank_all(graph, state.ranks)
    done = progress.shares("growing candidates")
    while state.counts[1] < n:
        _advance(graph, state)
        done(state.counts[1] / n)
    return state.labels, state.diameters[: state.counts[0]]


def _neighbourhoods(search: Neighbours, diameter: float) -> sparse.csr_array:
    """The graph of the pairs within `diameter`. A sample tells early whether it can fit."""
    n, limit = search.n, search.metric.limit(diameter)
    most = int(min(search.budget.host_room() // PAIR_BYTES, search.budget.spare() // EDGE_BYTES))
    sample = np.sort(np.random.default_rng(0).choice(n, min(n // 8, SAMPLE_ROWS), replace=False))
    seen = sum(len(pairs.keys) for pairs in search.pair_batches(limit, sample[::2], sample[1::2].copy()))
    expected = int(seen * n * n / 2 / max(len(sample[::2]) * len(sample[1::2]), 1))
    capacity = min(2 * expected + 16 * n, most)
    while seen < 100 or expected <= most:  # a few chance pairs are no reason to refuse
        if (pairs := search.pairs(limit, capacity, np.arange(n))) is not None:
            ends = np.concatenate(pairs[:2]), np.concatenate(pairs[1::-1])
            return sparse.csr_array((np.tile(pairs.keys, 2), ends), shape=(n, n))  # a stored zero is still an edge
        if capacity == most:
            break
        capacity = min(16 * capacity, most)
    count, roughly = (expected, "about") if expected > most else (most, "over")
    raise MemoryError(
        f"max_diameter={diameter:.4g} puts {roughly} {count:,} pairs of rows within reach, which need "
        f"{roughly} {format_size(count * PAIR_BYTES)}, but there is room for {most:,}: "
        "lower max_diameter, drop near-duplicates first with deduplicate(), or use DBSCAN"
    )


class QTClustering(NeighbourEstimator):
    """Exact quality threshold clustering: no two rows of a cluster are farther apart than `max_diameter`.

    Parameters
    ----------
    max_diameter : float or "auto"
        "auto" is the reach of a row's own group, among its 100 nearest rows.
    min_cluster_size : int
        Smaller clusters are noise.
    metric : str or callable
        Any that `pairwise_distances` takes. With "precomputed", X is a square matrix or a sparse graph.
    metric_params : dict, optional
        Keyword arguments for a callable metric, or ``{"p": ...}`` for "minkowski".
    device, max_memory, verbose
        As for `KMeans`.

    Attributes
    ----------
    labels_ : int32 array of shape (n,)
        Clusters are numbered in the order of their removal. Noise is -1.
    diameters_ : float64 array of shape (clusters,)
    max_diameter_ : float
    device_ : str

    Examples
    --------
    >>> from gpuclust import QTClustering
    >>> model = QTClustering(2).fit([[0], [1], [5], [6], [7], [20]])
    >>> model.labels_.tolist(), model.diameters_.tolist()
    ([1, 1, 0, 0, 0, 2], [2.0, 1.0, 0.0])
    """

    def __init__(
        self,
        max_diameter: float | str = "auto",
        *,
        min_cluster_size: int = 1,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.max_diameter = max_diameter
        self.min_cluster_size = min_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X."""
        diameter = distance_or_auto("max_diameter", self.max_diameter)
        least = require_count("min_cluster_size", self.min_cluster_size)
        with self._fitting(X, resolve_metric(self.metric, self.metric_params), keep_rows=True) as (search, _):
            diameter = cluster_radius(search, AUTO_NEIGHBOURS, into_gap=0.5) if diameter is None else diameter
            clusters, keys = quality_threshold(_neighbourhoods(search, diameter), search.progress)
        self._clusters, self.labels_, self.max_diameter_ = clusters, without_small(clusters, least), diameter
        self.diameters_ = search.metric.distances(keys[np.bincount(clusters) >= least])
        warn_if_degenerate(
            self.labels_, f"Raise max_diameter from {diameter:.4g}", f"Lower max_diameter from {diameter:.4g}"
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The first cluster that could take each row and keep its diameter within the limit, or -1."""
        with self._predicting(X) as (search, columns):
            return self._admitted(search, columns)

    def _admitted(self, search: Neighbours, columns: np.ndarray, nearest: Any = None, keys: Any = None) -> np.ndarray:
        sizes, first = np.bincount(self._clusters), np.full(search.n, self._clusters.max() + 1, np.int64)
        for pairs in search.pair_batches(search.metric.limit(self.max_diameter_), np.arange(search.n), columns):
            codes, counts = np.unique(
                pairs.rows * np.int64(len(sizes)) + self._clusters[pairs.columns], return_counts=True
            )
            rows, clusters = np.divmod(codes, len(sizes))
            whole = counts == sizes[clusters]
            np.minimum.at(first, rows[whole], clusters[whole])
        labels = np.full(len(sizes) + 1, -1, np.int32)
        labels[self._clusters] = self.labels_
        return labels[first]
