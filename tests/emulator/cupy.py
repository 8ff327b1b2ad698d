"""A strict stand-in for CuPy. Whatever is not written here raises, and test_stand_in.py checks what is.

`machine` is not CuPy's: it is the emulated hardware, for tests to configure and to read.
"""

import threading
import types
import weakref

import numpy as np

from tests.emulator import kernels

__version__ = "14.0.0"
STATIC_SHARED = 7 << 10  # the most that a kernel may declare; test_compile.py holds the kernels to it


class _Machine:
    _thread = threading.local()  # each has its own current GPU
    current = property(
        lambda self: getattr(self._thread, "gpu", 0), lambda self, gpu: setattr(self._thread, "gpu", gpu)
    )

    def __init__(self):
        self.used = 0
        self.reset()

    def reset(self):
        self.capability, self.shared_per_multiprocessor, self.memory = "90", 228 << 10, 1 << 30
        self.current, self.peak, self.bank_conflicts = 0, self.used, 0
        self.events = []  # ("launch", name), ("upload", bytes), ("download", bytes) and ("wait", 0)

    def release(self, size):
        self.used -= size


machine = _Machine()


class Device:
    def __init__(self, device=None):
        self.id = machine.current if device is None else device
        self._outer = []

    def __enter__(self):
        self._outer.append(machine.current)
        machine.current = self.id
        return self

    def __exit__(self, *args):
        machine.current = self._outer.pop()

    def synchronize(self):
        """Kernels run at once."""
        machine.events.append(("wait", 0))

    @property
    def compute_capability(self):
        return machine.capability

    @property
    def attributes(self):
        return {"MaxSharedMemoryPerMultiprocessor": machine.shared_per_multiprocessor}

    @property
    def mem_info(self):
        return machine.memory - machine.used, machine.memory


class Stream:
    """Its copies read their source, and land, only when it is waited for."""

    def __init__(self, null=False, non_blocking=False):
        assert non_blocking, "any other stream waits for the kernels"
        self._copies = []

    def synchronize(self):
        while self._copies:
            target, source = self._copies.pop(0)
            target[...] = source


class _Pinned(bytearray):
    pass


def _alloc_pinned_memory(size):
    return _Pinned(size)


class MemoryPool:
    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        """Nothing is cached."""


def get_default_memory_pool():
    return MemoryPool()


cuda = types.SimpleNamespace(
    Device=Device,
    MemoryPool=MemoryPool,
    Stream=Stream,
    alloc_pinned_memory=_alloc_pinned_memory,
    runtime=types.SimpleNamespace(getDeviceCount=lambda: 2, getDeviceProperties=lambda device: {"name": b"emulated"}),
)


class ndarray:
    """Wraps a NumPy array. A subclass would let host code read it unnoticed."""

    def __init__(self, data, gpu):
        self._data, self._gpu = data, gpu

    shape = property(lambda self: self._data.shape)
    ndim = property(lambda self: self._data.ndim)
    dtype = property(lambda self: self._data.dtype)
    nbytes = property(lambda self: self._data.nbytes)
    flags = property(lambda self: types.SimpleNamespace(c_contiguous=self._data.flags.c_contiguous))
    device = property(lambda self: Device(self._gpu))
    T = property(lambda self: ndarray(self._data.T, self._gpu))

    def __len__(self):
        return len(self._data)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("implicit conversion to a NumPy array is not allowed; use .get()")

    def __dlpack_device__(self):
        return 2, self._gpu

    def __getitem__(self, key):
        if not all(isinstance(part, slice) for part in (key if isinstance(key, tuple) else (key,))):
            raise TypeError("the stand-in allows slices only")
        return ndarray(self._data[key], self._gpu)

    def view(self, dtype=None):
        return ndarray(self._data.view(dtype), self._gpu)

    def astype(self, dtype, order="K"):
        return _computed("astype", self._here().astype(dtype), order)

    def take(self, indices, axis=None):
        return _computed("take", self._here().take(asarray(indices)._data, axis))

    def __matmul__(self, other):
        if not self.dtype == other.dtype == np.float64:
            raise TypeError("narrower products may run in TF32, or overflow")
        return _computed("matmul", self._here() @ other._here())

    def __iadd__(self, other):
        machine.events.append(("launch", "cupy.add"))
        np.add(self._here(), other._here(), out=self._data, casting="no")
        return self

    def get(self, stream=None, order="C", out=None):
        machine.events.append(("download", self.nbytes))
        if out is None:
            return self._data.copy(order)
        _check_transfer(self._data, out)
        out[...] = self._data
        return out

    def set(self, arr, stream=None):
        machine.events.append(("upload", self.nbytes))
        _check_transfer(self._here(), arr)
        if stream is None:
            self._data[...] = arr
        elif isinstance(getattr(arr.base.base, "obj", arr.base.base), _Pinned):
            stream._copies.append((self._data, arr))
        else:
            raise TypeError("a copy from pageable memory would not overlap")

    def reshape(self, *shape):
        return ndarray(self._data.reshape(*shape), self._gpu)

    def _here(self):
        if self._gpu != machine.current:
            raise ValueError(f"the array is on cuda:{self._gpu}, but the current device is cuda:{machine.current}")
        return self._data


def _check_transfer(device, host):
    same = isinstance(host, np.ndarray) and (device.shape, device.dtype) == (host.shape, host.dtype)
    if not (same and device.flags.c_contiguous and host.flags.c_contiguous):
        raise TypeError("a transfer needs contiguous arrays of one shape and type")


def _copy(host, order):
    fortran = order != "C" and host.flags.f_contiguous and not host.flags.c_contiguous
    copy = empty(host.T.shape, host.dtype).T if fortran else empty(host.shape, host.dtype)
    copy._data[...] = host
    return copy


def _computed(name, result, order="C"):
    """The result of one of CuPy's own kernels."""
    machine.events.append(("launch", f"cupy.{name}"))
    return _copy(result, order)


def empty(shape, dtype=float):
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf" or not dtype.isnative:
        raise TypeError(f"unsupported type {dtype}")
    size = int(np.prod(shape)) * dtype.itemsize
    if machine.used + size > machine.memory:
        raise MemoryError(f"out of memory allocating {size} bytes")
    memory = kernels.dirty_bytes(size)
    machine.used += size
    machine.peak = max(machine.peak, machine.used)
    weakref.finalize(memory.base, machine.release, size)  # .base is what views keep alive
    return ndarray(memory.view(dtype).reshape(shape), machine.current)


def full(shape, fill_value, dtype=None):
    return _computed("full", np.full(shape, fill_value, dtype))


def asarray(a):
    machine.events.append(("upload", a.nbytes))
    return _copy(np.asarray(a), "K")


def ascontiguousarray(a):
    return a if a._here().flags.c_contiguous else _computed("copy", a._data)


def from_dlpack(array, /):
    """Takes the tests' imitations of other libraries' CUDA arrays, which hold one of ours."""
    return array.__dlpack__()


class RawKernel:
    max_dynamic_shared_size_bytes = (48 << 10) - STATIC_SHARED

    def __init__(self, kernel):
        self._kernel, self._gpu = kernel, machine.current

    def __call__(self, grid, block, args, **kwargs):
        shared_mem = kwargs.pop("shared_mem", 0)
        opt_in = machine.shared_per_multiprocessor - (1 << 10) - STATIC_SHARED
        if kwargs or self._gpu != machine.current or not shared_mem <= self.max_dynamic_shared_size_bytes <= opt_in:
            raise RuntimeError("CUDA_ERROR_INVALID_VALUE: invalid argument")
        if not all(isinstance(arg, (ndarray, np.generic)) or type(arg) in (int, float) for arg in args):
            raise TypeError("kernel arguments must be device arrays or plain scalars")
        machine.events.append(("launch", self._kernel.name))
        unwrapped = [arg._here() if isinstance(arg, ndarray) else arg for arg in args]
        machine.bank_conflicts += self._kernel(grid, block, unwrapped, shared_mem)


class RawModule:
    def __init__(self, *, code=None, options=()):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self._path = kernels.build(code, [option for option in options if option.startswith("-D")])

    def get_function(self, name):
        return RawKernel(kernels.Kernel(self._path, name))
