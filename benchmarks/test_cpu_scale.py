"""Streaming, Dask, mini-batches and files on the CPU."""

import contextlib
import pickle
import subprocess
import sys
import time
from functools import partial

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import cluster

import gpuclust as gc
from benchmarks import datasets
from benchmarks.answers import random_start
from benchmarks.timing import format_seconds, goal
from gpuclust.io.tables import read_table
from gpuclust.io.writing import write_results

pytestmark = pytest.mark.filterwarnings("ignore::gpuclust.DegenerateClusteringWarning")


@pytest.fixture
def many(toy):
    return datasets.embedding_like(*(4000, 48) if toy else (500_000, 384))


def lloyd(start, iterations=20, **options):
    return gc.KMeans(len(start), init=start, max_iter=iterations, tol=0, device="cpu", **options)


PRIVATE_MEMORY = """
import pickle, sys
model = pickle.load(sys.stdin.buffer)
type(model)(2, device="cpu").fit([[0.0] * 20, [1.0] * 20])
print(flush=True)
model.fit(sys.argv[1])
"""


def peak_private_memory(model, path):
    """The most that a fit adds to a new process, apart from mapped pages."""
    process = psutil.Popen([sys.executable, "-c", PRIVATE_MEMORY, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    pickle.dump(model, process.stdin)
    process.stdin.close()
    process.stdout.readline()
    sizes = []
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            sizes.append((memory := process.memory_info()).rss - memory.shared)
        time.sleep(0.005)
    assert process.returncode == 0
    return max(sizes) - sizes[0]


@pytest.mark.parametrize(("k", "shards"), [(256, 1), (1024, 1), (256, 8)])
def test_streamed(race, report, many, tmp_path, toy, k, shards):
    for number, part in enumerate(np.array_split(many, shards)):
        np.save(tmp_path / f"{number}.npy", part)
    start, cap = random_start(many, k // 64 if toy else k), many.nbytes // 4
    work = f"k-means, {len(many):,} x {many.shape[1]} in {shards} file(s), k={k}, a cap of a quarter"
    model, results = race(
        work,
        lambda: lloyd(start, max_memory=cap).fit(tmp_path),
        {"resident": (lambda: lloyd(start).fit(many), 1 / 1.5)},
    )
    assert np.array_equal(model.cluster_centers_, results["resident"].cluster_centers_)
    peak, allowed = peak_private_memory(lloyd(start, 4, max_memory=cap), tmp_path), cap + 100 * len(many)
    figures = f"{peak / 1e6:.0f} MB", f"the cap, {cap / 1e6:.0f} MB", f"{peak / cap:.0%}"
    report(f"{work}, memory", *figures, f"{allowed / 1e6:.0f} MB", peak <= allowed)


def test_ten_times_the_rows(race, many, tmp_path, toy):
    for name, count in {"few": len(many) // 5, "all": len(many)}.items():
        np.save(tmp_path / f"{name}.npy", many[:count])
    (tmp_path / "twice").mkdir()
    for name in "ab":
        (tmp_path / "twice" / f"{name}.npy").symlink_to(tmp_path / "all.npy")
    start, cap = random_start(many, 4 if toy else 256), many.nbytes // 2
    race(
        f"k-means, {2 * len(many):,} rows streamed, k=256, 10 iterations",
        lambda: lloyd(start, 10, max_memory=cap).fit(tmp_path / "twice"),
        {
            f"a tenth of the rows{words}": (partial(lloyd(start, 10, max_memory=own).fit, tmp_path / "few.npy"), 1 / 11)
            for words, own in [(" and of the cap", cap / 10), (", which fit the cap", cap)]
        },
    )


def test_dask(report, many, toy):
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    model, seconds, options = lloyd(random_start(many, 4 if toy else 1024), 10), {}, {"dashboard_address": None}
    expected = model.fit_predict(many)
    for workers in (1, 2):
        with (
            LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", **options) as pool,
            Client(pool) as client,
        ):
            parts = np.array_split(many, workers)
            held = (client.scatter(part, workers=[home]) for part, home in zip(parts, client.nthreads(), strict=True))
            array = da.concatenate(
                [da.from_delayed(f, p.shape, p.dtype) for f, p in zip(held, parts, strict=True)]
            ).persist()
            wait(array)
            times = []
            for _ in range(2):
                started = time.perf_counter()
                assert np.array_equal(model.fit_predict(array), expected)
                times.append(time.perf_counter() - started)
            seconds[workers] = min(times)
    work, ratio = f"k-means on Dask, {len(many):,} rows, k=1024, 10 iterations, 2 workers", seconds[1] / seconds[2]
    report(
        work,
        format_seconds(seconds[2]),
        f"1 worker, {format_seconds(seconds[1])}",
        f"{ratio:.2f}x",
        "1.7x",
        ratio >= 1.7,
    )


@pytest.mark.parametrize(
    ("source", "n", "k"), [("WordNet", 200_000, 1024), ("Fashion", 70_000, 100), ("5-d", 200_000, 30)]
)
def test_mini_batch(race, report, rows, toy, source, n, k):
    title, X = rows(source, n)
    methods, k = (partial(gc.MiniBatchKMeans, device="cpu"), cluster.MiniBatchKMeans), 9 if toy else k
    ours, theirs = (
        lambda method=method: [method(k, random_state=seed).fit(X).inertia_ for seed in range(3)] for method in methods
    )
    work = f"mini-batch, {title}, k={k}, 3 seeds"
    inertias, results = race(work, ours, {"scikit-learn": (theirs, goal(X))})
    own, peer = np.mean(inertias), np.mean(results["scikit-learn"])
    report(
        f"{work}, inertia", f"{own:.0f}", f"scikit-learn, {peer:.0f}", f"{own / peer - 1:+.2%}", "no worse", own <= peer
    )


def test_parquet(race, real, tmp_path):
    X, source = real("wordnet"), tmp_path / "in.parquet"
    vectors = pa.ListArray.from_arrays(np.arange(len(X) + 1) * X.shape[1], X.ravel())
    pq.write_table(pa.table({"id": [f"{i:07}" for i in range(len(X))], "embedding": vectors}), source)

    def ours():
        table = read_table(source)
        write_results(tmp_path / "out.parquet", table, {"cluster": np.zeros(len(X), np.int32)})
        return table.vectors

    peer = {"pyarrow": (lambda: pq.write_table(pq.read_table(source), tmp_path / "peer.parquet"), 1 / 1.5)}
    for _ in range(3):  # both draw on pyarrow's pool of memory, and whichever went first would pay for its fresh pages
        ours(), peer["pyarrow"][0]()
    assert np.array_equal(race(f"Parquet in and out, {len(X):,} x {X.shape[1]}", ours, peer)[0], X)
