"""What all the estimators but KMeans have in common."""

import pickle
import warnings
from functools import partial

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

import gpuclust as gc
from tests.density.textbook import clumps
from tests.reference import blobs, rng

ESTIMATORS = [
    *(gc.DBSCAN, gc.HDBSCAN, gc.QTClustering, gc.MeanShift, gc.RegionGrowing),
    *(pytest.param(partial(gc.AgglomerativeClustering, 5, linkage=name), id=name) for name in ("complete", "average")),
    pytest.param(partial(gc.DivisiveClustering, 5), id="diana"),
    pytest.param(partial(gc.DivisiveClustering, 5, split="kmeans", random_state=0), id="bisecting"),
    *(pytest.param(partial(gc.KMedoids, 5, method=name, random_state=0), id=name) for name in ("fasterpam", "pam")),
    pytest.param(partial(gc.KMedoids, 5, method="sampled", sample_size=50, n_samples=2, random_state=0), id="sampled"),
    pytest.param(partial(gc.FuzzyCMeans, 3, max_iter=12, random_state=0), id="fuzzy"),
    pytest.param(partial(gc.ECFMeans, 3, n_runs=2, init="random", max_iter=3, random_state=0), id="ecf"),
    pytest.param(partial(gc.MiniBatchKMeans, 3, batch_size=20, max_iter=1, random_state=0), id="mini-batch"),
]
THRESHOLDS = {
    gc.DBSCAN: "eps",
    gc.QTClustering: "max_diameter",
    gc.MeanShift: "bandwidth",
    gc.RegionGrowing: "threshold",
}
RANDOM_START = {"check_sample_weight_equivalence_on_dense_data": "a random start depends on the order of the rows"}
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)


def results(model):
    return {name: value for name, value in vars(model).items() if name.endswith("_") and name != "device_"}


def assert_same_fit(a, b):
    for name, value in results(a).items():
        rounded = name in ("cluster_centers_", "linkage_matrix_", "distances_", "objective_")
        if name != "scores_":
            np.testing.assert_allclose(getattr(b, name), value, rtol=1e-10 * rounded, err_msg=name)


@each_estimator
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_gpu_gives_the_cpus_answer(gpu, estimator, metric):
    X = clumps(0, 140, 20).astype(np.float32)
    model = estimator(metric=metric, device=gpu).fit(X)
    assert model.device_ == "cuda:0"
    assert_same_fit(model, estimator(metric=metric, device="cpu").fit(X))


@pytest.mark.parametrize("metric", ["manhattan", "minkowski"])
def test_the_last_bits_of_other_metrics_agree_too(gpu, metric):
    X, power = rng(1).integers(0, 4, (80, 40)) / 10, {"p": 1.5} if metric == "minkowski" else None  # full of near-ties
    assert_same_fit(*(gc.HDBSCAN(3, metric=metric, metric_params=power, device=on).fit(X) for on in (gpu, "cpu")))


@each_estimator
@pytest.mark.parametrize("d", [3, 40])
def test_threads_do_not_matter(estimator, d):
    X = clumps(2, 1500, d).astype(np.float32)
    with threadpool_limits(1):
        alone = estimator(device="cpu").fit(X)
    assert_same_fit(alone, estimator(device="cpu").fit(X))


@each_estimator
@pytest.mark.parametrize("d", [3, 20])
def test_any_layout_and_type(estimator, d):
    X = np.round(8 * clumps(3, 120, d)).clip(-127, 127).astype(np.float32)
    X.flags.writeable = False
    expected = estimator(device="cpu").fit(X)
    forms = [np.repeat(X, 2, axis=1)[:, ::2], np.asfortranarray(X), X.tolist(), pd.DataFrame(X)]
    for form in [*forms, *(X.astype(kind) for kind in (np.float16, ml_dtypes.bfloat16, np.int8, np.int64))]:
        model = estimator(device="cpu").fit(form)
        assert_same_fit(expected, model)
        assert np.array_equal(model.predict(X), expected.labels_)


@each_estimator
def test_a_model_keeps_its_own_rows(estimator):
    X = clumps(4, 100, 20)
    model, original = estimator(device="cpu").fit(X), X.copy()
    X[:] = 0
    assert np.array_equal(model.predict(original), model.labels_)


@each_estimator
def test_rows_on_a_gpu_stay_there_and_the_model_pickles_for_any_machine(gpu, estimator):
    import cupy

    X = clumps(5, 70, 20).astype(np.float32)
    model = estimator().fit(cupy.asarray(X))
    assert np.array_equal(model.predict(cupy.asarray(X)), model.labels_)
    saved = pickle.dumps(model)
    assert b"cupy" not in saved
    assert np.array_equal(pickle.loads(saved).set_params(device="cpu").predict(X), model.labels_)


def test_a_model_predicts_on_another_gpu(emulated):
    X = clumps(5, 70, 20).astype(np.float32)
    model = gc.DBSCAN().fit(emulated.asarray(X))
    with emulated.cuda.Device(1):
        elsewhere = emulated.asarray(X)
    assert np.array_equal(model.predict(elsewhere), model.labels_)
    assert np.array_equal(model.set_params(device="cuda:1").predict(X), model.labels_)


def test_the_kept_rows_leave_a_gpu_that_has_no_room_for_them(emulated):
    X = clumps(5, 130, 256)
    rows, machine = emulated.asarray(X), emulated.machine
    gc.DBSCAN(min_samples=1).fit(rows[:9])  # the self-check
    machine.reset()
    before = machine.used
    model = gc.DBSCAN(1, min_samples=1, max_memory=X.nbytes / 2).fit(rows)
    assert machine.peak - before < 0.6 * X.nbytes
    assert np.array_equal(model.components_, X)


@each_estimator
@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize("scale", [2.0**-400, 2.0**400])
def test_the_unit_of_measure_does_not_matter(estimator, d, scale):
    X = clumps(6, 100, d)
    assert np.array_equal(estimator(device="cpu").fit_predict(X * scale), estimator(device="cpu").fit_predict(X))


@each_estimator
@pytest.mark.parametrize("d", [1, 20])
@pytest.mark.parametrize("n", [1, 2, 40])
def test_few_and_identical_rows(device, estimator, n, d):
    chosen = {
        gc.DBSCAN: {"min_samples": 1},
        gc.HDBSCAN: {"min_samples": 1, "min_cluster_size": 2, "allow_single_cluster": True},
    }
    model = estimator(device=device, **chosen.get(estimator, {}))
    model.set_params(**{"n_clusters": 1} if hasattr(model, "n_clusters") else {}).fit(np.full((n, d), 0.3))
    assert (model.labels_ == -(n == 1 and estimator is gc.HDBSCAN)).all()
    assert np.array_equal(model.predict(np.full((n, d), 0.3)), model.labels_)


@each_estimator
def test_bad_rows_are_named_and_leave_the_model_as_it_was(device, estimator):
    X, _ = blobs(6, [20, 20], 16, 0.05)
    model = estimator(metric="cosine", device=device).fit(X)
    before = pickle.dumps(model)
    for value, message in [(0, "row 13 of X has zero length"), (np.nan, "NaN in row 13")]:
        bad = X[:, :12].copy()
        bad[13] = value
        with pytest.raises(ValueError, match=message):
            model.fit(bad)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "model",
    [
        *(estimator(**{name: value}) for estimator, name in THRESHOLDS.items() for value in (-1, np.nan, "big", True)),
        *(gc.DBSCAN(min_samples=0), gc.DBSCAN(metric="haversine"), gc.DBSCAN(metric_params={"w": 1})),
        *(gc.HDBSCAN(1), gc.HDBSCAN(alpha=0), gc.HDBSCAN(store_centers="mean"), gc.HDBSCAN(allow_single_cluster="no")),
        *(gc.QTClustering(min_cluster_size=0.5), gc.MeanShift(kernel="cubic"), gc.RegionGrowing(criterion="max")),
        *(gc.FuzzyCMeans(m=value) for value in (1, 0.5, np.inf, np.nan, "soft", None)),
        *(gc.FuzzyCMeans(init="ward"), gc.FuzzyCMeans(init=[[0, 0]]), gc.FuzzyCMeans(metric="manhattan")),
        *(gc.FuzzyCMeans(10), gc.FuzzyCMeans(tol=-1), gc.ECFMeans(10), gc.ECFMeans(n_runs=0), gc.ECFMeans(init=None)),
        *(gc.KMedoids(10), gc.KMedoids(method="clara"), gc.KMedoids(sample_size=7), gc.KMedoids(max_iter=0)),
        *(gc.KMedoids(init=value) for value in ("build", [0] * 8, [*range(2, 10)], [*range(-1, 7)], [0.5] * 8)),
    ],
    ids=repr,
)
def test_a_bad_parameter_is_named(model):
    name = repr(model).split("(")[1].split("=")[0]
    with pytest.raises(ValueError, match=name):
        model.fit(rng(0).random((9, 2)))


@pytest.mark.parametrize("estimator", THRESHOLDS)
def test_a_useless_result_says_what_to_try(estimator):
    X, name = blobs(7, [50] * 3, 20, 0.1)[0], THRESHOLDS[estimator]
    graph = {"n_neighbors": 99} if estimator is gc.RegionGrowing else {}
    for value, advice in [(1e-3, f"Raise {name} from 0.001"), (50, f"Lower {name} from 50")]:
        with pytest.warns(gc.DegenerateClusteringWarning, match=advice) as caught:
            estimator(**{name: value}, **graph).fit(X)
        assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        estimator(**{name: 1.5}, **graph).fit(X)


def test_hdbscan_warns_of_nothing_but_noise():
    with pytest.warns(gc.DegenerateClusteringWarning, match="100.0% of the rows are noise"):
        gc.HDBSCAN(60).fit(rng(0).normal(size=(100, 2)))


@each_estimator
def test_max_memory_refuses_early_and_otherwise_changes_nothing(device, estimator):
    X = clumps(8, 150, 20)
    with pytest.raises(MemoryError, match="max_memory"):
        estimator(max_memory=1000, device=device).fit(X)
    assert_same_fit(estimator(max_memory="400KB", device=device).fit(X), estimator(device="cpu").fit(X))


@each_estimator
def test_progress_goes_to_stderr(estimator, capsys):
    model = estimator(verbose=True, device="cpu").fit(clumps(9, 60, 20))
    shown = capsys.readouterr()
    assert shown.err and not shown.out
    clone(model).set_params(verbose=False).fit(clumps(9, 60, 20))
    assert not capsys.readouterr().err


@parametrize_with_checks(
    [
        gc.DBSCAN(0.5),
        gc.HDBSCAN(),
        gc.QTClustering(2.0),
        gc.MeanShift(),
        gc.RegionGrowing(),
        gc.AgglomerativeClustering(),
        gc.DivisiveClustering(),
        gc.DivisiveClustering(split="kmeans"),
        gc.FuzzyCMeans(),
        gc.ECFMeans(n_runs=3),
        gc.KMedoids(),
        gc.MiniBatchKMeans(),
        gc.KMedoids(method="pam"),
    ],
    expected_failed_checks=lambda model: {
        **(RANDOM_START if isinstance(model, gc.FuzzyCMeans | gc.ECFMeans | gc.MiniBatchKMeans) else {}),
        "check_dtype_object": "a cell that is not a number raises a ValueError that names its row, not a TypeError",
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator.set_params(device="cpu"))
