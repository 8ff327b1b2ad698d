import io

import numpy as np
import pytest

import gpuclust as gc
from tests.density.textbook import clumps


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
