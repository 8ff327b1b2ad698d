import pickle
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn import cluster
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info, threadpool_limits

import gpuclust as gc
from gpuclust.backends.cpu import scanner, threads
from gpuclust.progress import Progress
from tests.reference import blobs, decaying, means, rng, squared_distances, unit


def assert_same_fit(a, b):
    assert np.array_equal(a.labels_, b.labels_)
    assert np.array_equal(a.cluster_centers_, b.cluster_centers_)
    assert (a.inertia_, a.n_iter_) == (b.inertia_, b.n_iter_)


def assert_follows_scikit_learn(X, start, device, weights=None, **options):
    ours = gc.KMeans(len(start), init=start, device=device, **options).fit(X, sample_weight=weights)
    theirs = cluster.KMeans(len(start), init=start.astype(float), **options).fit(X.astype(float), sample_weight=weights)
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-9, atol=1e-12)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-10)


@pytest.mark.parametrize("options", [{}, {"tol": 0}, {"tol": 0.05}, {"max_iter": 2}], ids=str)
@pytest.mark.parametrize(("d", "weighted"), [(2, False), (40, True)])
def test_a_given_start_is_scikit_learns_lloyd(device, d, weighted, options):
    X = decaying(0, 300, d).astype(np.float32)
    assert_follows_scikit_learn(X, X[:9], device, 50 * rng(1).random(300) if weighted else None, **options)


def test_the_tuned_cpu_path_is_scikit_learns_lloyd(monkeypatch):
    plans, columns = [], scanner.Scanner.columns
    monkeypatch.setattr(scanner.Scanner, "columns", lambda *args: plans.append(args[-1]) or columns(*args))
    X = decaying(2, 20_000, 256).astype(np.float32)
    assert_follows_scikit_learn(X, X[:600], "cpu", max_iter=20)
    assert plans[-1].coding.width <= 128  # a head chose itself
    gc.KMeans(600, init=X[:600], max_iter=3, max_memory="3.8MB", device="cpu").fit(X)
    assert not plans[-1].codes.words.size  # no codes are stored when there is no room for them


def test_many_centres_on_short_rows_keep_to_the_cap():
    X = rng(4).normal(size=(30_000, 16)).astype(np.float32)
    model = gc.KMeans(1500, init=X[:1500], max_iter=2, device="cpu").fit(X).set_params(max_memory="4MB")
    tracemalloc.start()
    try:
        model.fit(X)
        assert tracemalloc.get_traced_memory()[1] < 4e6 + 128 * len(X)
    finally:
        tracemalloc.stop()


def test_an_empty_cluster_is_refilled_as_scikit_learn_does(device):
    X = decaying(3, 200, 5)
    assert_follows_scikit_learn(X, np.vstack([X[:3], np.full((2, 5), 50.0)]), device)


def test_cosine_is_spherical_k_means(device):
    X = decaying(4, 200, 24) * 10 ** rng(4).uniform(-3, 3, (200, 1))
    weights, centres = rng(5).random(200), unit(X[:6])
    for _ in range(4):
        centres = unit(means(unit(X), (unit(X) @ centres.T).argmax(axis=1), weights))
    distances = 1 - unit(X) @ centres.T
    model = gc.KMeans(6, init=X[:6], metric="cosine", max_iter=4, tol=0, device=device).fit(X, sample_weight=weights)
    assert np.array_equal(model.labels_, distances.argmin(axis=1))
    np.testing.assert_allclose(model.cluster_centers_, centres, atol=1e-13)
    np.testing.assert_allclose(model.transform(X), distances, rtol=1e-9)
    assert model.inertia_ == pytest.approx(weights @ distances.min(axis=1))
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_)


def test_opposite_rows_keep_their_centres_direction(device):
    model = gc.KMeans(1, init=[[0, 2]], metric="cosine", device=device).fit([[1, 0], [-1, 0]])
    assert model.cluster_centers_.tolist() == [[0, 1]]


def test_predict_transform_and_score(device):
    X, new = np.split(decaying(6, 200, 20).astype(np.float32), 2)
    model = pickle.loads(pickle.dumps(gc.KMeans(5, random_state=0, device=device).fit(X)))
    distances = squared_distances(new, model.cluster_centers_)
    assert model.device_.startswith(device)
    assert np.array_equal(model.predict(X), model.labels_)
    assert np.array_equal(model.predict(new), distances.argmin(axis=1))
    assert np.array_equal(model.predict(np.zeros((1, 20))), [(model.cluster_centers_**2).sum(axis=1).argmin()])
    np.testing.assert_allclose(model.transform(new), np.sqrt(distances), rtol=1e-5)
    assert model.score(new) == pytest.approx(-distances.min(axis=1).sum())


@pytest.mark.parametrize(
    ("d", "options"), [(2, {}), (40, {"metric": "cosine"}), (20, {"init": "random", "n_init": 2})], ids=str
)
def test_a_seed_gives_the_same_bits_on_cpu_and_gpu(gpu, d, options):
    X, weights = decaying(7, 250, d).astype(np.float32), rng(7).integers(0, 4, 250)
    fits = [gc.KMeans(12, random_state=1, device=on, **options).fit(X, sample_weight=weights) for on in ("cpu", gpu)]
    assert_same_fit(*fits)


@pytest.mark.parametrize("d", [3, 48])
def test_threads_and_task_sizes_change_nothing(monkeypatch, d):
    X = decaying(8, 3000, d).astype(np.float32)
    with threadpool_limits(1):
        expected = gc.KMeans(40, random_state=0, device="cpu").fit(X)
    monkeypatch.setattr(threads, "LEAST_TASK", 1)
    monkeypatch.setattr(threads, "MOST_TASK", 1 << 19)
    monkeypatch.setattr(threads, "_cores", lambda: 5)
    with threadpool_limits(5):
        assert_same_fit(gc.KMeans(40, random_state=0, device="cpu").fit(X), expected)


def test_concurrent_fits_agree_and_give_blas_its_threads_back():
    X = decaying(9, 2000, 30)
    expected, before = gc.KMeans(20, random_state=0, device="cpu").fit(X), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(lambda _: gc.KMeans(20, random_state=0, device="cpu").fit(X), range(8)):
            assert_same_fit(model, expected)
    assert threadpool_info() == before


def test_weights_are_repeats_and_zero_weights_are_absent(device):
    X, counts = decaying(10, 90, 6), rng(10).integers(0, 4, 90)
    X[counts == 0] += 1e6
    start = X[counts > 0][:4]
    weighted = gc.KMeans(4, init=start, tol=0, device=device).fit(X, sample_weight=counts)
    repeated = gc.KMeans(4, init=start, tol=0, device=device).fit(X.repeat(counts, axis=0))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, rtol=1e-12)
    seeded = gc.KMeans(4, random_state=0, device=device).fit(X, sample_weight=counts)
    assert np.abs(seeded.cluster_centers_).max() < 100


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_weights_too_small_to_count(device, init):
    X, weights = decaying(10, 30, 3), np.where(np.arange(30) < 2, 1, 1e-250)
    with pytest.warns(gc.DegenerateClusteringWarning, match="only 2 of the 3"):
        model = gc.KMeans(3, init=init, n_init=1, random_state=0, device=device).fit(X, sample_weight=weights)
    assert np.array_equal(model.cluster_centers_[model.labels_[:2]], X[:2])


def test_a_generator_is_a_seed():
    X = decaying(11, 300, 4)
    first, again, other = (gc.KMeans(10, random_state=rng(seed)).fit(X) for seed in (0, 0, 1))
    assert_same_fit(first, again)
    assert not np.array_equal(first.labels_, other.labels_)


def test_n_init_keeps_the_best_start():
    X, starts = decaying(11, 300, 4), []

    def init(data, k, random_state):
        starts.append(data[random_state.choice(len(data), k, replace=False)])
        return starts[-1]

    model = gc.KMeans(10, init=init, n_init=6, random_state=0).fit(X)
    inertias = [cluster.KMeans(10, init=start).fit(X).inertia_ for start in starts]
    assert len(set(inertias)) == 6
    assert model.inertia_ == pytest.approx(min(inertias))


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_too_few_distinct_rows_are_reported(device, init):
    X = np.repeat(rng(12).normal(size=(3, 4)), 7, axis=0)
    with pytest.warns(gc.DegenerateClusteringWarning, match="only 3 of the 5 clusters"):
        model = gc.KMeans(5, init=init, n_init=1, tol=0, random_state=0, device=device).fit(X)
    assert model.inertia_ < 1e-25
    assert model.n_iter_ < 10


def test_one_giant_cluster_is_reported():
    X, _ = blobs(13, [5000, 1], 3, 1.0, 1000.0)
    with pytest.warns(gc.DegenerateClusteringWarning, match=r"99\.98% of the rows.*outliers"):
        gc.KMeans(2, random_state=0).fit(X)


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 0},
        {"n_clusters": 2.5},
        {"n_clusters": 11},
        {"max_iter": 0},
        {"n_init": "many"},
        {"tol": -1},
        {"metric": "manhattan"},
        {"algorithm": "full"},
        {"init": "kmeans++"},
        {"init": np.ones((8, 2))},
        {"init": np.full((8, 3), np.nan)},
        {"device": "gpu"},
        {"max_memory": "lots"},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        gc.KMeans(**options).fit(rng(14).normal(size=(10, 3)))


def test_max_memory_refuses_with_the_size_or_changes_nothing(device):
    X = decaying(15, 200, 30)
    with pytest.raises(MemoryError, match=r"needs [\d.]+ KB, but max_memory leaves"):
        gc.KMeans(3, max_memory="2KB", device=device).fit(X)
    assert_same_fit(*(gc.KMeans(3, max_memory=cap, random_state=0, device=device).fit(X) for cap in ("1 MiB", None)))


def test_the_progress_bar_shows_only_when_asked(capsys):
    X = decaying(16, 100, 3)
    gc.KMeans(4).fit(X)
    assert capsys.readouterr() == ("", "")
    gc.KMeans(4, verbose=True).fit(X)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "seeding" in printed.err
    assert "k-means" in printed.err


def test_ctrl_c_leaves_no_threads_and_no_half_fitted_model(monkeypatch):
    monkeypatch.setattr(Progress, "advance", lambda *_: signal.raise_signal(signal.SIGINT))
    X = rng(17).normal(size=(20_000, 64))
    model = gc.KMeans(64, init=X[:64], device="cpu")
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert not [name for name in vars(model) if name.endswith("_")]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpuclust")]


def test_ctrl_c_abandons_the_rest_of_a_scan():
    workers, started, interrupted = threads.Workers(), [], threading.Event()

    def task(start, stop):
        started.append(start)
        if threading.current_thread() is threading.main_thread():
            interrupted.set()
            raise KeyboardInterrupt
        interrupted.wait(10)
        threading.Event().wait(0.01)

    with pytest.raises(KeyboardInterrupt), workers.running():
        workers.over_ranges(task, 1000, threads.MOST_TASK)
    assert len(started) < 500


@parametrize_with_checks(
    [gc.KMeans(3, device="cpu")],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "a random start depends on the order of the rows",
        "check_dtype_object": "a cell that is not a number raises a ValueError that names its row, not a TypeError",
    },
)
@pytest.mark.filterwarnings("ignore::gpuclust.DegenerateClusteringWarning")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
