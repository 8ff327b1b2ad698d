"""The package runs, and finds its kernels, however it got onto the machine."""

import os
import shutil
import subprocess
import sys

import pytest

PROBE = """
from pathlib import Path
import gpuclust
from gpuclust.backends.cuda import sources
print(gpuclust.__file__)
assert {"py.typed", "page.html", "page.js"} <= {path.name for path in Path(gpuclust.__file__).parent.rglob("*")}
assert "mma.sync" in sources.source("nearest.cu")
assert gpuclust.pairwise_distances([[0, 0], [3, 4]], device="cpu")[0, 1] == 5
"""


def run(*command, cwd, **environment):
    done = subprocess.run(command, cwd=cwd, env={**os.environ, **environment}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path, pytestconfig):
    root, copy = pytestconfig.rootpath, tmp_path / "checkout"
    for folder in ("gpuclust", "kernels"):
        shutil.copytree(root / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(root / file, copy)
    return copy


def test_a_bare_checkout(checkout):
    assert run(sys.executable, "-c", PROBE, cwd=checkout).startswith(str(checkout))


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_package(checkout, tmp_path, route):
    uv, site = (sys.executable, "-m", "uv"), tmp_path / "site"
    if route == "wheel":
        run(*uv, "build", "--out-dir", tmp_path / "dist", cwd=checkout)  # builds the wheel from the sdist
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for step in (("init",), ("add", "."), (*identity, "commit", "--no-gpg-sign", "-m", "test")):
            run("git", *step, cwd=checkout)
        requirement = f"git+{checkout.as_uri()}"
    run(*uv, "pip", "install", "--python", sys.executable, "--no-deps", "--target", site, requirement, cwd=tmp_path)
    shutil.rmtree(checkout)

    assert run(sys.executable, "-c", PROBE, cwd=tmp_path, PYTHONPATH=str(site)).startswith(str(site))
    report = run(site / "bin" / "gpuclust", "doctor", "--device", "cpu", cwd=tmp_path, PYTHONPATH=str(site))
    assert str(site / "gpuclust" / "_kernels") in report
    assert not (site / "kernels").exists()  # that name belongs to another project
