"""Time and memory at ten times the rows."""

import pytest

import gpuclust as gc
from benchmarks.answers import random_start
from benchmarks.timing import best_of

pytestmark = pytest.mark.filterwarnings("ignore::gpuclust.DegenerateClusteringWarning")
CPU = {"device": "cpu"}

# The job, the larger number of rows, and how many times as long the method itself needs on ten times the rows.
JOBS = {
    "k-means, k=256, 10 iterations": (
        lambda X: gc.KMeans(
            min(256, len(X) // 2), init=random_start(X, min(256, len(X) // 2)), max_iter=10, tol=0, **CPU
        ).fit(X),
        1_000_000,
        10,
    ),
    "fuzzy c-means, k=30, 5 iterations": (
        lambda X: gc.FuzzyCMeans(30, m=1.05, init=(X[:30] + X[30:60]) / 2, max_iter=5, tol=0, **CPU).fit(X),
        500_000,
        10,
    ),
    "DBSCAN, eps=0.9": (lambda X: gc.DBSCAN(0.9, **CPU).fit(X), 100_000, 100),
    "HDBSCAN": (lambda X: gc.HDBSCAN(**CPU).fit(X), 60_000, 100),
    "Ward": (lambda X: gc.linkage(X, "ward", **CPU), 60_000, 100),
}


@pytest.mark.parametrize("name", JOBS)
def test_ten_times_the_rows(report, rows, name):
    job, n, needed = JOBS[name]
    title, X = rows("384-d", n)
    large, small = (best_of(lambda some=some: job(some), patience=5) for some in (X, X[: len(X) // 10]))
    growth = large.seconds / small.seconds
    work, allowed = f"{name}, {title}", 1.1 * needed
    report(work, large, f"a tenth, {small}", f"{growth:.1f} times as long", f"{allowed:.0f}", growth <= allowed)
