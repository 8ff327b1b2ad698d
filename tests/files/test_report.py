import shutil

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import radius_neighbors_graph

import gpuclust as gc
from tests.conftest import unavailable
from tests.files.conftest import OTHERS, TOPICS, WORDS, X
from tests.reference import blobs, rng


def test_sizes_cohesion_exemplars_and_keywords():
    model = gc.KMeans(3, init=X[::20], device="cpu").fit(X)
    summary = gc.summarize(model, X, OTHERS.title)
    for cluster, words in zip(summary.clusters, WORDS, strict=True):
        members = np.flatnonzero(cluster.label == TOPICS)
        gaps = cdist(X[members], model.cluster_centers_[[cluster.label]])[:, 0]
        assert (cluster.size, cluster.exemplars[0]) == (20, members[gaps.argmin()])
        assert cluster.cohesion == pytest.approx(gaps.mean())
        assert cluster.texts == OTHERS.title[cluster.exemplars].tolist()
        assert sorted(cluster.keywords[:2]) == sorted(words.split())
    assert "concerto, violin" in str(summary)


def test_exemplars_repeat_neither_a_vector_nor_a_text():
    rows = np.vstack([np.zeros((500, 4)), rng(0).normal(size=(30, 4))])
    texts = ["copy"] * 500 + ["COPY "] * 27 + list("abc")
    (cluster,) = gc.summarize(gc.KMeans(1, device="cpu").fit(rows), rows, texts).clusters
    assert cluster.texts[0] == "copy"
    assert len(set(cluster.texts[1:]) & set("abc")) == 2


@pytest.mark.parametrize("metric", ["manhattan", "precomputed"])
def test_other_metrics_measure_from_a_medoid(metric):
    D = cdist(X, X, "cityblock")
    rows = D if metric == "precomputed" else X
    summary = gc.summarize(gc.DBSCAN(metric=metric, device="cpu").fit(rows), rows)
    assert summary.parameters["eps"] != "auto"
    assert summary.clusters[0].cohesion == pytest.approx(D[:20, :20].mean(axis=1).min(), rel=0.1)


def test_a_terminal_gets_no_control_characters():
    texts = ["\x1b[2Jred\x07", None, float("nan")]
    assert "\x1b" not in str(summary := gc.summarize(gc.KMeans(3, device="cpu").fit(X[:3]), X[:3], texts))
    assert sorted(cluster.texts for cluster in summary.clusters) == [[""], [""], [texts[0]]]


def test_other_rows_are_refused():
    model = gc.KMeans(3, device="cpu").fit(X)
    with pytest.raises(ValueError, match="fitted on"):
        gc.summarize(model, X[:9])
    with pytest.raises(ValueError, match="each of the 60 rows"):
        gc.summarize(model, X, ["one"])


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (gc.DBSCAN(1e-9), X),
        (gc.AgglomerativeClustering(1), X[:1]),
        (gc.DivisiveClustering(1), np.ones((9, 5))),
        (gc.KMeans(4), np.repeat([[1], [2]], 3, axis=0)),
        (gc.DBSCAN(1, metric="precomputed"), radius_neighbors_graph(X, 1, mode="distance")),
    ],
)
def test_a_report_on_a_useless_result(folder, model, rows):
    gc.write_report("r.html", model.set_params(device="cpu").fit(rows), rows)
    assert f"{rows.shape[0]} rows in" in (folder / "r.html").read_text()


def test_a_million_rows_make_a_small_page(folder):
    rows = rng(0).random((1_000_000, 2), np.float32)
    model = gc.KMeans(1500, init=rows[:1500], max_iter=1, device="cpu").fit(rows)
    gc.write_report("r.html", model, rows, np.resize(np.array(["many words " * 40], object), len(rows)))
    assert (folder / "r.html").stat().st_size < 2e6


def test_the_page_in_a_browser(folder):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    hostile = "</title></svg><script>document.title = 'run'</script><img src=x onerror=alert(1)> $title"
    texts = [hostile] * 20 + OTHERS.title[20:].tolist()
    gc.write_report("r.html", gc.AgglomerativeClustering(3, device="cpu").fit(X), X, texts, title="<i>Mine</i>")
    with sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=chromium).new_page(), []
        for event in ("request", "pageerror", "console", "dialog"):
            page.on(event, events.append)
        page.goto((folder / "r.html").as_uri())
        assert page.title() == page.inner_text("h1") == "<i>Mine</i>"
        assert page.inner_text("#cluster0 li") == hostile
        assert (page.locator("circle").count(), page.locator("script").count()) == (60, 1)
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]
        for query, shown in {"VIOLIN conc": ["2"], "1": ["1"], "nothing": [], "": ["0", "1", "2"]}.items():
            page.fill("#search", query)
            assert [card.get_attribute("data-label") for card in page.locator("article:visible").all()] == shown
            assert page.locator("g:not(.dim) circle").count() == 20 * len(shown)
        assert [event.url for event in events] == [page.url]


@pytest.mark.parametrize(("k", "d", "spread"), [(2, 3, 0.1), (13, 200, 1.5), (22, 8, 0.08)])
def test_a_sweep_finds_a_natural_k(k, d, spread):
    rows = blobs(k, [40] * k, d, spread)[0]
    result = gc.sweep(rows, range(2, 70), random_state=0, device="cpu")
    assert result.natural_k == k
    (trial,), model = (t for t in result.trials if t.k == k), gc.KMeans(k, random_state=0, device="cpu").fit(rows)
    assert trial[1:] == pytest.approx((model.inertia_, gc.silhouette_score(rows, model.labels_), 1))


@pytest.mark.parametrize("shape", [(1,), (1, 1), (9, 1, 1), (1,) * 50])
@pytest.mark.parametrize("draw", ["normal", "uniform"])
def test_a_sweep_says_when_there_is_none(draw, shape):
    result = gc.sweep(getattr(rng(1), draw)(size=(800, len(shape))) * shape, range(2, 12), random_state=0, device="cpu")
    assert result.natural_k is None
    assert "no natural k" in str(result)


def test_a_sweep_that_stops_short_says_so():
    assert "Widen" in gc.sweep(blobs(3, [30] * 9, 30, 0.1)[0], range(2, 7), random_state=0, device="cpu").verdict
