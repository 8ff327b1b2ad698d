import subprocess
import sys

import numpy as np
import pytest

import gpuclust as gc
from gpuclust.cli import main
from tests.reference import decaying

X = decaying(0, 120, 20).astype(np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    return tmp_path


def run(command):
    return main(command.split())


def test_cluster_writes_what_python_gives(device, capsys, folder):
    assert run(f"cluster x.npy -k 4 -o labels.npy --centers centres.npy --device {device}") == 0
    expected = gc.KMeans(4, random_state=0, device="cpu").fit(X)
    assert np.array_equal(np.load("labels.npy"), expected.labels_)
    assert np.array_equal(np.load("centres.npy"), expected.cluster_centers_)
    assert "120 rows x 20 features in 4 clusters" in capsys.readouterr().out
    assert sorted(path.name for path in folder.iterdir()) == ["centres.npy", "labels.npy", "x.npy"]


def test_options_reach_the_estimator(capsys):
    weights = np.arange(120.0)
    np.save("w.npy", weights)
    np.save("init.npy", X[:5])
    for flags, options in {
        "--init init.npy --max-iter 1 --metric cosine": {"init": X[:5], "max_iter": 1, "metric": "cosine"},
        "--seed 3 --n-init 4 --tol 0.5": {"random_state": 3, "n_init": 4, "tol": 0.5},
    }.items():
        assert run(f"cluster x.npy -k 5 -o y.npy --weights w.npy -q {flags}") == 0
        assert np.array_equal(np.load("y.npy"), gc.KMeans(5, **options).fit(X, sample_weight=weights).labels_)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("missing.npy -k 2 -o y.npy", "missing.npy"),
        ("text.npy -k 2 -o y.npy", "text.npy is not a whole .npy file"),
        ("cut.npy -k 2 -o y.npy", "cut.npy is not a whole .npy file"),
        ("empty.npy -k 2 -o y.npy", "empty.npy is not a whole .npy file"),
        ("objects.npy -k 2 -o y.npy", "objects.npy is not a whole .npy file of numbers"),
        ("nan.npy -k 2 -o y.npy", "NaN in row 7"),
        ("x.npy -k 500 -o y.npy", "n_clusters=500"),
        ("x.npy -k 2 -o x.npy", "overwrite an input"),
        ("x.npy -k 2 -o link.npy", "overwrite an input"),
        ("x.npy -k 2 -o y.npy --centers ./y.npy", "two outputs"),
        ("x.npy -k 2 -o nowhere/y.npy", "does not exist"),
        ("x.npy -k 2 -o y.txt", "must end in .parquet"),
        ("x.npy -k 2 -o y.npy --max-memory 1KB", "max_memory"),
    ],
)
def test_errors_are_one_line_and_lose_nothing(capsys, folder, command, message):
    (folder / "text.npy").write_text("1,2\n3,4\n5,6\n")
    (folder / "cut.npy").write_bytes((folder / "x.npy").read_bytes()[:-100])
    (folder / "empty.npy").touch()
    (folder / "link.npy").symlink_to("x.npy")
    (folder / "y.npy").write_text("an earlier result")
    np.save("objects.npy", X.astype(object))
    np.save("nan.npy", np.where(np.arange(120)[:, None] == 7, np.nan, X))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert run(f"cluster {command}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_an_interrupted_write_leaves_the_old_file(monkeypatch, folder):
    def interrupt(file, _):
        file.write(b"half")
        raise KeyboardInterrupt

    (folder / "y.npy").write_text("an earlier result")
    monkeypatch.setattr(np, "save", interrupt)
    assert run("cluster x.npy -k 2 -o y.npy") == 130
    assert (folder / "y.npy").read_text() == "an earlier result"
    assert len(list(folder.iterdir())) == 2


def test_demo_recovers_most_digits(capsys):
    assert run("demo --device cpu") == 0
    assert int(capsys.readouterr().out.splitlines()[-1].split("%")[0]) >= 70


def test_doctor_says_why_no_gpu_is_used(capsys, monkeypatch):
    monkeypatch.setattr("gpuclust.backends.selection.gpu_problem", lambda _: "no NVIDIA driver was found")
    assert run("doctor") == 0
    assert "not in use: no NVIDIA driver was found" in capsys.readouterr().out


def test_doctor_checks_every_kernel(gpu, capsys):
    assert run("doctor") == 0
    assert "Every kernel agrees with the CPU" in capsys.readouterr().out


def test_help_imports_nothing_heavy(pytestconfig):
    script = "import sys, gpuclust.cli; assert not {'numpy', 'sklearn', 'numba'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath).returncode == 0
