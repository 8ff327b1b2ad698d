"""Turns the `device` parameter into a backend."""

import ctypes
import functools
import re
import sys
import warnings
from typing import Any

from gpuclust.backends.protocol import Backend
from gpuclust.exceptions import DeviceError

OLDEST_CAPABILITY = 75


def select_backend(device: str, data_gpu: int | None = None) -> Backend:
    """The backend for `device`. `data_gpu` is the GPU that already holds the input, if one does."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", str(device))
    if match is None:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    index = int(match[1]) if match[1] else data_gpu
    if data_gpu is not None and index != data_gpu:
        raise ValueError(f"the input is on cuda:{data_gpu}, but device is {device!r}: move it, or use device='auto'")
    if match[0] == "cpu" or (match[0] == "auto" and index is None and not _auto_finds_gpu()):
        from gpuclust.backends.cpu.backend import CpuBackend

        return CpuBackend()
    if problem := gpu_problem(index):
        raise DeviceError(f"device={device!r} cannot be used: {problem}")
    from gpuclust.backends.cuda.backend import CudaBackend

    return CudaBackend(index)


def adopt_gpu_array(array: Any) -> Any:
    """A CuPy view of a CUDA array from any library."""
    index = int(array.__dlpack_device__()[1])
    if problem := gpu_problem(index):
        raise DeviceError(f"the input is on cuda:{index}, which cannot be used: {problem}")
    import cupy

    with cupy.cuda.Device(index):  # the exchange orders CuPy's stream after the owner's
        return array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(array)


@functools.cache
def driver_version() -> int | None:
    """The CUDA version that the NVIDIA driver supports, such as 12040, or None with no driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value


@functools.cache
def gpu_problem(index: int | None = None) -> str | None:
    """Why a GPU (by default the current one) cannot be used, with the fix; None if it can."""
    driver = driver_version()
    if driver is None:
        return "no NVIDIA driver was found"
    if driver < 12000:
        return f"the NVIDIA driver supports CUDA {driver // 1000} only; update it to one for CUDA 12 or later"
    fix = f'pip install "cupy-cuda{min(driver // 1000, 13)}x[ctk]"'
    try:
        import cupy

        count = cupy.cuda.runtime.getDeviceCount()
        if (index or 0) >= count:
            return f"there is no cuda:{index or 0}; {count} GPU(s) are visible (see CUDA_VISIBLE_DEVICES)"
        with cupy.cuda.Device(index) as gpu:
            capability = int(gpu.compute_capability)
            if capability < OLDEST_CAPABILITY:
                return f"cuda:{gpu.id} has compute capability {capability / 10}; gpuclust needs 7.5 or later"
            cupy.full(1, 1.0).get()  # compiles and runs a kernel, which a partial install cannot
    except Exception as error:  # a broken CuPy raises ImportError, OSError, RuntimeError and its own types
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return f"an NVIDIA driver is present but CuPy is not installed; run: {fix}"
        cause = " ".join(str(error).split())
        if "cudaErrorNoDevice" in cause:
            return "the NVIDIA driver sees no GPU (see nvidia-smi and CUDA_VISIBLE_DEVICES)"
        return f"CuPy fails with {type(error).__name__}: {cause}; check nvidia-smi, or remove CuPy and run: {fix}"
    return None


@functools.cache  # so the warning comes once
def _auto_finds_gpu() -> bool:
    problem = gpu_problem(None)
    if problem and driver_version() is not None:
        warnings.warn(f"gpuclust is using the CPU: {problem}", stacklevel=2)
    return problem is None
