"""k-means and pairwise distances on the CPU, beside their peers."""

import importlib.util

import numpy as np
import pytest
from sklearn import cluster, metrics

import gpuclust as gc
from benchmarks import datasets
from benchmarks.answers import assert_exact, random_start

LLOYD = {"max_iter": 20, "tol": 0}
NAMES = {"wordnet": "WordNet", "fashion": "Fashion"}


def faiss_centres(X, start):
    import faiss

    model = faiss.Kmeans(X.shape[1], len(start), niter=20, max_points_per_centroid=len(X))
    model.train(X, init_centroids=start)
    return model.centroids


def superkmeans_centres(X, start):
    """It takes no start, and draws its own from the rows."""
    from superkmeans import SuperKMeans

    everything = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X), "early_termination": False}
    return SuperKMeans(len(start), X.shape[1], hierarchical=False, iters=20, **everything).train(X)


@pytest.mark.parametrize("name", NAMES)
def test_lloyd(race, real, toy, name):
    X = real(name)
    start = random_start(X, 32 if toy else 1024)

    def scikit_learn(rows, algorithm="lloyd"):
        return cluster.KMeans(len(start), init=start, algorithm=algorithm, **LLOYD).fit(rows)

    peers = {
        "scikit-learn": (lambda: scikit_learn(X).cluster_centers_, 3),
        "scikit-learn Elkan": (lambda: scikit_learn(X, "elkan").cluster_centers_, 3),
    }
    if importlib.util.find_spec("faiss"):
        peers["FAISS"] = (lambda: faiss_centres(X, start), 3)
    if importlib.util.find_spec("superkmeans"):
        peers["SuperKMeans"] = (lambda: superkmeans_centres(X, start), 1)
    model, results = race(
        f"{NAMES[name]}, k={len(start)}, 20 iterations",
        lambda: gc.KMeans(len(start), init=start, device="cpu", **LLOYD).fit(X),
        peers,
    )
    assert np.array_equal(model.labels_, scikit_learn(X.astype(np.float64)).labels_)
    inertia = model.inertia_
    for centres in results.values():  # the peers did the same job
        model.cluster_centers_ = centres
        assert -model.score(X) == pytest.approx(inertia, rel=0.02)


def test_default_fit(race, report, real, toy):
    X, k = real("wordnet"), 32 if toy else 1024
    work = f"WordNet, k={k}, default fit"
    model, results = race(
        work,
        lambda: gc.KMeans(k, random_state=0, device="cpu").fit(X),
        {"scikit-learn": (lambda: cluster.KMeans(k, random_state=0).fit(X), 8)},
    )
    assert_exact(model, X)
    theirs = results["scikit-learn"].inertia_
    excess = model.inertia_ / theirs - 1
    figures = f"{model.inertia_:.0f}", f"scikit-learn, {theirs:.0f}", f"{excess:+.2%}"
    report(f"{work}, inertia", *figures, "+0.2%", excess <= 0.002)


def noise(n, d):
    return np.random.default_rng(0).standard_normal((n, d), dtype=np.float32)


def planar(n, k):
    centres = datasets.planar_clusters(k, "touching", 0)[1].astype(np.float32)
    return centres[np.arange(n) % k] + noise(n, 2)


OTHER_REGIMES = {
    "noise, 50,000 x 384, k=256": (lambda _: noise(50_000, 384), 256),
    "noise, 50,000 x 32, k=64": (lambda _: noise(50_000, 32), 64),
    "2-d, 200,000 rows, k=8": (lambda _: planar(200_000, 8), 8),
    "2-d, 200,000 rows, k=50": (lambda _: planar(200_000, 50), 50),
    "2-d, 1,000 rows, k=8": (lambda _: planar(1000, 8), 8),
    "WordNet, k=8": (lambda real: real("wordnet"), 8),
    "WordNet, 1,000 rows, k=8": (lambda real: real("wordnet")[::117][:1000].copy(), 8),
}


@pytest.mark.parametrize("job", ["20 iterations", "default fit", "predict"])
@pytest.mark.parametrize("regime", OTHER_REGIMES)
def test_other_regimes(race, real, toy, regime, job):
    make, k = OTHER_REGIMES[regime]
    X = make(real)[: 500 if toy else None]
    options = {"random_state": 0} if job == "default fit" else {"init": random_start(X, k), **LLOYD}
    ours, theirs = gc.KMeans(k, device="cpu", **options), cluster.KMeans(k, **options)
    if job == "predict":
        ours.fit(X), theirs.fit(X)
        labels, _ = race(
            f"{regime}, {job}", lambda: ours.predict(X), {"scikit-learn": (lambda: theirs.predict(X), None)}
        )
        assert np.array_equal(labels, ours.labels_)
    else:
        race(f"{regime}, {job}", lambda: ours.fit(X), {"scikit-learn": (lambda: theirs.fit(X), 1)})
    assert_exact(ours, X)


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


@pytest.mark.parametrize(("metric", "n"), [("euclidean", 8000), ("cosine", 8000), ("manhattan", 2000)])
def test_pairwise_distances(race, real, toy, metric, n):
    n = 100 if toy else n
    X, Y = np.split(real("wordnet")[: 2 * n], 2)
    got, _ = race(
        f"WordNet, {n:,} x {n:,} {metric} distances",
        lambda: gc.pairwise_distances(X, Y, metric, device="cpu"),
        {"scikit-learn": (lambda: metrics.pairwise_distances(X, Y, metric), None)},
    )
    expected = metrics.pairwise_distances(X[:100].astype(float), Y.astype(float), metric)
    np.testing.assert_allclose(got[:100], expected, rtol=1e-5, atol=1e-7)  # the reference loses small distances


def test_command_line(race, real, command_line, toy):
    X, k = real("wordnet"), 32 if toy else 1024
    labels, results = race(
        f"WordNet, k={k}, `gpuclust cluster`, start-up included",
        command_line(X, f"-k {k}"),
        {"our fit alone": (lambda: gc.KMeans(k, random_state=0, device="cpu").fit_predict(X), None)},
    )
    assert np.array_equal(labels, results["our fit alone"])


@pytest.mark.parametrize("work", ["WordNet", "WordNet as float16", "generated, 500,000 x 384"])
def test_memory(report, real, resident_memory, toy, work):
    X = datasets.embedding_like(2000 if toy else 500_000, 384) if "generated" in work else real("wordnet")
    X, k = X.astype(np.float16 if "float16" in work else np.float32), 32 if toy else 1024
    before, highest = resident_memory(X, gc.KMeans(8, device="cpu"), gc.KMeans(k, random_state=0, device="cpu"))
    peak, allowed = highest - before, X.nbytes / 2 + 256e6
    figures = f"{peak / 1e6:.0f} MB", f"the input, {X.nbytes / 1e6:.0f} MB", f"{peak / X.nbytes:.0%}"
    report(f"{work}, k={k}, memory beyond the input", *figures, f"{allowed / 1e6:.0f} MB", peak <= allowed)
    assert peak > 0
