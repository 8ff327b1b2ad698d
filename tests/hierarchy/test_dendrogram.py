import io

import numpy as np
import pytest

import gpuclust as gc
from tests.density.textbook import clumps
from tests.reference import rng


def bars(figure):
    return figure.axes[1].patches


@pytest.mark.parametrize("estimator", [gc.AgglomerativeClustering, gc.DivisiveClustering])
def test_the_bars_of_one_colour_add_up_to_a_cluster(estimator):
    model = estimator(6).fit(clumps(0, 500, 5))
    figure, totals = gc.plot_dendrogram(model), {}
    for bar in bars(figure):
        totals[bar.get_facecolor()] = totals.get(bar.get_facecolor(), 0) + bar.get_width()
    assert sorted(totals.values()) == sorted(np.bincount(model.labels_))
    assert len(bars(figure)) == min(30, model.n_leaves_)
    (line,) = [line for line in figure.axes[0].lines if line.get_linestyle() == "--"]
    assert model.distances_[-6] < line.get_xdata()[0] < model.distances_[-5]


@pytest.mark.parametrize("model", [gc.AgglomerativeClustering(linkage="centroid"), gc.DivisiveClustering(12)], ids=repr)
def test_the_caption_names_a_height_that_gives_the_cut(model):
    model.fit(rng(0).normal(size=(300, 5)))
    captions = {k: gc.plot_dendrogram(model, k, leaves=k).axes[0].get_title() for k in (2, 3, 6, 7, 12)}
    heights = {k: float(text.split()[-1]) for k, text in captions.items() if text.startswith("cut at")}
    assert heights
    assert all(model.cut(height=height).max() + 1 == k for k, height in heights.items())


def test_a_small_tree_names_its_rows_and_its_threshold():
    figure = gc.plot_dendrogram(gc.AgglomerativeClustering(None, distance_threshold=2).fit([[0], [9], [1]]))
    assert [tick.get_text() for tick in figure.axes[1].get_yticklabels()] == ["row 1", "row 0", "row 2"]
    assert figure.axes[0].get_title() == "cut at 2"


def test_a_cut_below_the_picture_is_said_to_be():
    figure = gc.plot_dendrogram(gc.linkage(clumps(1, 500, 2), "ward"), 200)
    assert len(bars(figure)) == 80
    assert figure.get_suptitle() == "500 rows in 200 clusters: the top 80 branches, all above the cut"


def test_names_stay_text():
    names = [r"$\nosuch$", "<b>&", "x" * 99]
    figure = gc.plot_dendrogram(gc.linkage([[0], [1], [5]]), names=names)
    figure.savefig(io.BytesIO(), format="png")
    assert {tick.get_text() for tick in figure.axes[1].get_yticklabels()} == {*names[:2], "x" * 39 + "…"}


@pytest.mark.parametrize("model", [gc.DivisiveClustering(1), gc.AgglomerativeClustering(4)], ids=repr)
def test_trees_with_no_height(model):
    figure = gc.plot_dendrogram(model.fit(np.ones((4, 2))))
    figure.savefig(io.BytesIO(), format="svg")
    assert sum(bar.get_width() for bar in bars(figure)) == 4


@pytest.mark.parametrize("chosen", [{"n_clusters": 4}, {"leaves": 1}, {"names": "ab"}])
def test_bad_options(chosen):
    with pytest.raises(ValueError, match=r"leaves|names"):
        gc.plot_dendrogram(gc.linkage(np.eye(3)), **chosen)
