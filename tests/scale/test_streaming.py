import pickle
import tracemalloc
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

import gpuclust as gc
from gpuclust.backends import host
from gpuclust.cli import main
from gpuclust.scans import fuzzy
from tests.reference import decaying
from tests.scale.methods import STREAMED, assert_same, rows


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def stored(X, form, folder):
    """Something to pass in place of X."""
    if form == "map":
        np.save("x.npy", X)
        return np.load("x.npy", mmap_mode="r")
    if form == "fortran":
        return np.asfortranarray(X)
    (folder / "shards").mkdir()
    for number, part in enumerate(np.split(X, [1, 1, *range(len(X) // 9, len(X), len(X) // 9)])):
        if form == "npy":
            np.save(folder / "shards" / f"{number}.npy", part)
        else:
            pd.DataFrame({"v": list(part)}).to_parquet(folder / "shards" / f"{number}.parquet")
    return folder / "shards"


@pytest.mark.parametrize("name", STREAMED)
@pytest.mark.parametrize(("form", "d"), [("map", 40), ("npy", 40), ("npy", 6), ("fortran", 40), ("parquet", 40)])
def test_the_answer_does_not_depend_on_where_the_rows_live(folder, monkeypatch, name, form, d):
    monkeypatch.setattr(fuzzy, "LEAST_ROUGH_WORK", 0)
    X = rows(1200, d)
    got = STREAMED[name](stored(X, form, folder), len(X), device="cpu", max_memory=X.nbytes // 2 + 4000)
    assert_same(name, got, STREAMED[name](X, len(X), device="cpu"))


@pytest.mark.parametrize("name", STREAMED)
def test_rows_stream_through_a_gpu(gpu, name):
    X = rows(160, 100).astype(np.float64)
    assert_same(
        name, STREAMED[name](X, len(X), device=gpu, max_memory=270_000 * 0.98), STREAMED[name](X, len(X), device="cpu")
    )


def test_rough_steps_stream_through_a_gpu(gpu, monkeypatch):
    monkeypatch.setattr(fuzzy, "LEAST_ROUGH_WORK", 0)
    X = rows(200, 20)
    models = (gc.FuzzyCMeans(2, init=X[:2], max_iter=1, device=on, max_memory=62_000).fit(X) for on in (gpu, "cpu"))
    np.testing.assert_allclose(*(model.cluster_centers_ for model in models), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kind", [np.float16, np.int64, bool, ">f4"])
def test_shards_of_other_types(folder, kind):
    X = (rows(900, 40) * 3).round().astype(kind)
    got = gc.KMeans(4, random_state=0, device="cpu", max_memory=45_000).fit(stored(X, "npy", folder))
    assert np.array_equal(got.cluster_centers_, gc.KMeans(4, random_state=0, device="cpu").fit(X).cluster_centers_)


def test_a_bad_row_is_named_among_all_the_shards(folder):
    X = rows(900, 40)
    X[777, 3] = np.nan
    with pytest.raises(ValueError, match="NaN in row 777, column 3"):
        gc.KMeans(max_memory=90_000, device="cpu").fit(stored(X, "npy", folder))
    np.save("shards/99.npy", X[:, :5])
    with pytest.raises(ValueError, match=r"99.npy is float32 of shape \(900, 5\)"):
        gc.KMeans().fit("shards")


@pytest.mark.parametrize("model", [gc.HDBSCAN(), gc.AgglomerativeClustering(), gc.KMedoids(), gc.MeanShift()], ids=repr)
def test_other_methods_take_shards_that_fit_and_refuse_the_rest(folder, model):
    path = stored(X := rows(300, 100), "npy", folder)
    model.set_params(device="cpu", **{"random_state": 0} if hasattr(model, "random_state") else {})
    assert np.array_equal(model.fit_predict(path), expected := model.fit_predict(X))
    model.set_params(max_memory=100_000)
    with pytest.raises(MemoryError, match=r"all of X needs 120 KB.*streams"):
        model.fit(path)
    assert np.array_equal(model.set_params(max_memory=160_000).predict(path), expected)


@pytest.mark.parametrize("form", ["map", "npy", "parquet"])
@pytest.mark.parametrize("model", [gc.KMeans(8, max_iter=3), gc.DivisiveClustering(3, split="kmeans")], ids=repr)
def test_working_memory_keeps_to_the_cap(folder, model, form):
    X = np.tile(decaying(0, 2000, 768).astype(np.float16), (25, 1))
    source = stored(X, form, folder)
    model.set_params(device="cpu", max_memory=X.nbytes // 4).fit(X[:3000])
    tracemalloc.start()
    model.fit(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes // 4 + 150 * len(X)


@pytest.mark.parametrize("form", ["map", "npy"])
def test_a_model_does_not_depend_on_its_input_files(folder, form):
    model = gc.DBSCAN(device="cpu", max_memory=90_000).fit(stored(X := rows(1200, 40), form, folder))
    for file in list(folder.rglob("*.npy")):
        np.save(file, np.zeros_like(np.load(file)))
    model.save("m.npz")
    for copy in (model, gc.load("m.npz", "cpu"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(X), model.labels_)


def test_more_shards_than_may_be_open(folder):
    resource = pytest.importorskip("resource")
    for row in range(300):
        np.save(f"{row}.npy", [[row // 150 * 9.0, row / 300]])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert np.bincount(gc.KMeans(2, device="cpu").fit_predict(folder)).tolist() == [150, 150]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_integers_in_memory_are_not_widened_whole():
    X, model = np.tile((rows(500, 512) * 99).astype(np.int16), (40, 1)), gc.KMeans(3, device="cpu", random_state=0)
    expected = model.fit_predict(X.astype(np.float32))
    tracemalloc.start()
    labels = model.set_params(max_memory="8MB").fit_predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes
    assert np.array_equal(labels, expected)


def lloyd(X, iterations, **options):
    return gc.KMeans(6, init=X[:6], max_iter=iterations, tol=0, **options).fit(X)


def test_only_the_codes_stay_on_a_gpu_that_the_rows_do_not_fit(emulated, monkeypatch):
    monkeypatch.setattr(import_module("gpuclust.backends.cuda.transfer"), "PINNED_BYTES", 30_000)
    X, machine, uploaded = decaying(0, 700, 128), emulated.machine, []
    lloyd(X[:9], 1)  # the self-check
    for iterations in (3, 4):
        machine.reset()
        before, model = machine.used, lloyd(X, iterations, max_memory=X.nbytes * 0.6)
        uploaded.append(sum(size for kind, size in machine.events if kind == "upload"))
        assert machine.peak - before < X.nbytes * 0.6
    assert model.n_iter_ == 4
    assert 0 < uploaded[1] - uploaded[0] < X.nbytes / 2
    assert np.array_equal(model.cluster_centers_, lloyd(X, 4, device="cpu").cluster_centers_)


@pytest.mark.parametrize(
    "run", [lambda X, **options: lloyd(X, 3, **options), lambda X, **options: gc.DBSCAN(9, **options).fit(X)]
)
def test_a_fit_goes_on_when_another_process_takes_the_gpus_memory(emulated, monkeypatch, run):
    X, machine = rows(500, 128).astype(np.float64), emulated.machine
    run(X[:9])  # the self-check
    launch, refusals, empty = emulated.RawKernel.__call__, [], emulated.empty

    def then_squeeze(self, *args, **kwargs):
        launch(self, *args, **kwargs)
        if self._kernel.name in ("move_rows", "count_and_link"):
            machine.memory = start + 170_000

    def watched(*args):
        try:
            return empty(*args)
        except MemoryError:
            refusals.append(args)
            raise

    monkeypatch.setattr(emulated.RawKernel, "__call__", then_squeeze)
    monkeypatch.setattr(emulated, "empty", watched)
    start = machine.used
    assert np.array_equal(run(X, max_memory=800_000).labels_, run(X, device="cpu").labels_)
    assert refusals


@pytest.mark.parametrize("version", [0, 1])
def test_a_containers_limit_counts_and_its_file_cache_does_not(folder, monkeypatch, version):
    _, limit, use, cached = host._CGROUPS[version]
    monkeypatch.setattr(host, "_CGROUPS", [(folder, limit, use, cached)])
    for name, text in {
        limit: "5000\n",
        use: "4000\n",
        "memory.stat": f"anon 9\n{cached[0]} 100\n{cached[1]} 20\n",
    }.items():
        (folder / name).write_text(text)
    assert host.free_host_memory() == 1120
    (folder / limit).write_text("max\n")
    assert host.free_host_memory() > 1e6


@pytest.mark.parametrize("form", ["npy", "parquet"])
def test_the_commands_stream_a_folder(folder, form):
    stored(X := rows(1200, 40), form, folder)
    for command in (
        "cluster shards -k 4 -o o.parquet --save m.npz",
        "assign m.npz shards -o a.npy",
        "dedup shards --min-similarity 0.9 -o kept.npy",
    ):
        assert main([*command.split(), "--max-memory", "100KB", "--device", "cpu"]) == 0
    out = pd.read_parquet("o.parquet")
    assert np.array_equal(out.cluster, gc.KMeans(4, random_state=0, device="cpu").fit_predict(X))
    assert np.array_equal(np.load("a.npy"), out.cluster)
    assert np.array_equal(np.load("kept.npy"), X[np.unique(gc.deduplicate(X, 0.9, device="cpu"))])
    assert form == "npy" or np.array_equal(np.stack(out.v), X)
