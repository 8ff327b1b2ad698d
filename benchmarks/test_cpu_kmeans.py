"""k-means on the CPU, beside its peers."""

import importlib.util

import numpy as np
import pytest
from sklearn import cluster
from sklearn.preprocessing import normalize

import gpuclust as gc
from benchmarks import datasets
from benchmarks.answers import assert_exact, random_start, spaced
from benchmarks.timing import goal

ALL = 200_000


def faiss_centres(X, start, iterations):
    import faiss

    options = {"max_points_per_centroid": len(X), "min_points_per_centroid": 1}
    model = faiss.Kmeans(X.shape[1], len(start), niter=iterations, **options)
    model.train(X.astype(np.float32, copy=False), init_centroids=start.astype(np.float32))
    return model.centroids


def superkmeans_centres(X, start, iterations):
    """It takes no start, and draws its own from the rows."""
    from superkmeans import SuperKMeans

    everything = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X), "early_termination": False}
    model = SuperKMeans(len(start), X.shape[1], hierarchical=False, iters=iterations, **everything)
    return model.train(X.astype(np.float32, copy=False))


@pytest.mark.parametrize(
    ("source", "n", "k", "iterations", "target"),
    [
        ("WordNet", ALL, 1024, 20, 3),
        ("Fashion", ALL, 1024, 20, 3),
        ("e5", ALL, 1024, 20, None),
        ("e5", ALL, 100, 20, None),
        ("WordNet", ALL, 2, 20, None),
        ("WordNet", ALL, 8, 20, None),
        ("WordNet", 50_000, 16_384, 3, None),
        ("WordNet as float16", 50_000, 256, 20, None),
        ("WordNet as float64", 50_000, 256, 20, None),
        ("copies", 50_000, 256, 20, None),
        ("128-d", 200_000, 2048, 5, None),
        ("768-d", 100_000, 40, 20, None),
        ("3072-d", 20_000, 256, 20, None),
        ("384-d noise", 50_000, 256, 20, None),
        ("32-d noise", 500_000, 64, 20, None),
        ("16-d", 200_000, 500, 20, None),
        ("4-d noise", 200_000, 2048, 20, None),
        ("2-d", 2_000_000, 8, 20, None),
        ("2-d", 200_000, 1000, 20, None),
        ("WordNet", 500, 8, 20, None),
    ],
)
def test_lloyd(race, rows, toy, source, n, k, iterations, target):
    title, X = rows(source, n)
    start = random_start(X, min(k, 32) if toy else k)
    options = {"n_clusters": len(start), "init": start, "max_iter": iterations, "tol": 0}

    def scikit_learn(rows):
        return cluster.KMeans(**options).fit(rows.astype(np.promote_types(rows.dtype, np.float32), copy=False))

    peers = {"scikit-learn": (lambda: scikit_learn(X).cluster_centers_, goal(X, target))}
    if importlib.util.find_spec("faiss") and (k <= 1024 or X.shape[1] <= 16):
        peers["FAISS"] = (lambda: faiss_centres(X, start, iterations), goal(X, target))
    if importlib.util.find_spec("superkmeans") and k >= 100 and X.shape[1] >= 128:
        peers["SuperKMeans"] = (lambda: superkmeans_centres(X, start, iterations), goal(X))
    work = f"k-means, {title}, k={len(start):,}, {iterations} iterations"
    model, results = race(work, lambda: gc.KMeans(**options, device="cpu").fit(X), peers)
    assert_exact(model, X)
    if target:
        assert np.array_equal(model.labels_, scikit_learn(X.astype(np.float64)).labels_)
    inertia = model.inertia_
    for centres in results.values():  # the peers did about the same job
        model.cluster_centers_ = centres
        assert -model.score(X) == pytest.approx(inertia, rel=0.02 if target else 0.25)


@pytest.mark.parametrize(
    ("source", "n", "k", "metric", "target"),
    [
        ("WordNet", ALL, 1024, "euclidean", 8),
        ("WordNet", ALL, 8, "euclidean", None),
        ("e5", ALL, 50, "cosine", None),
        ("1536-d", 20_000, 20, "euclidean", None),
        ("384-d noise", 20_000, 256, "euclidean", None),
        ("2-d", 200_000, 50, "euclidean", None),
        ("WordNet", 500, 8, "euclidean", None),
    ],
)
def test_default_fit(race, report, rows, toy, source, n, k, metric, target):
    (title, X), k = rows(source, n), min(k, 32) if toy else k
    work, peer = (
        f"k-means, {title}, k={k:,}, {'cosine, ' * (metric == 'cosine')}defaults",
        cluster.KMeans(k, random_state=0),
    )
    model, _ = race(
        work,
        lambda: gc.KMeans(k, metric=metric, random_state=0, device="cpu").fit(X),
        {"scikit-learn": (lambda: peer.fit(normalize(X) if metric == "cosine" else X), goal(X, target))},
    )
    if metric == "cosine":
        some = spaced(len(X), 500)
        assert np.array_equal(model.labels_[some], (X[some] @ model.cluster_centers_.T).argmax(axis=1))
        return
    assert_exact(model, X)
    excess = model.inertia_ / peer.inertia_ - 1
    assert excess < 0.05
    if target:
        figures = f"{model.inertia_:.0f}", f"scikit-learn, {peer.inertia_:.0f}", f"{excess:+.2%}"
        report(f"{work}, inertia", *figures, "+0.2%", excess <= 0.002)


@pytest.mark.parametrize(
    ("source", "n", "k", "method"),
    [
        ("WordNet", 1, 1024, "predict"),
        ("384-d", 1_000_000, 1024, "predict"),
        ("384-d", 1_000_000, 8, "predict"),
        ("2-d", 1_000_000, 50, "predict"),
        ("e5", ALL, 1024, "transform"),
    ],
)
def test_new_rows(race, rows, toy, source, n, k, method):
    title, X = rows(source, n)
    training, k = rows(source, 5000)[1], min(k, 32) if toy else k
    options = {"n_clusters": k, "init": random_start(training, k), "max_iter": 3}
    ours, theirs = gc.KMeans(**options, device="cpu").fit(training), cluster.KMeans(**options).fit(training)
    got, _ = race(
        f"k-means `{method}`, {title}, k={k:,}",
        lambda: getattr(ours, method)(X),
        {"scikit-learn": (lambda: getattr(theirs, method)(X), goal(X))},
    )
    some = spaced(len(X), 200)
    distances = np.linalg.norm(X[some, None] - ours.cluster_centers_, axis=2)
    np.testing.assert_allclose(got[some], distances if method == "transform" else distances.argmin(axis=1), rtol=1e-5)


def test_seeding_quality(report, toy):
    """18 planar sets, 5 seeds each. The best known error also counts a start from the true centres and 50 restarts."""
    hits = []
    for k in (8,) if toy else (8, 12, 15, 20, 25, 31, 35, 42, 50):
        for layout in ("touching", "unbalanced"):
            X, truth = datasets.planar_clusters(k, layout, seed=7)
            kinds = gc.KMeans, cluster.KMeans
            errors = np.array([[kind(k, random_state=seed).fit(X).inertia_ for kind in kinds] for seed in range(5)])
            known = cluster.KMeans(k, init=truth), cluster.KMeans(k, n_init=50, random_state=0)
            hits.extend(errors <= 1.01 * min(errors.min(), *(model.fit(X).inertia_ for model in known)))
    (ours, theirs), runs = np.sum(hits, axis=0), len(hits)
    figures = f"{ours} of {runs}", f"scikit-learn, {theirs} of {runs}", f"{ours / runs:.0%}"
    report("2-d sets, runs within 1% of the best known error", *figures, "90%", ours >= 0.9 * runs)
    assert ours >= theirs


@pytest.mark.parametrize("work", ["WordNet", "WordNet as float16", "384-d, 500,000 rows"])
def test_memory(report, real, resident_memory, toy, work):
    X = datasets.embedding_like(2000 if toy else 500_000, 384) if "384-d" in work else real("wordnet")
    X, k = X.astype(np.float16 if "float16" in work else np.float32), 32 if toy else 1024
    before, highest = resident_memory(X, gc.KMeans(8, device="cpu"), gc.KMeans(k, random_state=0, device="cpu"))
    peak, allowed = highest - before, X.nbytes / 2 + 256e6
    figures = f"{peak / 1e6:.0f} MB", f"the input, {X.nbytes / 1e6:.0f} MB", f"{peak / X.nbytes:.0%}"
    report(f"k-means, {work}, k={k:,}, memory beyond the input", *figures, f"{allowed / 1e6:.0f} MB", peak <= allowed)
    assert peak > 0
