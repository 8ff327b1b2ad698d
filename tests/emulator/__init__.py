"""Runs the real CUDA backend, and its unmodified kernels, with no GPU.

`cupy.py` stands in for CuPy. `kernels.py` builds each .cu file with g++ against `cuda_shim.h`, and
`runtime.cpp` runs each CUDA thread as a fiber, checking bounds, alignment, shared-memory races and
barriers. It cannot see races in global memory, ptx.cuh, streams or speed.
"""

import shutil
import sys
from contextlib import contextmanager
from unittest import mock

from gpuclust.backends import selection
from tests.emulator import cupy

_BACKEND = "gpuclust.backends.cuda."
_emulated_modules = {}


def obstacle():
    """Why the emulator cannot run here, or None."""
    if sys.platform != "linux":
        return "the CUDA emulator needs Linux"
    return None if shutil.which("g++") else "the CUDA emulator needs a C++ compiler (g++)"


def forget_devices():
    selection.gpu_problem.cache_clear()
    selection._auto_finds_gpu.cache_clear()


@contextmanager
def emulated_gpu(fresh=False):
    """Inside, gpuclust sees a CUDA 13 driver and two emulated GPUs.

    The backend's modules are imported against the stand-in and kept apart from any that use real
    CuPy. With `fresh` they are imported anew, so they have compiled and checked nothing yet.
    """

    def swap(modules):
        bound = [name for name in sys.modules if name == "cupy" or name.startswith(_BACKEND)]
        previous = {name: sys.modules.pop(name) for name in bound if name != _BACKEND + "sources"}
        sys.modules.update(modules)
        forget_devices()
        return previous

    real = swap({"cupy": cupy} if fresh else {"cupy": cupy, **_emulated_modules})
    cupy.machine.reset()
    try:
        with mock.patch.object(selection, "driver_version", return_value=13000):
            yield cupy
    finally:
        emulated = swap(real)
        if not fresh:
            _emulated_modules.update(emulated)
