"""What the CUDA backend asks of the card, counted on the emulator. docs/gpu.md quotes these counts."""

from collections import Counter
from functools import partial
from importlib import import_module

import numpy as np
import pytest

import gpuclust as gc
from gpuclust.backends.protocol import Formula
from gpuclust.backends.queries import Density
from gpuclust.backends.swaps import Standing
from gpuclust.scans.search import frame_for
from tests.reference import decaying, rng, squared_distances
from tests.test_neighbours import searching
from tests.test_scans import loaded

X = decaying(0, 600, 64).astype(np.float32)
N, D = X.shape
NEAREST = ["quantise_points", "cupy.full", "screen_nearest", "recheck_nearest"]


def events_of(cupy, work):
    cupy.machine.events.clear()
    work()
    return list(cupy.machine.events)


def tally(events):
    """The launches by name, and the sizes of the uploads and of the downloads. Nothing else may wait for the card."""
    assert ("wait", 0) not in events
    return [sorted(what for kind, what in events if kind == wanted) for wanted in ("launch", "upload", "download")]


def one_more(cupy, fit):
    """What fit(2) asks beyond fit(1)."""
    fit(1)  # includes the self-check
    short, long = (Counter(events_of(cupy, partial(fit, count))) for count in (1, 2))
    return tally(list((long - short).elements()))


def test_a_lloyd_iteration_sends_the_host_only_its_status(emulated):
    launches, up, down = one_more(emulated, lambda count: gc.KMeans(20, init=X[:20], max_iter=count, tol=0).fit(X))
    assert launches == sorted([*NEAREST, "move_rows", "centroids", "cupy.full"])
    assert (up, down) == ([], [16])


def test_a_mini_batch(emulated):
    model = gc.MiniBatchKMeans(5, init=X[:5], batch_size=100)
    launches, up, down = one_more(emulated, lambda count: model.set_params(max_iter=count).fit(X[:100]))
    assert launches == sorted([*NEAREST, "take_rows", "quantise_rows", "cupy.full"])
    assert (up, down) == ([8 * D, 8 * 100, 8 * 5 * D, 8 * 100 * D], [4 * 100, 8 * 100 * D])


def test_a_rough_fuzzy_step(emulated):
    with loaded(X, "cuda") as rows:
        weights, centres = rows.backend.full(N, 1.0, np.float64), X[:3].astype(float)
        steps = rows.backend.rough_steps(rows.block, weights, frame_for(rows, 0.0), rows.budget.spare)
        steps.pull(centres, 2.0)  # the rows' codes are kept
        launches, up, down = tally(events_of(emulated, lambda: steps.pull(centres, 2.0)))
    assert launches == sorted(["split", "rough_pulls", *["multiply", "add_spans", "cupy.full"] * 2])
    assert (up, down) == ([4 * 3, 8 * 3 * D], [N, 8 * 3 * 128 + 256 * (3 + 1)])


def test_medoids_send_their_standing_only_when_it_changes(emulated):
    standing = Standing(np.zeros(N, np.int32), np.tile([1.0, 2.0], (N, 1)), np.zeros(3))
    with loaded(X, "cuda") as rows:
        floors = rows.backend.floors(rows.block, None, Formula.EUCLIDEAN, 2.0, X.dtype)
        size = floors.prepare(np.arange(N), None, room=1 << 18)
        first, second = floors.batch(0), floors.batch(1)
        tallies = [
            tally(events_of(emulated, partial(lines.bounds, held, 0, 0.0)))
            for lines, held in [(first, standing), (second, standing), (second, standing._replace())]
        ]
    launches, sent = ["add_changes", "cupy.full", "least_changes"], [8 * 3, 4 * N, 16 * N]
    assert tallies == [[launches, up, [8 * size]] for up in (sent, [], sent)]


def test_a_scan_of_neighbours(emulated):
    n, k = 100, 3
    with searching("cuda", X[:n]) as (search, keys):
        limit, density = np.sort(keys.ravel())[n], Density(np.ones(n, np.int64), np.full(n, 2, np.int64))  # one pair
        linking = tally(events_of(emulated, lambda: search.link(limit, n, np.arange(n), density)))
        ranking = tally(events_of(emulated, lambda: search.nearest(k)))
    assert linking[0] == ["count_and_link", "cupy.full", "cupy.full", "quantise_columns"]
    assert linking[1:] == [[4 * n, *[8 * n] * 3], [8, 8, 8, 4 * n, 8 * n]]
    assert ranking[0] == ["cupy.full", "quantise_columns", "rank_nearest"]
    assert ranking[1:] == [[*[4 * n] * 4, *[8 * n] * 3, 4 * n * k, 8 * n * k], [8, 4 * n * k, 8 * n * k]]


def test_rows_on_the_gpu_stay_there(emulated):
    fit = partial(gc.KMeans(20, init=X[:20], max_iter=1).fit, emulated.asarray(X))
    fit()
    assert max(size for kind, size in events_of(emulated, fit) if kind != "launch") < X.nbytes / 2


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
        assert shared_kb == 64 or screen._slots_for_rows(0) >= 384 // screen.SLICE  # such rows are read only once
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
