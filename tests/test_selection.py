"""Which device is used, and what the user is told when a GPU cannot be."""

import sys
import warnings

import numpy as np
import pytest

import gpuclust as gc
from gpuclust.backends import selection
from tests.emulator import forget_devices

X = np.arange(12.0).reshape(6, 2)


@pytest.fixture
def driver(monkeypatch):
    """Call it with the CUDA version that the machine's driver should report."""
    forget_devices()
    yield lambda version: monkeypatch.setattr(selection, "driver_version", lambda: version)
    forget_devices()


def fit(device="auto", rows=X):
    return gc.KMeans(2, init=X[:2], device=device).fit(rows)


def test_with_no_driver_auto_is_silent_and_cuda_names_the_cause(driver):
    driver(None)
    with warnings.catch_warnings(action="error"):
        assert fit().device_ == "cpu"
    with pytest.raises(gc.DeviceError, match="no NVIDIA driver"):
        fit("cuda")


@pytest.mark.parametrize(
    ("version", "fix"), [(12040, r"cupy-cuda12x\[ctk\]"), (13000, "cupy-cuda13x"), (11080, "update")]
)
def test_a_driver_without_cupy_is_reported_once_with_the_fix(driver, monkeypatch, version, fix):
    driver(version)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.warns(UserWarning, match=fix) as caught:
        assert [fit().device_ for _ in range(3)] == ["cpu"] * 3
    assert len(caught) == 1


def test_a_broken_cupy_is_reported_with_its_error(emulated, monkeypatch):
    def broken(*_):
        raise OSError("libnvrtc.so.13: cannot open\nshared object file")

    monkeypatch.setattr(emulated, "full", broken)
    with pytest.warns(UserWarning, match="libnvrtc.so.13: cannot open shared object file.*pip install"):
        assert fit().device_ == "cpu"


def test_an_old_card_is_refused(emulated):
    emulated.machine.capability = "70"
    with pytest.raises(gc.DeviceError, match=r"capability 7\.0"):
        fit("cuda")


def test_choosing_among_gpus(emulated):
    assert [fit(device).device_ for device in ("auto", "cuda", "cuda:1", "cpu")] == [
        "cuda:0",
        "cuda:0",
        "cuda:1",
        "cpu",
    ]
    assert emulated.machine.current == 0
    with pytest.raises(gc.DeviceError, match="no cuda:2; 2 GPU"):
        fit("cuda:2")


def test_another_librarys_cuda_array_stays_on_its_device(emulated):
    with emulated.cuda.Device(1):
        array = emulated.asarray(X.astype(np.int64))

    class Foreign:
        __dlpack_device__ = staticmethod(lambda: (2, 1))
        __dlpack__ = staticmethod(lambda: array)

    assert fit(rows=Foreign()).device_ == "cuda:1"
    with pytest.raises(ValueError, match="input is on cuda:1"):
        fit("cuda:0", Foreign())
