"""What the CUDA backend asks of the card, counted on the emulator."""

from importlib import import_module

import numpy as np
import pytest

import gpuclust as gc
from tests.reference import decaying, rng, squared_distances

X = decaying(0, 600, 64).astype(np.float32)


def fit(cupy, iterations):
    rows = cupy.asarray(X)
    cupy.machine.events.clear()
    assert gc.KMeans(20, init=X[:20], max_iter=iterations, tol=0).fit(rows).n_iter_ == iterations
    return list(cupy.machine.events)


def test_an_iteration_sends_the_host_only_its_status(emulated):
    fit(emulated, 1)  # includes the self-check
    short, long = fit(emulated, 2), fit(emulated, 3)
    for event in short:
        long.remove(event)
    launches = ["move_rows", "centroids", "quantise_points", "screen_nearest", "recheck_nearest"]
    assert sorted(long) == sorted([("download", 16), *(("launch", name) for name in launches)])


def test_rows_on_the_gpu_stay_there(emulated):
    fit(emulated, 1)
    assert max(size for kind, size in fit(emulated, 1) if kind != "launch") < X.nbytes / 2


def test_no_n_by_k_array_and_no_bank_conflicts(emulated):
    model = gc.KMeans(512, init=X[:512], max_iter=1).fit(X)
    rows = emulated.asarray(np.tile(X, (4, 1)))
    emulated.machine.reset()
    before = emulated.machine.used
    model.predict(rows)
    assert emulated.machine.peak - before < len(rows) * 512  # not even a byte for each pair
    assert emulated.machine.bank_conflicts == 0


@pytest.mark.parametrize("shared_kb", [64, 100, 164, 228])
@pytest.mark.parametrize("d", [192, 384, 768])
def test_each_cards_shared_memory(emulated, shared_kb, d):
    launch, screen = (import_module(f"gpuclust.backends.cuda.{name}") for name in ("launch", "screen"))
    emulated.machine.shared_per_multiprocessor = shared_kb << 10
    rows, centres = rng(1).normal(size=(20, d)).astype(np.float32), rng(2).normal(size=(130, d))
    model = gc.KMeans(1, device="cpu").fit(rows).set_params(device="cuda")
    model.cluster_centers_ = centres
    try:
        for cache in (screen._slots_for_rows, launch._function):
            cache.cache_clear()
        assert np.array_equal(model.predict(rows), squared_distances(rows, centres).argmin(axis=1))
    finally:
        screen._slots_for_rows.cache_clear()


def test_transfers_come_in_pieces(emulated, monkeypatch):
    for module in ("backend", "transfer"):
        monkeypatch.setattr(import_module(f"gpuclust.backends.cuda.{module}"), "TRANSFER_BYTES", 5000)
    got = gc.pairwise_distances(np.asfortranarray(X[:100]), X[:30], "sqeuclidean")
    np.testing.assert_allclose(got, squared_distances(X[:100], X[:30]), rtol=1e-5)
    assert max(size for kind, size in emulated.machine.events if kind != "launch") <= 5000


def test_rows_too_large_for_the_card_are_refused_with_the_size(emulated):
    emulated.machine.memory = 30 << 20
    with pytest.raises(MemoryError, match=r"X needs 40 MB, but cuda:0 has .* free: .*device='cpu'"):
        gc.HDBSCAN().fit(np.zeros((100_000, 100), np.float32))
