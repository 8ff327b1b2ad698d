import json

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import gpuclust as gc
from gpuclust.cli import main
from tests.density.textbook import clumps

X = clumps(0, 100, 20).astype(np.float32)
LABELS = np.arange(100) % 4 - 1
Tree = gc.AgglomerativeClustering


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"x": X, "d": pdist(X), "labels": LABELS}.items():
        np.save(f"{name}.npy", array)
    return tmp_path


COMMANDS = {
    "x.npy --method ward -k 5": Tree(5),
    "x.npy --method agglomerative -k auto --criterion dunn --max-clusters 9": Tree(
        "auto", criterion="dunn", max_clusters=9
    ),
    "x.npy --method average --metric cosine --distance-threshold 0.5": Tree(
        None, linkage="average", metric="cosine", distance_threshold=0.5
    ),
    "d.npy --method medoid --metric precomputed -k 4": Tree(4, linkage="medoid"),
    "x.npy --method divisive -k 6 --select average --min-cluster-size 3": gc.DivisiveClustering(
        6, select="average", min_cluster_size=3
    ),
    "x.npy --method divisive -k 9 --split kmeans --seed 3": gc.DivisiveClustering(9, split="kmeans", random_state=3),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_command_gives_pythons_result(command):
    assert main(f"cluster {command} -o y.npy --tree z.npy".split()) == 0
    model = COMMANDS[command].fit(X)
    assert np.array_equal(np.load("y.npy"), model.labels_)
    np.testing.assert_allclose(np.load("z.npy"), model.linkage_matrix_)


@pytest.mark.parametrize(("method", "model"), [("ward", Tree(9)), ("divisive", gc.DivisiveClustering(9))])
def test_levels_and_a_picture(folder, method, model):
    assert main(f"cluster x.npy --method {method} --levels 9,3 -o y.npy --dendrogram tree.png".split()) == 0
    assert np.array_equal(np.load("y.npy"), model.fit(X).cut([9, 3]))
    assert (folder / "tree.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cluster x.npy -o y.npy --method ward", "needs one of -k, --distance-threshold, --levels"),
        ("cluster x.npy -o y.npy --method ward -k 2 --levels 3", "needs one of"),
        ("cluster x.npy -o y.npy --method ward --levels 3,0", "--levels"),
        ("cluster x.npy -o y.npy --method ward -k 2 --criterion gap", "go with -k auto"),
        ("cluster x.npy -o y.npy -k auto", "-k auto does not go with --method kmeans"),
        ("score x.npy labels.npy --metric cosine --index davies-bouldin", "needs --metric euclidean"),
    ],
)
def test_usage_errors(capsys, command, message):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert message in capsys.readouterr().err


def test_the_picture_is_checked_before_the_work(folder, capsys):
    assert main(["cluster", "x.npy", "--method", "ward", "-k", "2", "-o", "y.npy", "--dendrogram", "tree.doc"]) == 1
    assert "must end in .png or .svg or .pdf" in capsys.readouterr().err
    assert not (folder / "y.npy").exists()


def test_score(capsys):
    np.save("z.npy", Z := gc.linkage(X, "ward"))
    assert main(["score", "x.npy", "labels.npy", "--tree", "z.npy", "--inter", "average", "--widths", "--json"]) == 0
    got = json.loads(capsys.readouterr().out)
    assert got.pop("clusters") == [
        {"label": c, "size": 25, "diameter": pytest.approx(gaps.max()), "mean": pytest.approx(gaps.mean())}
        for c, gaps in enumerate(pdist(X[c == LABELS]) for c in range(3))
    ]
    assert got == {
        "cophenetic": gc.cophenetic_correlation(Z, X),
        "silhouette": gc.silhouette_score(X, LABELS),
        "dunn": gc.dunn_index(X, LABELS, "average"),
        "davies-bouldin": gc.davies_bouldin_score(X, LABELS),
        "calinski-harabasz": gc.calinski_harabasz_score(X, LABELS),
    }
    assert main(["score", "x.npy", "labels.npy", "--metric", "cosine"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["silhouette", "dunn"]
