"""A dendrogram that stays readable at any size: the top of the tree, with each branch's rows as a bar."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpuclust.data.trees import as_linkage
from gpuclust.fitting.parameters import require_count
from gpuclust.hierarchy.tree import cut, top_nodes

_ABOVE_CUT = "0.45"
_COLOURS = [colour for at, colour in enumerate(colormaps["tab10"](range(10)).tolist()) if at != 7]  # but grey
_LEAST_LEAVES, _MOST_LEAVES, _LONGEST_NAME = 30, 80, 40


def plot_dendrogram(
    tree: Any,
    n_clusters: int | None = None,
    *,
    leaves: int | None = None,
    names: Sequence[Any] | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Draw the top of a tree. Call `savefig` on the result, or pass ``figure=plt.figure()`` to show it.

    Parameters
    ----------
    tree : a fitted `AgglomerativeClustering` or `DivisiveClustering`, or a linkage matrix
    n_clusters : int, optional
        The cut to draw and colour. By default it is the model's.
    leaves : int, optional
        The branches to show. By default there are 30 to 80, so that the cut shows if it can.
    names : a text for each row, optional
        Each branch shows that of its first row.
    figure : matplotlib Figure, optional

    Examples
    --------
    >>> from gpuclust import linkage, plot_dendrogram
    >>> len(plot_dendrogram(linkage([[0], [1], [5]]), 2).axes)
    2
    """
    Z = as_linkage(tree)
    n = len(Z) + 1
    k = require_count("n_clusters", getattr(tree, "n_clusters_", 1) if n_clusters is None else n_clusters)
    if k > (most := getattr(tree, "n_leaves_", n)):
        raise ValueError(f"the tree has {most} leaves, so it cannot give {k} clusters")
    if names is not None and np.shape(names) != (n,):
        raise ValueError(f"names must be a list of {n} texts, one for each row, but has shape {np.shape(names)}")
    wanted = int(np.clip(2 * k, _LEAST_LEAVES, _MOST_LEAVES)) if leaves is None else require_count("leaves", leaves, 2)
    shown = min(wanted, most)

    figure = Figure(figsize=(9, 1.4 + 0.19 * max(shown, 8)), layout="constrained") if figure is None else figure
    branches, bars = figure.subplots(1, 2, sharey=True, width_ratios=[3, 1])
    nodes, firsts, sizes = np.unique(top_nodes(Z, shown), return_index=True, return_counts=True)
    clusters = cut(Z, k)[firsts] if 1 < k <= shown else np.full(shown, -1)
    order, colours = _draw_branches(branches, Z, nodes, clusters, k, _cut_level(tree, Z, k) if 1 < k <= shown else None)

    texts = [] if names is None else [" ".join(str(name).split()) for name in np.asarray(names, object)[firsts[order]]]
    ticks = [text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…" for text in texts]
    if not ticks and shown == n:
        ticks = [f"row {row}" for row in firsts[order]]
    elif not ticks and clusters.min() >= 0:
        ticks = [f"cluster {label}" for label in clusters[order]]
        ticks = [tick * (tick != before) for tick, before in zip(ticks, ["", *ticks], strict=False)]
    bars.bar_label(
        bars.barh(range(shown), sizes[order], color=colours), [f"{s:,}" for s in sizes[order]], padding=2, size=8
    )
    bars.set(xlabel="rows", xticks=[], xlim=(0, 1.3 * sizes.max()), ylim=(shown - 0.4, -0.6))
    bars.set_yticks(range(len(ticks)), ticks, size=8, parse_math=False)
    for axes in (branches, bars):
        axes.tick_params(axis="y", length=0, labelleft=axes is bars)
        axes.spines[["top", "left", "right"]].set_visible(False)
    title = (
        f"{n:,} rows" + (f" in {k:,} clusters" if k > 1 else "") + (f": the top {shown} branches" if shown < n else "")
    )
    figure.suptitle(title + ", all above the cut" * (k > shown))
    return figure


def _cut_level(tree: Any, Z: np.ndarray, k: int) -> tuple[float, str]:
    """Where to draw the cut, and its caption. It names a height only if that height gives these clusters."""
    above, below = Z[1 - k :, 2].min(), max(Z[: 1 - k, 2].max(initial=0), getattr(tree, "_unsplit_width", 0))
    middle, given = (above + below) / 2, getattr(tree, "distance_threshold", None)
    for level in [given or 0, *(float(f"{middle:.{digits}g}") for digits in range(3, 12))]:
        if below < level <= above:
            return level, f"cut at {level:.12g}"
    return middle, "cut by the order of the merges"


def _draw_branches(
    axes: Axes, Z: np.ndarray, nodes: np.ndarray, clusters: np.ndarray, k: int, level: tuple[float, str] | None
) -> tuple[list[int], list]:
    """Returns the places in `nodes` from top to bottom, and their colours."""
    n, shown = len(Z) + 1, len(nodes)
    merges, leaf_at = Z[n - shown :], {node: at for at, node in enumerate(nodes.tolist())}
    order, waiting = [], [2 * n - 2]
    while waiting:
        if (node := waiting.pop()) in leaf_at:
            order.append(leaf_at[node])
        else:
            waiting += Z[node - n, 1::-1].astype(int).tolist()
    runs = np.cumsum(np.diff(clusters[order], prepend=clusters[order[0]]) != 0)
    colours = [_COLOURS[run % len(_COLOURS)] if clusters.min() >= 0 else _ABOVE_CUT for run in runs]

    # The merges at the top can all be of nearly one height, so the axis starts just under them.
    low, high = (merges[:, 2].min(), merges[:, 2].max()) if len(merges) else (0.0, 0.0)
    low = low if level is None else min(low, level[0])
    margin = 0.06 * ((high - low) or high or 1)
    base = 0.0 if shown == n else max(low - margin, 0.0)
    tips = {nodes[at]: (base, float(y), colours[y]) for y, at in enumerate(order)}
    for node, (left, right, height, _) in enumerate(merges, start=2 * n - shown):
        (x0, y0, colour0), (x1, y1, colour1) = tips[int(left)], tips[int(right)]
        colour = colour0 if node < 2 * n - k else _ABOVE_CUT
        for xs, ys, ink in [([x0, height], [y0, y0], colour0), ([x1, height], [y1, y1], colour1)]:
            axes.plot(xs, ys, color=ink, linewidth=1.2)
        axes.plot([height, height], [y0, y1], color=colour, linewidth=1.2)
        tips[node] = height, (y0 + y1) / 2, colour
    if level is not None:
        axes.axvline(level[0], color="black", linestyle="--", linewidth=1)
        axes.set_title(level[1], size=9, x=1 - (level[0] - base) / (high + margin / 2 - base))
    axes.set(xlabel="height", xlim=(high + margin / 2, base))
    return order, colours
