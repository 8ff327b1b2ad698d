import subprocess
import sys
import time

import numpy as np
import pytest
from sklearn.base import clone

import gpuclust as gc
from gpuclust.cli import main
from gpuclust.fitting import checkpoint
from gpuclust.progress import Progress
from tests.reference import blobs, decaying, rng

X = decaying(0, 300, 8)
MODELS = [
    (gc.KMeans(12, n_init=2, random_state=0), blobs(3, rng(3).integers(3, 40, 12), 2, 0.05)[0]),
    (gc.KMeans(5, init="random", n_init=2, max_iter=6, metric="cosine", random_state=np.random.RandomState(1)), X),
    (gc.KMeans(4, init=np.repeat(X[:1], 4, axis=0)), X),
    (gc.FuzzyCMeans(4, max_iter=12, random_state=0), rng(7).normal(size=(80, 40)) + np.repeat([[0], [9]], 40, axis=0)),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checkpoint, "WORK_A_WRITE", 0)
    monkeypatch.setattr("os.fsync", lambda _: None)
    return tmp_path


def steps_of(monkeypatch, model, rows, killed_after=None):
    steps = []

    def advance(*_):
        steps.append(None)
        if len(steps) == killed_after:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "advance", advance)
    try:
        model.fit(rows)
    except KeyboardInterrupt:
        return None
    return len(steps)


@pytest.mark.parametrize(("model", "rows"), MODELS, ids=["local search", "restarts", "empty clusters", "lowered m"])
def test_a_fit_killed_at_any_step_resumes_to_the_same_result(folder, monkeypatch, model, rows):
    whole = clone(model).set_params(device="cpu")
    total = steps_of(monkeypatch, whole, rows)
    for step in range(1, total + 1, 1 + total // 40):
        killed, resumed = (clone(model).set_params(device="cpu", checkpoint=folder / f"{step}.npz") for _ in range(2))
        assert steps_of(monkeypatch, killed, rows, step) is None
        assert steps_of(monkeypatch, resumed, rows) <= total - step + 9  # a seeding or a trial starts again
        assert np.array_equal(resumed.cluster_centers_, whole.cluster_centers_)
        assert (resumed.n_iter_, resumed.labels_.tolist()) == (whole.n_iter_, whole.labels_.tolist())


def test_a_finished_fit_with_no_seed_is_repeated_at_once(monkeypatch, device):
    first = gc.KMeans(9, checkpoint="c.npz", device="cpu").fit(X)
    assert steps_of(monkeypatch, again := gc.KMeans(9, checkpoint="c.npz", device=device), X) == 0
    assert np.array_equal(again.labels_, first.labels_)


def test_another_fits_checkpoint_is_refused_and_left_alone(folder):
    model = gc.KMeans(3, random_state=0, checkpoint="c.npz", device="cpu").fit(X)
    model.save("m.npz")
    (folder / "notes.txt").write_text("mine")
    before, nudged = {path: path.read_bytes() for path in folder.iterdir()}, X.copy()
    nudged[17, 3] += 1e-7
    for other, rows, weights, message in [
        (model, nudged, None, "other data"),
        (model, X[::-1], None, "other data"),
        (model, X, np.arange(300), "other data"),
        (clone(model).set_params(random_state=1), X, None, "another random_state"),
        (clone(model).set_params(n_clusters=4), X, None, "another n_clusters"),
        (gc.FuzzyCMeans(3, checkpoint="c.npz"), X, None, "another estimator"),
        (clone(model).set_params(checkpoint="m.npz"), X, None, "saved model"),
        (clone(model).set_params(checkpoint="notes.txt"), X, None, "damaged"),
        (clone(model).set_params(checkpoint="no/c.npz"), X, None, "does not exist"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.fit(rows, sample_weight=weights)
    with pytest.raises(ValueError, match="is a checkpoint"):
        gc.load("c.npz")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_large_column_or_a_like_named_function_hides_no_difference():
    stamped = [np.column_stack([np.full(300, 1.7e12), X[:, j]]) for j in (0, 1)]
    models = [gc.KMeans(2, init=lambda X, k, random_state, j=j: X[j : j + k], checkpoint="c.npz") for j in (0, 1)]
    models[0].fit(stamped[0])
    for model, rows, message in [(models[0], stamped[1], "other data"), (models[1], stamped[0], "another start")]:
        with pytest.raises(ValueError, match=message):
            model.fit(rows)


def test_a_command_that_is_really_killed(folder, pytestconfig):
    np.save("x.npy", rows := decaying(1, 6000, 32))
    command = f"cluster {folder}/x.npy --method fuzzy -k 30 --m 1.1 --tol 0 --checkpoint {folder}/c.npz --device cpu"
    process = subprocess.Popen([sys.executable, "-m", "gpuclust", *command.split()], cwd=pytestconfig.rootpath)
    while process.poll() is None and not (
        (folder / "c.npz").exists() and b"entries.fuzzy" in (folder / "c.npz").read_bytes()
    ):
        time.sleep(0.005)
    process.kill()
    assert process.wait() < 0
    assert main([*command.split(), "--centers", "c.npy"]) == 0
    expected = gc.FuzzyCMeans(30, m=1.1, tol=0, random_state=0, device="cpu").fit(rows)
    assert np.array_equal(np.load("c.npy"), expected.cluster_centers_)
