"""One self-contained HTML page about a clustering. Its size does not grow with the rows."""

import base64
import hashlib
import io
import os
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from gpuclust.io.files import write_whole
from gpuclust.report.map import map_of
from gpuclust.report.summary import Cluster, Summary, one_line, summarize, text_reader, training_scans

_MOST_LISTED, _MOST_NAMED, _SIDE = 1000, 40, 1000


def write_report(
    path: str | os.PathLike,
    model: Any,
    X: Any,
    texts: Any = None,
    *,
    title: str = "Clusters",
    summary: Summary | None = None,
) -> None:
    """Write a page with a map, the sizes, searchable clusters and, for a tree, the dendrogram.

    The arguments are those of `summarize`. Pass its result as `summary` if you have it already.

    Examples
    --------
    >>> import pathlib, tempfile, gpuclust
    >>> X = [[0, 0], [0, 1], [9, 9]]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gpuclust.write_report(page := pathlib.Path(folder, "report.html"), gpuclust.KMeans(2).fit(X), X)
    ...     "3 rows in 2 clusters" in page.read_text()
    True
    """
    summary = summary or summarize(model, X, texts)
    listed, script = summary.largest(_MOST_LISTED), files(__package__).joinpath("page.js").read_text("utf-8")
    noise = f", and {summary.noise:,} rows of noise" * bool(summary.noise)
    hidden = len(summary.clusters) - len(listed)
    page = Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=escape(title),
        headline=f"{summary.rows:,} rows in {len(summary.clusters):,} clusters{noise}, by {escape(summary.method)}.",
        settings=escape(summary.settings()),
        map=_map(model, X, texts, listed),
        clusters="\n".join(_card(cluster, listed[0].size, summary.rows) for cluster in listed),
        unlisted=f"{hidden:,} smaller clusters are not listed. " * bool(hidden)
        + "Cohesion is the mean distance from a cluster's rows to its centre.",
        dendrogram=_dendrogram(model),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_whole(path, lambda file: file.write(page.encode(errors="replace")))


def _colour(label: int) -> str:
    return "#b4b9c2" if label < 0 else f"hsl({label * 137.5 % 360:.0f} {75 - label % 2 * 20}% {38 + label % 3 * 9}%)"


def _card(cluster: Cluster, largest: int, rows: int) -> str:
    cohesion = "" if cluster.cohesion is None else f" · cohesion {cluster.cohesion:.3g}"
    exemplars = [one_line(text, 240) for text in cluster.texts] or [f"row {row}" for row in cluster.exemplars]
    return (
        f'<article id="cluster{cluster.label}" data-label="{cluster.label}"><b>Cluster {cluster.label}</b> '
        f'<span class="quiet">{cluster.size:,} rows ({cluster.size / rows:.1%}){cohesion}</span>'
        f'<div class="bar" style="width:{cluster.size / largest:.1%};background:{_colour(cluster.label)}"></div>'
        f'<div class="words">{escape(one_line(", ".join(cluster.keywords), 240))} '
        f"<ul>{' '.join(f'<li>{escape(text)}</li>' for text in exemplars)}</ul></div></article>"
    )


def _map(model: Any, X: Any, texts: Any, listed: list[Cluster]) -> str:
    with training_scans(model, X) as search:
        if search.measure is None:  # a sparse graph
            return ""
        sample, places = map_of(search, model.labels_)
        flat = search.rows is not None and search.rows.d <= 2
    xs, ys = 20 + (_SIDE - 40) * places[:, 0], _SIDE - 20 - (_SIDE - 40) * places[:, 1]
    tips = [""] * len(sample) if texts is None else text_reader(texts, len(model.labels_))(sample)
    labels, groups, names, taken = model.labels_[sample], [], [], np.empty((0, 2))
    for label in np.unique(labels).tolist():
        dots = "".join(
            f'<circle cx="{xs[t]:.0f}" cy="{ys[t]:.0f}" r="4.5"><title>cluster {label}, row {sample[t]} '
            f"{escape(one_line(tips[t], 100))}</title></circle>"
            for t in np.flatnonzero(labels == label)
        )
        groups.append(f'<g data-label="{label}" fill="{_colour(label)}">{dots}</g>')
    for cluster in listed[:_MOST_NAMED]:
        own = np.column_stack([xs, ys])[labels == cluster.label]
        spot = np.median(own, axis=0).clip(70, _SIDE - 70) if len(own) else None
        if spot is not None and not (np.abs(taken - spot) < (130, 22)).all(axis=1).any():
            taken, name = np.vstack([taken, spot]), one_line(" ".join([str(cluster.label), *cluster.keywords[:1]]), 16)
            names.append(
                f'<g data-label="{cluster.label}"><text x="{spot[0]:.0f}" y="{spot[1]:.0f}">{escape(name)}</text></g>'
            )
    how = "at their own coordinates" if flat else "placed by t-SNE: near means alike, but long distances mean little"
    return (
        f'<section id="map"><h2>Map</h2><svg viewBox="0 0 {_SIDE} {_SIDE}" role="img" aria-label="The clusters">'
        f'{"".join(groups + names)}</svg><p class="quiet">{len(sample):,} of the rows, {how}.</p></section>'
    )


def _dendrogram(model: Any) -> str:
    if not len(getattr(model, "linkage_matrix_", ())) or model.n_leaves_ < 2:
        return ""
    from gpuclust.report.dendrogram import plot_dendrogram  # matplotlib is slow to import

    plot_dendrogram(model).savefig(picture := io.BytesIO(), format="png", dpi=110)
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f'<h2>Dendrogram</h2><img alt="The top of the tree" src="data:image/png;base64,{encoded}">'
