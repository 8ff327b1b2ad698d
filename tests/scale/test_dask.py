"""On a real cluster of two worker processes."""

import os

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import gpuclust as gc
from gpuclust.cli import main
from gpuclust.progress import Progress
from gpuclust.sharding import cluster as schedule
from gpuclust.sharding.shards import Shards
from tests.scale.methods import ON_DASK, assert_same, rows

X = rows(900, 40)


@pytest.fixture(scope="module")
def address():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, memory_limit=None, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def client(address):
    with Client(address) as client:
        yield client


@pytest.mark.parametrize("name", ON_DASK)
def test_the_answer_is_the_resident_one(client, name):
    array = da.from_array(X, ((500, 1, 399), (25, 15)))
    assert_same(name, ON_DASK[name](array, len(X), device="cpu"), ON_DASK[name](X, len(X), device="cpu"))
    assert not any(client.run(lambda: len(schedule._STATES)).values())


@pytest.mark.parametrize("chunks", [900, 130, (0, 450, 0, 450)])
@pytest.mark.parametrize("kind", [np.float16, np.int32])
def test_any_chunking_and_type(client, chunks, kind):
    values, model = (X * 9).astype(kind), gc.KMeans(3, init=X[:3], max_iter=3, device="cpu")
    assert np.array_equal(model.fit_predict(da.from_array(values, (chunks, -1))), model.fit_predict(values))


def test_chunks_of_unknown_length(client):
    array, model = da.from_array(X, (300, -1)), gc.KMeans(3, init=X[:3], max_iter=2, device="cpu")
    assert np.array_equal(model.fit_predict(array[array[:, 0] > 0]), model.fit_predict(X[X[:, 0] > 0]))


def test_the_rows_stay_on_the_workers(client, monkeypatch):
    fetched, read = [], Shards.read
    monkeypatch.setattr(Shards, "read", lambda self: fetched.append(len(self)) or read(self))
    array = da.random.default_rng(0).normal(size=(30_000, 20), chunks=(15_000, -1))
    gc.KMeans(3, max_iter=2, device="cpu").fit(array).predict(array)
    gc.DBSCAN(1, min_samples=1, device="cpu").fit(array)
    assert 0 < sum(fetched) < 3000


@pytest.mark.parametrize("prepare", [da.Array.persist, da.Array.copy])
def test_a_model_outlives_the_cluster(address, prepare):
    with Client(address):
        model = gc.DBSCAN(device="cpu").fit(prepare(da.from_array(X, (300, -1))))
    assert np.array_equal(model.predict(X), model.labels_)


def test_with_no_cluster_the_chunks_are_computed_here():
    model = gc.KMeans(3, random_state=0, device="cpu", max_memory=X.nbytes)
    assert np.array_equal(model.fit_predict(da.from_array(X, (300, -1))), model.fit_predict(X))


def test_an_error_on_a_worker_reaches_the_user(client):
    with pytest.raises(ValueError, match="NaN in row 700"):
        gc.KMeans().fit(da.from_array(np.where(np.arange(900)[:, None] == 700, np.nan, X), (300, -1)))


@pytest.mark.parametrize("name", ["x.npy", "x.parquet"])
def test_the_commands(address, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    pd.DataFrame({"v": list(X)}).to_parquet("x.parquet")
    for command in ("cluster {} -k 4 --save m.npz", "assign m.npz {}", "dedup {} --min-similarity 0.9 --all-rows"):
        for output, options in {"here.npy": [], "there.npy": ["--scheduler", address]}.items():
            assert main([*command.format(name).split(), "-o", output, "--device", "cpu", *options]) == 0
        assert np.array_equal(np.load("here.npy"), np.load("there.npy"))


def test_a_killed_worker_changes_nothing(client, monkeypatch):
    model = gc.KMeans(9, init=X[:9], tol=0, device="cpu")
    expected, workers, steps = model.fit(X).cluster_centers_, client.run(os.getpid), []

    def kill_one(*_):
        steps.append(None)
        if len(steps) == 2:
            holder = next(address for address, keys in client.has_what().items() if keys)
            os.kill(workers[holder], 9)

    monkeypatch.setattr(Progress, "advance", kill_one)
    assert np.array_equal(model.fit(da.from_array(X, (300, -1))).cluster_centers_, expected)
    assert len(steps) > 2
    assert set(client.run(os.getpid, on_error="ignore").values()) != set(workers.values())
