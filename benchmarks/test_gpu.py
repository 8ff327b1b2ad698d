"""The CUDA backend beside the GPU peers that are installed. Every side starts from rows on the GPU."""

import functools
import importlib.util

import numpy as np
import pytest

import gpuclust as gc
from benchmarks import datasets
from benchmarks.answers import assert_exact, random_start
from gpuclust.backends.selection import gpu_problem

ITERATIONS = 20
generated = functools.lru_cache(maxsize=1)(datasets.embedding_like)


@pytest.fixture
def cupy(request):
    if request.config.getoption("--emulate"):
        from tests.emulator import emulated_gpu

        with emulated_gpu() as stand_in:
            yield stand_in
    elif problem := gpu_problem(None):
        pytest.skip(problem)
    else:
        yield importlib.import_module("cupy")


def pytorch_centres(x, start):
    """Lloyd's algorithm as people write it in PyTorch."""
    import torch

    centres = start.clone()
    for _ in range(ITERATIONS):
        squares = centres.square().sum(dim=1)
        labels = torch.cat([torch.addmm(squares, rows, centres.T, alpha=-2).argmin(dim=1) for rows in x.split(1 << 16)])
        sizes = torch.bincount(labels, minlength=len(centres))[:, None]
        centres = torch.where(sizes > 0, torch.zeros_like(centres).index_add_(0, labels, x) / sizes, centres)
    return centres.cpu().numpy()


def flashlib_centres(x, start):
    import flashlib

    centres = flashlib.flash_kmeans(x, len(start), max_iters=ITERATIONS, tol=0.0, init_centroids=start.clone())[1]
    return centres.float().cpu().numpy().reshape(start.shape)


def installed_peers(X, start):
    if not importlib.util.find_spec("torch"):
        return {}
    import torch

    x, first = (torch.from_numpy(a).to("cuda" if torch.cuda.is_available() else "cpu") for a in (X, start))
    peers = {f"PyTorch on {x.device.type}": (functools.partial(pytorch_centres, x, first), None)}
    if x.is_cuda and importlib.util.find_spec("flashlib"):
        peers["flashlib, float32"] = (functools.partial(flashlib_centres, x, first), 2)
        peers["flashlib, float16"] = (functools.partial(flashlib_centres, x.half(), first.half()), 1)
    return peers


@pytest.mark.parametrize(("d", "k"), [(384, 1024), (384, 4096), (768, 1024), (768, 4096)])
def test_lloyd(race, report, cupy, toy, d, k):
    n, d, k = (100, d // 16, k // 512) if toy else (1_000_000, d, k)
    X = generated(n, d)
    rows, start = cupy.asarray(X), random_start(X, k)
    model = gc.KMeans(k, init=start, max_iter=ITERATIONS, tol=0, device="cuda")
    work = f"{n:,} x {d}, k={k}, {ITERATIONS} iterations"
    _, results = race(work, lambda: model.fit(rows), installed_peers(X, start))
    assert_exact(model, X, checked=200)

    cupy.get_default_memory_pool().free_all_blocks()
    free = cupy.cuda.Device().mem_info[0]
    inertia = model.fit(rows).inertia_
    peak, allowed = free - cupy.cuda.Device().mem_info[0], X.nbytes / 2 + 256e6  # the pool keeps what the fit took
    figures = f"{peak / 1e6:.0f} MB", f"the input, {X.nbytes / 1e6:.0f} MB", f"{peak / X.nbytes:.0%}"
    report(f"{work}, GPU memory beyond the input", *figures, f"{allowed / 1e6:.0f} MB", peak <= allowed)

    for centres in results.values():  # the peers did the same job
        model.cluster_centers_ = centres
        assert -model.score(rows) == pytest.approx(inertia, rel=0.01)


def test_default_fit_equals_the_cpus(race, cupy, toy):
    n, d, k = (100, 24, 4) if toy else (100_000, 384, 1024)
    X = generated(n, d)
    rows = cupy.asarray(X)
    model, results = race(
        f"{n:,} x {d}, k={k}, default fit",
        lambda: gc.KMeans(k, random_state=0, device="cuda").fit(rows),
        {"our CPU backend": (lambda: gc.KMeans(k, random_state=0, device="cpu").fit(X), None)},
    )
    assert np.array_equal(model.cluster_centers_, results["our CPU backend"].cluster_centers_)
