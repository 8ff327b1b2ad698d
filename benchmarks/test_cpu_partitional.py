"""Fuzzy c-means, ECF-means and k-medoids on the CPU, beside their peers."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster

import gpuclust as gc
from benchmarks.answers import assert_no_swap_helps, random_start
from benchmarks.timing import goal

pytestmark = pytest.mark.filterwarnings("ignore::gpuclust.DegenerateClusteringWarning")
SEEDS = 20


@pytest.mark.parametrize(
    ("source", "n", "k", "m", "target"),
    [
        ("WordNet", 50_000, 100, 1.035, 8),
        ("WordNet", 50_000, 8, 1.035, None),
        ("Fashion", 20_000, 40, 1.2, None),
        ("e5 as float64", 20_000, 300, 1.03, None),
        ("5-d", 200_000, 30, 2, None),
        ("2-d", 500, 3, 2, None),
    ],
)
def test_fuzzy(race, rows, source, n, k, m, target):
    skfuzzy = pytest.importorskip("skfuzzy")
    title, X = rows(source, n)
    start = (random_start(X, k) + X[:k]) / 2
    squares = cdist(start, X, "sqeuclidean")
    first = (squares.min(axis=0) / squares) ** (1 / (m - 1))
    first /= first.sum(axis=0)
    model, results = race(
        f"fuzzy c-means, {title}, k={k}, m={m}, 10 iterations",
        lambda: gc.FuzzyCMeans(k, m=m, init=start, max_iter=10, tol=0, device="cpu").fit(X),
        {"scikit-fuzzy": (lambda: skfuzzy.cmeans(X.T, k, m, error=0, maxiter=10, init=first), goal(X, target))},
    )
    np.testing.assert_allclose(model.predict_proba(X), results["scikit-fuzzy"][1].T, atol=1e-4)


@pytest.mark.parametrize("k", [5, 20, 100, 500])
def test_fuzzy_defaults(report, rows, toy, k):
    title, X = rows("WordNet", 20_000)
    models = [
        method(k // 5 + 1 if toy else k, random_state=0, device="cpu").fit(X) for method in (gc.FuzzyCMeans, gc.KMeans)
    ]
    ours, hard = (np.sort(cdist(*[model.cluster_centers_] * 2))[:, 1].min() for model in models)
    work = f"fuzzy c-means, {title}, k={k}, m_={models[0].m_}, the least gap between centres"
    report(work, f"{ours:.3f}", f"our k-means, {hard:.3f}", f"{ours / hard:.0%}")
    assert ours > 0.2 * hard


@pytest.mark.parametrize(("source", "n", "k"), [("WordNet", 10_000, 100), ("WordNet", 5000, 8), ("5-d", 20_000, 30)])
def test_ecf(race, rows, source, n, k):
    title, X = rows(source, n)
    model = gc.ECFMeans(k, 30, random_state=0, device="cpu").fit(X)
    peer = (lambda: [gc.KMeans(k, random_state=seed, device="cpu").fit(X) for seed in model.run_seeds_], 1)
    theirs = (lambda: [cluster.KMeans(k, random_state=seed).fit(X) for seed in range(30)], goal(X))
    peers = {"our 30 fits": peer, "scikit-learn's 30 fits": theirs}
    _, results = race(f"ECF-means, {title}, k={k}, 30 runs", lambda: model.fit(X), peers)
    for labels, run in zip(model.run_labels_, results["our 30 fits"], strict=True):
        assert len(set(zip(labels, run.labels_, strict=True))) == k


def distance_matrix(X, metric="euclidean"):
    """The fastest way to it that we know: for long Euclidean rows, one float32 product, finished in place."""
    if metric != "euclidean" or X.shape[1] <= 5:
        return cdist(X, X, "cityblock" if metric == "manhattan" else metric)
    products = X @ X.T
    squares = products.diagonal().copy()
    products *= -2
    products += squares
    products += squares[:, None]
    return np.sqrt(np.maximum(products, 0, out=products), out=products)


@pytest.mark.parametrize(
    ("source", "n", "k", "metric", "target"),
    [
        ("WordNet", 10_000, 100, "euclidean", 2),
        ("WordNet", 10_000, 8, "euclidean", None),
        ("WordNet", 10_000, 1000, "euclidean", None),
        ("e5", 15_000, 100, "euclidean", None),
        ("Fashion", 15_000, 30, "euclidean", None),
        ("WordNet", 4000, 50, "manhattan", None),
        ("5-d", 10_000, 60, "euclidean", None),
        ("WordNet", 6000, 50, "precomputed", None),
        ("WordNet", 500, 10, "euclidean", None),
    ],
)
def test_fasterpam(race, rows, source, n, k, metric, target):
    kmedoids = pytest.importorskip("kmedoids")
    title, X = rows(source, n)
    k, data = min(k, len(X) // 2), distance_matrix(X) if metric == "precomputed" else X

    def peer():
        """It reads its matrix by columns, so the transpose is several times as fast."""
        matrix = data if metric == "precomputed" else distance_matrix(X, metric)
        return kmedoids.fasterpam(matrix.T, k, random_state=0)

    peers = {"kmedoids": (peer, goal(X, target))}
    model, _ = race(
        f"k-medoids, {metric}, {title}, k={k}",
        lambda: gc.KMedoids(k, metric=metric, random_state=0, device="cpu").fit(data),
        peers,
    )
    assert_no_swap_helps(model, X, "cityblock" if metric == "manhattan" else "euclidean")


def test_loss(report, rows):
    kmedoids = pytest.importorskip("kmedoids")
    title, X = rows("WordNet", 10_000)
    matrix = distance_matrix(X).T
    found = [
        [kmedoids.fasterpam(matrix, 100, random_state=seed).medoids for seed in range(SEEDS)],
        [gc.KMedoids(100, random_state=seed, device="cpu").fit(X).medoid_indices_ for seed in range(SEEDS)],
    ]
    theirs, ours = (np.array([cdist(X, X[medoids]).min(axis=1).sum() for medoids in side]) for side in found)
    error = np.sqrt((ours.var(ddof=1) + theirs.var(ddof=1)) / SEEDS)
    excess, work = ours.mean() - theirs.mean(), f"k-medoids, {title}, k=100, mean loss over {SEEDS} seeds"
    figures = f"{ours.mean():.2f}", f"kmedoids, {theirs.mean():.2f}", f"{excess:+.2f} ± {error:.2f}"
    report(work, *figures, "no worse", excess <= 0)


def test_pam(race, rows):
    kmedoids = pytest.importorskip("kmedoids")
    title, X = rows("WordNet", 5000)
    model, results = race(
        f"PAM, {title}, k=50",
        lambda: gc.KMedoids(50, method="pam", device="cpu").fit(X),
        {"kmedoids' FastPAM1": (lambda: kmedoids.fastpam1(distance_matrix(X).T, 50, init="build"), 1)},
    )
    assert model.inertia_ == pytest.approx(results.popitem()[1].loss, rel=1e-5)


def test_sampled(race, report, rows):
    title, X = rows("WordNet", 60_000)
    options = {"n_clusters": 100, "random_state": 0, "device": "cpu"}
    peer = {"our FasterPAM": (lambda: gc.KMedoids(**options).fit(X), None)}
    work = f"sampled k-medoids, {title}, k=100"
    model, results = race(work, lambda: gc.KMedoids(method="sampled", **options).fit(X), peer)
    whole = results["our FasterPAM"].inertia_
    report(
        f"{work}, loss", f"{model.inertia_:.0f}", f"our FasterPAM, {whole:.0f}", f"{model.inertia_ / whole - 1:+.2%}"
    )
    assert_no_swap_helps(results["our FasterPAM"], X)


@pytest.mark.parametrize("k", [8, 100])
def test_medoid_memory(report, rows, resident_memory, k):
    title, X = rows("WordNet", 60_000)
    _, peak = resident_memory(X, gc.KMedoids(2, device="cpu"), gc.KMedoids(k, random_state=0, device="cpu"))
    work = f"k-medoids, {title}, k={k}, the whole process's memory"
    report(
        work,
        f"{peak / 1e6:.0f} MB",
        f"the input, {X.nbytes / 1e6:.0f} MB",
        f"{peak / X.nbytes:.0%}",
        "2 GB",
        peak < 2e9,
    )
