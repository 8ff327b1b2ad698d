"""What a clustering found: its parameters, and each cluster's size, cohesion, exemplars and keywords."""

import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust.fitting.model import sample_of
from gpuclust.report.keywords import keywords
from gpuclust.scans.groups import Groups
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import Neighbours
from gpuclust.scans.opening import as_source, open_scans, values_of
from gpuclust.scans.sums import label_means

_CHOSEN = ("eps_", "m_", "bandwidth_", "threshold_", "max_diameter_", "inertia_", "objective_", "stability_", "n_iter_")
_UNSHOWN = (
    "device",
    "max_memory",
    "verbose",
    "copy_x",
    "algorithm",
    "copy",
    "n_jobs",
    "leaf_size",
    "checkpoint",
    "compute_distances",
    "compute_full_tree",
)
_MOST_DESCRIBED = 2000  # clusters; the smaller ones get a size alone
_CANDIDATES = 200  # of a cluster's rows, for its exemplars and for a medoid
_DISTINCT = 0.4  # of the cohesion: how far apart two exemplars must be
_KEYWORD_TEXTS, _KEYWORDS = 100_000, 8


@dataclass
class Cluster:
    label: int
    size: int
    cohesion: float | None = None  # the mean distance from its rows to its centre
    exemplars: list[int] = field(default_factory=list)  # row numbers: central, and unlike each other
    texts: list[str] = field(default_factory=list)  # the exemplars'
    keywords: list[str] = field(default_factory=list)


@dataclass
class Summary:
    """`print` gives a table, and `as_dict` the same for JSON. `clusters` are in the order of their labels."""

    method: str
    parameters: dict[str, Any]
    device: str
    rows: int
    features: int
    noise: int
    clusters: list[Cluster]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def largest(self, count: int) -> list[Cluster]:
        return sorted(self.clusters, key=lambda cluster: -cluster.size)[:count]

    def settings(self) -> str:
        return ", ".join(
            f"{name}={value:.7g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.parameters.items()
        )

    def table(self, most: int = 30, width: int = 110) -> str:
        lines = [f"cluster      rows  cohesion  {'keywords and ' * any(c.keywords for c in self.clusters)}exemplars"]
        for cluster in (shown := self.largest(most)):
            details = [", ".join(cluster.keywords)] * bool(cluster.keywords) + [f"- {text}" for text in cluster.texts]
            first, *rest = details or [f"rows {', '.join(map(str, cluster.exemplars))}" * bool(cluster.exemplars)]
            cohesion = "" if cluster.cohesion is None else f"{cluster.cohesion:.3g}"
            lines.append(f"{cluster.label:7} {cluster.size:9,} {cohesion:>9}  {one_line(first, width - 29)}".rstrip())
            lines += [" " * 29 + one_line(text, width - 29) for text in rest]
        hidden = len(self.clusters) - len(shown)
        return "\n".join(lines + [f"and {hidden:,} smaller clusters"] * bool(hidden)) if shown else "no clusters"

    def __str__(self) -> str:
        title = f"{self.method}: {self.rows:,} rows in {len(self.clusters):,} clusters, and {self.noise:,} of noise"
        return "\n".join([title, textwrap.fill(self.settings(), 110), self.table()])


def one_line(text: str, width: int) -> str:
    """With nothing in it that a terminal would act on."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text[: 4 * width]).split())
    return text if len(text) <= width else text[: width - 1] + "…"


def text_reader(texts: Any, n: int) -> Callable[[np.ndarray], list[str]]:
    """A function from row numbers to their texts. A missing one is empty."""
    if isinstance(texts, str) or len(texts) != n:
        raise ValueError(f"texts must have one entry for each of the {n} rows")
    column = texts if hasattr(texts, "to_pylist") else np.fromiter(texts, object, n)

    def read(rows: np.ndarray) -> list[str]:
        cells = column.take(np.asarray(rows, np.int64))
        cells = cells.to_pylist() if hasattr(cells, "to_pylist") else cells
        return [
            "" if cell is None or (str(cell) in ("nan", "<NA>") and not isinstance(cell, str)) else str(cell)
            for cell in cells
        ]

    return read


@contextmanager
def training_scans(model: Any, X: Any) -> Iterator[Neighbours]:
    check_is_fitted(model)
    metric = getattr(model, "_fitted_metric", None) or Metric(model.metric)
    source = as_source(X, metric, graphs=True)
    if (shape := tuple(values_of(source).shape)) != (expected := (len(model.labels_), model.n_features_in_)):
        raise ValueError(f"X must be what the model was fitted on, of shape {expected}, but has shape {shape}")
    with open_scans(source, metric, model.device, model.max_memory, streams=True) as search:
        yield search


def summarize(model: Any, X: Any, texts: Any = None, exemplars: int = 3) -> Summary:
    """Describe the clusters of a fitted model. X is what it was fitted on, and `texts` has a text for each row.

    Examples
    --------
    >>> from gpuclust import KMeans, summarize
    >>> X, texts = [[0], [1], [2], [9]], ["red apple", "green apple", "apple pie", "sports car"]
    >>> first = summarize(KMeans(2, init=[[0], [9]]).fit(X), X, texts).clusters[0]
    >>> first.size, round(first.cohesion, 2), first.texts[0], first.keywords[0]
    (3, 0.67, 'green apple', 'apple')
    """
    with training_scans(model, X) as search:
        labels, read = model.labels_, None if texts is None else text_reader(texts, search.n)
        centres = getattr(model, "cluster_centers_", None)
        groups = Groups.of(labels)
        sizes = np.bincount(labels[labels >= 0], minlength=0 if centres is None else len(centres))
        clusters = [Cluster(label, size) for label, size in enumerate(sizes.tolist())]
        described = [c for c in sorted(clusters, key=lambda c: -c.size)[:_MOST_DESCRIBED] if c.size]
        members = {c.label: groups.rows[groups.starts[c.label] : groups.starts[c.label + 1]] for c in described}
        if search.measure is not None and described:
            gaps = _to_centres(search, model, members)
            for cluster in described:
                cluster.cohesion = float(gaps[members[cluster.label]].mean())
                cluster.exemplars = _exemplars(search, members[cluster.label], gaps, cluster.cohesion, exemplars, read)
        else:  # a sparse graph has too few distances to tell what is central
            for cluster in described:
                cluster.exemplars = members[cluster.label][:exemplars].tolist()

    if read is not None and described:
        each = max(_KEYWORD_TEXTS // len(described), 50)
        samples = [sample_of(members[cluster.label], each) for cluster in described]
        owners = np.repeat(np.arange(len(samples)), list(map(len, samples)))
        for cluster, words in zip(
            described, keywords(read(np.concatenate(samples)), owners, len(samples), _KEYWORDS), strict=True
        ):
            cluster.keywords, cluster.texts = words, read(np.array(cluster.exemplars))
    noise = int(np.count_nonzero(labels < 0))
    return Summary(
        type(model).__name__, _parameters(model), model.device_, len(labels), model.n_features_in_, noise, clusters
    )


def _parameters(model: Any) -> dict[str, Any]:
    """Those that were given, and then what the fit chose or found."""
    values = model.get_params() | {name[:-1]: getattr(model, name) for name in _CHOSEN if hasattr(model, name)}
    values |= {"n_clusters": model.n_clusters_} if hasattr(model, "n_clusters_") else {}
    plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()}
    return {
        name: value for name, value in plain.items() if isinstance(value, int | float | str) and name not in _UNSHOWN
    }


def _to_centres(search: Neighbours, model: Any, members: dict[int, np.ndarray]) -> np.ndarray:
    """Each row's distance to its cluster's medoid or mean. Other metrics take the most central row of a sample."""
    rows, medoids = search.rows, getattr(model, "medoid_indices_", None)
    assert search.measure is not None
    if rows is not None and search.metric.squared:
        slots = np.full(search.n, len(members), np.int32)
        for slot, some in enumerate(members.values()):
            slots[some] = slot
        centres = np.zeros((len(members) + 1, rows.d))
        if medoids is not None:
            centres[:-1] = rows.take(medoids[list(members)])
        elif hasattr(model, "cluster_centers_"):
            centres[:-1] = model.cluster_centers_[list(members)]
        else:
            centres = label_means(rows, slots, centres, unit=rows.unit)
        return search.metric.distances(rows.distances_to(centres, slots))
    gaps = np.zeros(search.n)
    for label, some in members.items():
        sample = sample_of(some, _CANDIDATES)
        centre = (
            sample[search.measure(sample, sample).distances.sum(axis=1).argmin()] if medoids is None else medoids[label]
        )
        for piece in np.array_split(some, -(-len(some) // 4096)):
            gaps[piece] = search.measure(np.array([centre]), piece).distances[0]
    return gaps


def _exemplars(
    search: Neighbours, members: np.ndarray, gaps: np.ndarray, cohesion: float, count: int, read: Any
) -> list[int]:
    """The most central rows, passing over any that repeats an earlier one's vector or text."""
    assert search.measure is not None
    ranked = members[np.argsort(gaps[members], kind="stable")]
    ranked = ranked[np.unique(gaps[ranked], return_index=True)[1] if len(ranked) > _CANDIDATES else slice(None)][
        :_CANDIDATES
    ]
    chosen: list[int] = []
    while len(ranked) and len(chosen) < count:
        chosen.append(int(ranked[0]))
        if len(ranked) == 1 or len(chosen) == count:
            break
        distinct = search.measure(ranked[:1], ranked[1:]).distances[0] > _DISTINCT * cohesion
        if read is not None:
            first, *others = (text.strip().casefold() for text in read(ranked))
            distinct &= [other != first or not first for other in others]
        ranked = ranked[1:][distinct]
    return chosen
