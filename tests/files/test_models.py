import json
import pickle
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuclust as gc
from gpuclust.fitting import archive
from tests.files.saved import FOLDER, MODELS, NEW, X, behaviour, rows_for
from tests.reference import blobs, decaying

CLASSES = {
    name for name in gc.__all__ if isinstance(kind := getattr(gc, name), type) and issubclass(kind, BaseEstimator)
}


def fitted(name, **options):
    return clone(MODELS[name]).set_params(**{"device": "cpu"} | options).fit(rows_for(MODELS[name], X))


def test_every_estimator_has_a_file_of_the_current_version():
    assert {type(gc.load(path)).__name__ for path in (FOLDER / f"v{archive.VERSION}").glob("*.npz")} == CLASSES


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_file_opens_whole(path):
    got = behaviour(gc.load(path, device="cpu"))
    for name, expected in json.loads(path.with_suffix(".json").read_text()).items():
        if np.asarray(expected).dtype.kind == "U":
            assert got[name] == expected
        else:
            np.testing.assert_allclose(got[name], expected, rtol=1e-5, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("name", MODELS)
def test_a_round_trip_changes_nothing(name):
    (model := fitted(name)).save("m.npz")
    loaded = gc.load("m.npz", device="cpu")
    assert vars(loaded).keys() == vars(model).keys()
    assert behaviour(loaded) == behaviour(model) == behaviour(pickle.loads(pickle.dumps(model)))
    refits = [behaviour(clone(each).fit(rows_for(model, X))) for each in (loaded, model)]
    assert refits[0] == refits[1]  # so the parameters came back too, generators included
    with np.load("m.npz", allow_pickle=False) as arrays:
        assert all(arrays[member].dtype != object for member in arrays)


@pytest.mark.parametrize("kind", [np.float16, ml_dtypes.bfloat16, np.int8])
def test_kept_rows_keep_their_type(kind):
    gc.DBSCAN(2, min_samples=1, device="cpu").fit(X.astype(kind)).save("m.npz")
    assert np.array_equal(gc.load("m.npz").components_, X.astype(kind).astype(np.float32))


def test_a_model_from_a_gpu_loads_without_cupy(gpu, pytestconfig, folder):
    import cupy

    model = gc.DBSCAN(2, min_samples=3, device=gpu).fit(cupy.asarray(X))
    model.save("m.npz")
    script = "import sys; sys.modules['cupy'] = None; import gpuclust as gc; "
    script += f"print(gc.load(sys.argv[1]).predict({NEW.tolist()}))"
    printed = subprocess.check_output(
        [sys.executable, "-c", script, folder / "m.npz"], cwd=pytestconfig.rootpath, text=True
    )
    assert printed.strip() == str(model.predict(NEW))


def test_damage_anywhere_is_noticed_or_harmless():
    (model := fitted("kmeans", random_state=0)).save("m.npz")
    whole, refused = Path("m.npz").read_bytes(), 0
    for at in range(0, len(whole), 7):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x21]) + whole[at + 1 :]):
            Path("d.npz").write_bytes(damaged)
            try:
                assert pickle.dumps(gc.load("d.npz").cluster_centers_) == pickle.dumps(
                    gc.load("m.npz").cluster_centers_
                )
                assert np.array_equal(gc.load("d.npz").labels_, model.labels_)
            except ValueError as error:
                refused += 1
                assert "d.npz is damaged" in str(error)
    assert refused > 1.5 * len(whole) // 7


def test_other_files_are_refused(monkeypatch):
    np.savez("plain.npz", x=X)
    archive.write_archive("function.npz", {"estimator": "load", "parameters": {}, "state": {}})
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", 99)
        fitted("kmeans").save("newer.npz")
    for name, message in {"plain": "not a saved", "function": "no estimator", "newer": "version 99.* newer"}.items():
        with pytest.raises(ValueError, match=message):
            gc.load(f"{name}.npz")


def test_what_cannot_be_saved_leaves_the_old_file():
    Path("m.npz").write_text("earlier")
    with pytest.raises(NotFittedError):
        gc.KMeans().save("m.npz")
    with pytest.raises(ValueError, match="metric is a function"):
        gc.DBSCAN(2, metric=lambda a, b: abs(a - b).sum()).fit(X).save("m.npz")
    assert Path("m.npz").read_text() == "earlier"


@pytest.mark.parametrize(
    "model",
    [
        *(gc.KMeans(60, metric=metric, random_state=0) for metric in ("euclidean", "cosine")),
        *(gc.FuzzyCMeans(10, random_state=0), gc.ECFMeans(10, 3, random_state=0), gc.KMedoids(30, random_state=0)),
        *(gc.AgglomerativeClustering(9), gc.HDBSCAN(), gc.DivisiveClustering(40, split="kmeans", random_state=0)),
    ],
    ids=repr,
)
def test_about_one_new_row_in_a_hundred_is_novel(model):
    rows = decaying(0, 5000, 40)
    labels, _, novel = model.set_params(device="cpu").fit(rows[:1500]).assign(rows[1500:])
    assert np.array_equal(labels, model.predict(rows[1500:]))
    assert 0.001 < novel.mean() < 0.03
    assert model.assign(np.random.default_rng(0).normal(size=(50, 40))).novel.mean() > 0.5


@pytest.mark.parametrize("name", sorted(CLASSES))
def test_in_a_pipeline_and_a_grid_search(name):
    rows, y = blobs(1, [40] * 3, 5, 0.05)
    model = getattr(gc, name)(device="cpu")
    model.set_params(**{"n_clusters": 3} if hasattr(model, "n_clusters") else {})
    grid = {f"{name.lower()}__max_memory": [None, "50MB"]}
    folds = [(np.arange(0, 120, 2), np.arange(1, 120, 2))]
    search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, scoring="homogeneity_score", cv=folds)
    assert search.fit(rows, y).best_score_ > 0.7
