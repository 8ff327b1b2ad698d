import numpy as np
import pytest
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

import gpuclust as gc
from gpuclust.cli import main
from tests.density.textbook import clumps, distances

X = clumps(0, 100, 20).astype(np.float32)
NUMBERS, GRAPH = np.arange(100.0) % 3, kneighbors_graph(X, 8, mode="distance")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"x": X, "numbers": NUMBERS, "rows": [4, 9], "points": X[:9], "d": distances(X)}.items():
        np.save(f"{name}.npy", array)
    sparse.save_npz("graph.npz", GRAPH)
    return tmp_path


def run(command):
    return main(f"cluster {command} -o y.npy".split())


COMMANDS = {
    "dbscan": lambda: gc.DBSCAN().fit_predict(X),
    "dbscan --eps 1.3 --min-samples 7 --metric minkowski --p 3 --weights numbers.npy": lambda: gc.DBSCAN(
        1.3, min_samples=7, metric="minkowski", p=3
    ).fit_predict(X, sample_weight=NUMBERS),
    "hdbscan --min-cluster-size 2 --min-samples 1 --cluster-selection-method leaf --metric cosine": lambda: gc.HDBSCAN(
        2, 1, cluster_selection_method="leaf", metric="cosine"
    ).fit_predict(X),
    "qt --max-diameter 2.5 --min-cluster-size 3": lambda: gc.QTClustering(2.5, min_cluster_size=3).fit_predict(X),
    "mean-shift --bandwidth auto --bin-seeding": lambda: gc.MeanShift(bin_seeding=True).fit_predict(X),
    "meanshift --kernel gaussian --bandwidth 2 --seeds points.npy": lambda: gc.MeanShift(
        2, kernel="gaussian", seeds=X[:9]
    ).fit_predict(X),
    "region_growing --threshold 3 --seeds rows.npy --connectivity graph.npz --criterion neighbor": lambda: (
        gc.RegionGrowing(3, seeds=[4, 9], connectivity=GRAPH, criterion="neighbor").fit_predict(X)
    ),
    "dedup --min-similarity 0.95 --priority numbers.npy": lambda: gc.deduplicate(X, 0.95, priority=NUMBERS),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_method_writes_what_python_gives(device, command, capsys):
    assert run(f"x.npy --device {device} --method {command}") == 0
    assert np.array_equal(np.load("y.npy"), COMMANDS[command]())
    assert capsys.readouterr().out.startswith("100 rows")


def test_the_summary_gives_the_chosen_value_and_the_noise(capsys):
    run("x.npy --method dbscan")
    model, out = gc.DBSCAN().fit(X), capsys.readouterr().out
    assert f"eps {model.eps_:.7g}\n" in out
    assert f"{(model.labels_ < 0).sum()} rows (" in out
    assert run("x.npy --method dbscan --eps 0.01") == 0
    assert "in 0 clusters" in capsys.readouterr().out


def test_further_outputs():
    run("x.npy --method hdbscan --probabilities p.npy --outlier-scores s.npy")
    run("x.npy --method mean-shift --centers c.npy")
    assert np.array_equal(np.load("p.npy"), gc.HDBSCAN().fit(X).probabilities_)
    assert np.array_equal(np.load("s.npy"), gc.HDBSCAN().fit(X).outlier_scores_)
    assert np.array_equal(np.load("c.npy"), gc.MeanShift().fit(X).cluster_centers_)


@pytest.mark.parametrize(("file", "given"), [("graph.npz", GRAPH), ("d.npy", distances(X))])
def test_precomputed_files(file, given):
    run(f"{file} --method dbscan --eps 2.5 --metric precomputed")
    assert np.array_equal(np.load("y.npy"), gc.DBSCAN(2.5, metric="precomputed").fit_predict(given))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "--method kmeans needs -k"),
        ("--eps 1", "--eps does not go with --method kmeans"),
        ("--method dbscan -k 3", "-k does not go with --method dbscan"),
        ("--method dedup", "needs --min-similarity"),
        ("--method qt --p 3", "minkowski only"),
        ("--method dbscan --eps wide", "invalid distance"),
    ],
)
def test_an_option_is_never_ignored(capsys, command, message):
    with pytest.raises(SystemExit, match="2"):
        run(f"x.npy {command}")
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("region-growing --connectivity x.npy", "x.npy is not a whole sparse matrix"),
        ("region-growing --connectivity cut.npz", "cut.npz is not a whole sparse matrix"),
        ("mean-shift --metric manhattan", "metric must be 'euclidean' or 'cosine'"),
        ("dedup --min-similarity 95", "from -1 to 1"),
        ("hdbscan --probabilities x.npy", "overwrite an input"),
        ("qt --max-diameter 99 --max-memory 50KB", "lower max_diameter"),
    ],
)
def test_errors_are_one_line_and_write_nothing(capsys, folder, command, message):
    (folder / "cut.npz").write_bytes((folder / "graph.npz").read_bytes()[:-50])
    assert run(f"x.npy --method {command}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (folder / "y.npy").exists()
