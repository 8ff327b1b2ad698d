"""The CUDA backend beside the GPU peers that are installed. Every side starts from rows on the GPU."""

import functools
import importlib.util
import time

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import gpuclust as gc
from benchmarks import datasets
from benchmarks.answers import (
    assert_dbscan,
    assert_exact,
    assert_heights,
    assert_no_swap_helps,
    assert_spanning_tree,
    neighbour_distance,
    random_start,
)
from gpuclust.backends.selection import gpu_problem, select_backend

pytestmark = pytest.mark.filterwarnings("ignore::gpuclust.DegenerateClusteringWarning")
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


def flashlib_peer(X, name, **options):
    """The peers for a density method: flashlib's function of this name, if it can run."""
    if not (importlib.util.find_spec("flashlib") and importlib.import_module("torch").cuda.is_available()):
        return {}
    import flashlib
    import torch

    x = torch.from_numpy(X).cuda()
    return {"flashlib": (lambda: torch.as_tensor(getattr(flashlib, name)(x, **options)).cpu().numpy(), 2)}


def report_agreement(report, work, labels, results):
    """The peers are approximate, so a difference is a figure and no failure."""
    for name, theirs in results.items():
        report(f"{work}, adjusted Rand index", "", name, f"{adjusted_rand_score(labels, theirs):.4f}")


def test_dbscan(race, report, cupy, toy):
    n, d = (100, 24) if toy else (1_000_000, 384)
    X = generated(n, d)
    rows, eps = cupy.asarray(X), neighbour_distance(X, 10, checked=50)
    work = f"DBSCAN, {n:,} x {d}, eps={eps:g}"
    model, results = race(work, lambda: gc.DBSCAN(eps).fit(rows), flashlib_peer(X, "flash_dbscan", eps=eps))
    assert_dbscan(model, X, checked=50)
    report_agreement(report, work, model.labels_, results)


@pytest.mark.parametrize("n", [100_000, 1_000_000])
def test_hdbscan(race, report, cupy, toy, n):
    X = generated(*((100, 24) if toy else (1_000_000, 384)))[: n // 2000 if toy else n]
    rows, work = cupy.asarray(X), f"HDBSCAN, {len(X):,} x {X.shape[1]}"
    # Its exact mode holds an n x n matrix, and its min_samples does not count the row itself.
    fits = 4.4 * n * n < cupy.cuda.Device().mem_info[0]
    peers = flashlib_peer(X, "flash_hdbscan", min_cluster_size=25, min_samples=4, approximate=False) if fits else {}
    model, results = race(work, lambda: gc.HDBSCAN(25, 5).fit(rows), peers)
    assert_spanning_tree(model, X)
    report_agreement(report, work, model.labels_, results)


@pytest.mark.parametrize(("method", "metric"), [("ward", "euclidean"), ("average", "cosine")])
def test_linkage(report, cupy, toy, method, metric):
    """It runs once, after a small one to compile the kernels."""
    X = generated(*((100, 24) if toy else (1_000_000, 384)))
    rows = cupy.asarray(X)
    gc.linkage(rows[:5000], method, metric)
    started = time.perf_counter()
    Z = gc.linkage(rows, method, metric)
    seconds = time.perf_counter() - started
    report(
        f"{method} linkage, {metric}, {len(X):,} x {X.shape[1]}",
        f"{seconds:.3g} s",
        "no peer",
        "",
        "15 s",
        seconds <= 15,
    )
    assert_heights(Z, X, method)


def pytorch_fuzzy_centres(x, centres, m):
    """Bezdek's iteration in chunks, in float32 with TF32 off, which is PyTorch's default."""
    import torch

    for _ in range(ITERATIONS):
        sums, totals, lengths = torch.zeros_like(centres), 0, centres.square().sum(dim=1)
        for rows in x.split(1 << 16):
            squares = torch.addmm(lengths, rows, centres.T, alpha=-2).add_(rows.square().sum(dim=1, keepdim=True))
            pulls = squares.clamp_min_(1e-30).log_().mul_(-1 / (m - 1)).softmax(dim=1).pow_(m)
            sums, totals = sums.addmm_(pulls.T, rows), totals + pulls.sum(dim=0)
        centres = sums / totals[:, None]
    return centres.cpu().numpy()


def test_fuzzy(race, cupy, toy):
    X, k, m = generated(*((100, 24) if toy else (1_000_000, 384))), 4 if toy else 256, 1.025
    rows, start, peers = cupy.asarray(X), random_start(X, k), {}
    if importlib.util.find_spec("torch"):
        import torch

        x, first = (torch.from_numpy(a).to("cuda" if torch.cuda.is_available() else "cpu") for a in (X, start))
        peers[f"PyTorch on {x.device.type}"] = (lambda: pytorch_fuzzy_centres(x, first, m), 2)
    model = gc.FuzzyCMeans(k, m=m, init=start, max_iter=ITERATIONS, tol=0, device="cuda")
    work = f"fuzzy c-means, {len(X):,} x {X.shape[1]}, k={k}, {ITERATIONS} iterations"
    _, results = race(work, lambda: model.fit(rows), peers)
    assert np.array_equal(model.labels_[:200], cdist(X[:200], model.cluster_centers_).argmin(axis=1))
    for centres in results.values():
        np.testing.assert_allclose(model.cluster_centers_, centres, atol=1e-3)


def test_medoids(report, cupy, toy):
    """It runs once, after a small one to compile the kernels."""
    X, k = generated(*((100, 24) if toy else (1_000_000, 384)))[:100_000], 4 if toy else 100
    rows, model = cupy.asarray(X), gc.KMedoids(k, random_state=0)
    model.fit(rows[:5000])
    started = time.perf_counter()
    model.fit(rows)
    seconds = time.perf_counter() - started
    report(f"k-medoids, {len(X):,} x {X.shape[1]}, k={k}", f"{seconds:.3g} s", "no peer", "", "10 s", seconds <= 10)
    assert_no_swap_helps(model, X, checked=20)


OTHER_METHODS = {
    "ECF-means": lambda X, device: gc.ECFMeans(8, 3, random_state=0, device=device).fit_predict(X),
    "QT": lambda X, device: gc.QTClustering(0.6, metric="cosine", device=device).fit_predict(X),
    "deduplicate": lambda X, device: gc.deduplicate(X, 0.4, device=device),
    "region growing": lambda X, device: gc.RegionGrowing(1.0, device=device).fit_predict(X),
    "complete linkage": lambda X, device: gc.linkage(X, "complete", device=device)[:, :2],
    "bisecting": lambda X, device: gc.DivisiveClustering(16, split="kmeans", random_state=0, device=device).fit_predict(
        X
    ),
    "mean shift": lambda X, device: gc.MeanShift(1.1, device=device).fit_predict(X),
}


@pytest.mark.parametrize("method", OTHER_METHODS)
def test_another_method_equals_the_cpus(race, cupy, toy, method):
    X = generated(*((100, 24) if toy else (1_000_000, 384)))[
        : 5000 if method in ("mean shift", "complete linkage") else 25_000
    ]
    rows, run = cupy.asarray(X), OTHER_METHODS[method]
    labels, results = race(
        f"{method}, {len(X):,} x {X.shape[1]}",
        lambda: run(rows, "cuda"),
        {"our CPU backend": (lambda: run(X, "cpu"), None)},
    )
    assert np.array_equal(labels, results["our CPU backend"])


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


def test_streamed(report, cupy, toy):
    """Under a cap that even the codes exceed, beside the same passes' copies alone, and a resident fit."""
    X = generated(*((300, 24) if toy else (1_000_000, 384)))
    start, cap, passes = random_start(X, 4 if toy else 1024), 70_000 if toy else X.nbytes // 4, 5
    rows, options = cupy.asarray(X), {"init": start, "max_iter": passes, "tol": 0, "device": "cuda"}

    def copies():
        with (backend := select_backend("cuda")).activate():
            for _ in range(passes + 4):  # the extent, the first labels and sums, and the inertia
                for wait in [backend.prefetch(part) for part in np.array_split(X, 8)]:
                    wait()

    def timed(work):
        started = time.perf_counter()
        return work(), time.perf_counter() - started

    work = f"k-means, {len(X):,} x {X.shape[1]} streamed, {passes} iterations"
    runs = (
        lambda: gc.KMeans(len(start), max_memory=cap, **options).fit(X),
        lambda: gc.KMeans(len(start), **options).fit(rows),
        copies,
    )
    (model, ours), (resident, computing), (_, copying) = ([timed(run) for _ in range(2)][1] for run in runs)
    floor = max(computing, copying)
    report(
        work,
        f"{ours:.3g} s",
        f"copying {copying:.3g} s, computing {computing:.3g} s",
        f"{ours / floor:.2f}x as long",
        "1.2x",
        ours <= 1.2 * floor,
    )
    assert np.array_equal(model.cluster_centers_, resident.cluster_centers_)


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
