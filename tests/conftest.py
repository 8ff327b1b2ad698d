import os
import warnings

import pytest

from gpuclust import DegenerateClusteringWarning
from gpuclust.backends.selection import gpu_problem
from tests import emulator


def unavailable(reason):
    """Skip for a missing tool, except in CI, which must run everything that needs no GPU."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


@pytest.fixture
def emulator_ready():
    if reason := emulator.obstacle():
        unavailable(reason)


@pytest.fixture
def emulated(emulator_ready):
    """The CuPy stand-in, with gpuclust running on it."""
    with emulator.emulated_gpu() as cupy:
        yield cupy


@pytest.fixture(autouse=True)
def any_result_will_do(request):
    """These tests want the right answer at useless settings too. `pytest.warns` still sees the warning."""
    if not {"density", "hierarchy", "partitional", "files", "scale", "test_estimators.py"} & set(
        request.path.parts[-2:]
    ):
        yield
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DegenerateClusteringWarning)
        yield


@pytest.fixture(params=[(1, None), (2, None), (4, None), (2, 32), (4, 32), (4, 64)], ids=str)
def coding(request, monkeypatch):
    """Forces a depth and a head's width on the CPU's screen, though they would not pay. It must then be used."""
    from gpuclust.backends.cpu import codes, multiply, scanner

    (depth, width), used = request.param, []
    if depth not in multiply.WORD_COSTS:
        pytest.skip("this processor has no int8 product")

    def plan(self, *_):
        chosen = codes.Coding(depth, width or self.d)
        used.append(chosen)
        if width and not self._axes.size:
            self._find_axes(width)
        stored = width or (depth > 1 and len(used) % 2)
        return self._storing(chosen) if stored else scanner.Plan(chosen)

    monkeypatch.setattr(scanner.Scanner, "plan", plan)
    monkeypatch.setattr(scanner.Scanner, "precise_plan", plan)
    yield
    assert used


GPUS = [pytest.param("emulated", marks=pytest.mark.emulated), pytest.param("gpu", marks=pytest.mark.gpu)]


def _device(request):
    if request.param == "emulated":
        request.getfixturevalue("emulated")
    elif request.param == "gpu" and (problem := gpu_problem(None)):
        pytest.skip(problem)
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture(params=["cpu", *GPUS])
def device(request):
    """The contract suite's three targets."""
    return _device(request)


@pytest.fixture(params=GPUS)
def gpu(request):
    """The CUDA backend, emulated and real."""
    return _device(request)
