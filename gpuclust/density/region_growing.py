"""The RegionGrowing estimator: its graph, seeds and results, around `regions`."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from gpuclust.backends.cpu.jit import kernel
from gpuclust.backends.cpu.rows import RawRows, exact_distance, raw_rows, read_row
from gpuclust.data.inputs import as_host_floats
from gpuclust.data.precomputed import undirected
from gpuclust.data.rows import Rows, workspace
from gpuclust.density.regions import grow_regions
from gpuclust.fitting.labels import warn_if_degenerate, without_small
from gpuclust.fitting.neighbour_estimator import NeighbourEstimator
from gpuclust.fitting.parameters import distance_or_auto, require_choice, require_count
from gpuclust.fitting.scales import cluster_radius, tukey_fence
from gpuclust.scans.copies import first_copies
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import Neighbours
from gpuclust.scans.sums import label_means

_TYPICAL_STEP = 4  # the neighbour whose distance "auto" goes by


@kernel
def _measure_edges(rows: RawRows, i: np.ndarray, j: np.ndarray, room: np.ndarray, keys: np.ndarray) -> None:
    for e in range(len(keys)):
        read_row(rows, i[e], room[0])
        read_row(rows, j[e], room[1])
        keys[e] = exact_distance(room[0], room[1])


class RegionGrowing(NeighbourEstimator):
    """Regions that grow from seeds over a graph, taking in the nearest acceptable neighbour first.

    Parameters
    ----------
    threshold : float or "auto"
        The farthest that a row may be from the region's mean, or from the neighbour that reaches it.
    seeds : "auto" or row numbers
        Given seeds grow together: region r starts from ``seeds[r]``, and rows that none reaches get -1.
        With "auto", regions grow one after another, each from the free row that is closest to its neighbours.
    connectivity : matrix of shape (n, n), optional
        Sparse or dense. Rows i and j are neighbours if [i, j] or [j, i] is not zero. By default each
        row is joined to its `n_neighbors` nearest distinct rows, and copies of a row go with it.
    criterion : "mean" or "neighbor"
    n_neighbors : int
    min_cluster_size : int
        Smaller regions from automatic seeds are noise.
    metric : "euclidean" or "cosine"
    device, max_memory, verbose
        As for `KMeans`.

    Attributes
    ----------
    labels_ : int32 array of shape (n,)
    threshold_ : float
    device_ : str

    Examples
    --------
    >>> from gpuclust import RegionGrowing
    >>> RegionGrowing(1.5, seeds=[4, 0], criterion="neighbor").fit_predict([[0], [1], [2], [5], [6], [9]]).tolist()
    [1, 1, 1, 0, 0, -1]
    """

    def __init__(
        self,
        threshold: float | str = "auto",
        *,
        seeds: Any = "auto",
        connectivity: Any = None,
        criterion: str = "mean",
        n_neighbors: int = 10,
        min_cluster_size: int = 1,
        metric: str = "euclidean",
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.threshold = threshold
        self.seeds = seeds
        self.connectivity = connectivity
        self.criterion = criterion
        self.n_neighbors = n_neighbors
        self.min_cluster_size = min_cluster_size
        self.metric = metric
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X."""
        threshold, least = distance_or_auto("threshold", self.threshold), self._check_parameters()
        metric, by_mean = Metric(self.metric), self.criterion == "mean"
        with self._fitting(X, metric, keep_rows=True) as (search, matrix), workspace("cpu", None) as host:
            assert matrix is not None and search.rows is not None
            given = self._given_seeds(search.n)
            rows = search.rows if search.rows.backend.name == "cpu" else host.load(matrix, search.rows.unit)
            first = first_copies(search.rows) if self.connectivity is None else np.arange(rows.n)
            graph, steps = self._nearest_graph(search, first) if self.connectivity is None else self._given_graph(rows)
            if threshold is None:
                threshold = cluster_radius(search) if by_mean else tukey_fence(metric.distances(steps))
            search.progress.stage("growing", "regions")
            labels = grow_regions(rows, graph, first, metric.limit(threshold), by_mean, given)
            labels = without_small(labels, least) if given is None else labels
            means = np.zeros((labels.max() + 2, rows.d))  # the last takes the noise
            centres = label_means(rows, labels % len(means), means, unit=rows.unit) if by_mean else None
        self.labels_, self.threshold_, self._means = labels, threshold, centres
        if given is None:
            warn_if_degenerate(labels, f"Raise threshold from {threshold:.4g}", f"Lower threshold from {threshold:.4g}")
        return self

    def _admitted(self, search: Neighbours, columns: np.ndarray, nearest: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The region of each row's nearest training row, if the row passes the criterion or is its copy; else -1."""
        assert search.rows is not None
        labels, copies = self.labels_[nearest], keys == 0
        if self._means is not None:
            keys = search.rows.distances_to(np.array(self._means), labels % len(self._means))
        return np.where(copies | (keys <= search.metric.limit(self.threshold_)), labels, np.int32(-1))

    def _check_parameters(self) -> int:
        """Returns `min_cluster_size`."""
        require_choice("criterion", self.criterion, "mean", "neighbor")
        require_choice("metric", self.metric, "euclidean", "cosine")
        require_count("n_neighbors", self.n_neighbors)
        return require_count("min_cluster_size", self.min_cluster_size)

    def _given_seeds(self, n: int) -> np.ndarray | None:
        if isinstance(self.seeds, str | None):
            require_choice("seeds, unless it is a list of row numbers,", self.seeds, None, "auto")
            return None
        seeds = np.atleast_1d(self.seeds)
        if seeds.ndim != 1 or not len(seeds) or seeds.dtype.kind not in "iu":
            raise ValueError(f"seeds must be a list of row numbers, not {seeds.dtype} of shape {seeds.shape}")
        if (outside := (seeds < 0) | (seeds >= n)).any():
            raise ValueError(f"seeds names row {seeds[outside][0]}, but X has rows 0 to {n - 1}")
        if (counts := np.bincount(seeds := seeds.astype(np.int64))).max() > 1:
            raise ValueError(f"seeds names row {counts.argmax()} more than once")
        return seeds

    def _nearest_graph(self, search: Neighbours, first: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """The graph among the first copies, and the keys of typical steps."""
        distinct = np.flatnonzero(first == np.arange(search.n))
        found, keys = search.among(distinct).nearest(max(min(int(self.n_neighbors), len(distinct) - 1), 1))
        real, steps = found >= 0, keys[:, min(_TYPICAL_STEP, -(-keys.shape[1] // 2)) - 1]
        ends = distinct[np.nonzero(real)[0]], distinct[found[real]]
        return undirected(sparse.csr_array((keys[real], ends), shape=(search.n, search.n))), steps[real[:, 0]]

    def _given_graph(self, rows: Rows) -> tuple[sparse.csr_array, np.ndarray]:
        n, given = rows.n, self.connectivity
        given = given if sparse.issparse(given) else as_host_floats(given, "connectivity")
        if given.shape != (n, n):
            raise ValueError(f"connectivity has shape {given.shape}, but X calls for {(n, n)}")
        given = sparse.csr_array(given, copy=True)
        if (missing := np.isnan(given.data)).any():
            raise ValueError(f"connectivity contains NaN in row {given.tocoo().row[missing][0]}")
        i, j = (given != 0).nonzero()
        i, j = (ends[i != j].astype(np.int64) for ends in (i, j))
        keys = np.empty(len(i))
        _measure_edges(raw_rows(rows.block), i, j, np.empty((2, rows.d)), keys)
        graph = undirected(sparse.csr_array((keys, (i, j)), shape=(n, n)))
        return graph, graph.data
