"""The commands, each in a new process, beside a script that does the same with scikit-learn. Cold starts too."""

import json
import os

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import gpuclust as gc
from benchmarks.timing import Process, goal, timed

pytestmark = pytest.mark.filterwarnings("ignore::gpuclust.DegenerateClusteringWarning")


@pytest.fixture
def folder(rows, tmp_path):
    """folder(source, n) saves x.npy. It gives the title, the rows, and makers of a command and of a peer's script."""

    def prepare(source, n):
        title, X = rows(source, n)
        np.save(tmp_path / "x.npy", X)

        def command(words):
            return Process("-W", "ignore", "-m", "gpuclust", *words.split(), "--device", "cpu", cwd=tmp_path)

        def script(code):
            return Process("-W", "ignore", "-c", f"import numpy as np; X = np.load('x.npy')\n{code}", cwd=tmp_path)

        return title, X, command, script

    return prepare


@pytest.mark.parametrize(
    ("n", "options", "model", "peer"),
    [
        (117_659, "-k 100", gc.KMeans(100, random_state=0), "KMeans(100, random_state=0)"),
        (500, "-k 8", gc.KMeans(8, random_state=0), "KMeans(8, random_state=0)"),
        (30_000, "--method dbscan --eps 0.8", gc.DBSCAN(0.8), "DBSCAN(0.8, n_jobs=-1)"),
        (15_000, "--method hdbscan", gc.HDBSCAN(), "HDBSCAN(algorithm='brute', n_jobs=-1, copy=True)"),
        (10_000, "--method ward -k 30", gc.AgglomerativeClustering(30), "AgglomerativeClustering(30)"),
    ],
)
def test_cluster(race, folder, tmp_path, n, options, model, peer):
    title, X, command, script = folder("WordNet", n)
    code = f"from sklearn import cluster; np.save('peer.npy', cluster.{peer}.fit_predict(X))"
    ours = command(f"cluster x.npy -o y.npy {options}")
    race(f"`cluster {options}`, {title}", ours, {"scikit-learn": (script(code), goal(X))})
    assert np.array_equal(np.load(tmp_path / "y.npy"), model.set_params(device="cpu").fit_predict(X))


def test_assign(race, folder, tmp_path, toy):
    title, X, command, script = folder("384-d", 500_000)
    model = gc.KMeans(k := 32 if toy else 1024, max_iter=1, random_state=0, device="cpu").fit(X[:5000])
    model.save(tmp_path / "model.npz")
    np.save(tmp_path / "c.npy", model.cluster_centers_.astype(np.float32))
    code = "from sklearn.metrics import pairwise_distances_argmin as f; np.save('peer.npy', f(X, np.load('c.npy')))"
    race(
        f"`assign`, {title}, k={k:,}",
        command("assign model.npz x.npy -o y.npy"),
        {"scikit-learn": (script(code), goal(X))},
    )
    assert (np.load(tmp_path / "y.npy") == np.load(tmp_path / "peer.npy")).mean() > 0.999  # its centres are rounded


DEDUP = """
kept = np.ones(len(X), bool)
for top in range(0, len(X), 1024):
    for i, j in zip(*np.nonzero(X[top : top + 1024] @ X[: top + 1024].T >= 0.9)):
        kept[top + i] &= not (j < top + i and kept[j])
np.save('peer.npy', X[kept])
"""


def test_dedup(race, folder, tmp_path):
    title, X, command, script = folder("WordNet", 60_000)
    ours = command("dedup x.npy --min-similarity 0.9 -o y.npy")
    race(f"`dedup --min-similarity 0.9`, {title}", ours, {"NumPy's blocked product": (script(DEDUP), goal(X))})
    assert np.array_equal(np.load(tmp_path / "y.npy"), np.load(tmp_path / "peer.npy"))


SWEEP = """
from sklearn import cluster, metrics
for k in (5, 20, 80):
    best = min((cluster.KMeans(k, random_state=seed).fit(X) for seed in range(3)), key=lambda model: model.inertia_)
    print(best.inertia_, metrics.silhouette_score(X, best.labels_, sample_size=5000))
"""


def test_sweep(race, folder):
    title, X, command, script = folder("e5", 30_000)
    ours = command("sweep x.npy -k 5,20,80 --json")
    printed, results = race(f"`sweep -k 5,20,80`, {title}", ours, {"scikit-learn": (script(SWEEP), goal(X))})
    inertias = [trial["inertia"] for trial in json.loads(printed)["trials"]]
    assert inertias == pytest.approx(np.loadtxt(results["scikit-learn"].splitlines())[:, 0], rel=0.05)


def test_score(race, folder, tmp_path):
    title, X, command, script = folder("e5", 30_000)
    np.save(tmp_path / "y.npy", gc.KMeans(40, random_state=0, device="cpu").fit_predict(X))
    code = "from sklearn import metrics; print(metrics.silhouette_score(X, np.load('y.npy')))"
    ours = command("score x.npy y.npy --index silhouette --json")
    printed, results = race(f"`score --index silhouette`, {title}", ours, {"scikit-learn": (script(code), goal(X))})
    assert json.loads(printed)["silhouette"] == pytest.approx(float(results["scikit-learn"]), abs=1e-5)


def test_report(race, folder, tmp_path):
    """`summarize`, `write_report`, `plot_dendrogram` and `save`, which have no peer."""
    title, _, command, _ = folder("WordNet", 20_000)
    options = "--method ward -k 30 --report r.html --dendrogram d.png --save m.npz"
    race(f"`cluster {options}`, {title}", command(f"cluster x.npy -o y.npy {options}"), {})
    assert adjusted_rand_score(gc.load(tmp_path / "m.npz").labels_, np.load(tmp_path / "y.npy")) == 1


@pytest.mark.parametrize(
    ("command", "cold", "target"),
    [("--help", False, 0.3), ("doctor", False, None), ("demo", False, 3), ("demo", True, 20)],
)
def test_start_up(report, tmp_path, toy, command, cold, target):
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(tmp_path)} if cold and not toy else {})
    process = Process("-m", "gpuclust", command, env=environment)
    best = min(timed(process, weigh=True) for _ in range(1 if cold or toy else 3))
    aim = (f"{target} s", best.seconds <= target) if target else ()
    report(f"`{command}`" + ", the first time ever" * cold, best, "no peer", "", *aim)
