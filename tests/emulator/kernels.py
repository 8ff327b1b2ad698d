"""Builds CUDA source with g++, and launches its kernels on NumPy arrays."""

import ctypes as ct
import hashlib
import itertools
import os
import re
import subprocess
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
BUILD = HERE / "__pycache__" / "build"
CXX = ["g++", "-std=c++17", "-fPIC", "-g1", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-gnu-unique", f"-I{HERE}"]
# runtime.cpp supplies the sanitizers' hooks itself, and so sees every load and store.
CHECKS = ["-O1", "-fsanitize=thread,alignment,bounds", "--param=tsan-instrument-func-entry-exit=0"]
_seeds = itertools.count()


class KernelFault(RuntimeError):
    """The emulator stopped a launch."""


class _Range(ct.Structure):
    _fields_ = (("base", ct.c_void_p), ("size", ct.c_size_t))


class _Launch(ct.Structure):
    _fields_ = (
        ("grid", ct.c_uint * 3),
        ("block", ct.c_uint * 3),
        ("seed", ct.c_int),
        ("n_buffers", ct.c_int),
        ("entry", ct.c_void_p),
        ("buffers", ct.POINTER(_Range)),
        ("dynamic", _Range),
        ("args", ct.POINTER(ct.c_void_p)),
        ("bank_conflicts", ct.c_long),
        ("error_pc", ct.c_size_t),
        ("error", ct.c_char * 256),
    )


def dirty_bytes(size):
    """Memory as a GPU's pool hands it out: on a 256-byte boundary, and not zeroed."""
    raw = np.full(size + 256, 0xCB, np.uint8)
    return raw[-raw.ctypes.data % 256 :][:size]


def _make(suffix, args, source=""):
    """Run g++, unless it has been run on the same input before."""
    shim = [(HERE / name).read_text() for name in ("cuda_shim.h", "runtime.h", "runtime.cpp")]
    out = BUILD / (hashlib.sha256(repr((CXX, args, source, shim)).encode()).hexdigest()[:16] + suffix)
    if not out.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        partial = out.with_suffix(f".{os.getpid()}")  # test workers share the folder
        subprocess.run([*CXX, *args, "-o", partial], input=source, text=True, check=True)
        partial.replace(out)
    return str(out)


def build(source, defines):
    names = re.findall(r"^KERNEL\s+(?:__launch_bounds__\(.*\)\s+)?(\w+)\(", source, re.MULTILINE)
    text = "\n".join(['#include "cuda_shim.h"', source, *(f"EMU_EXPORT({name})" for name in names)])
    runtime = _make(".o", ["-O3", "-c", str(HERE / "runtime.cpp")])
    kernels = _make(".o", [*CHECKS, *defines, "-c", "-xc++", "-"], text)
    return _make(".so", ["-shared", "-Wl,-Bsymbolic", kernels, runtime])


class Kernel:
    def __init__(self, path, name):
        self._path, self.name = path, name
        self._library = ct.PyDLL(path)  # PyDLL keeps the GIL, so one launch runs at a time
        self._entry = ct.cast(self._library[f"{name}_entry"], ct.c_void_p)
        signature = ct.create_string_buffer(4096)
        self._library[f"{name}_signature"](signature)
        self._signature = signature.value.decode().split()

    def __call__(self, grid, block, args, shared_mem):
        """Launch, with blocks, warps and lanes in a shuffled order. Returns the ldmatrix bank conflicts."""
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        if min(grid + block) < 1 or np.prod(block) > 1024 or max(grid[1:]) > 65535:
            raise ValueError(f"bad launch shape {grid} x {block}")
        if len(args) != len(self._signature):
            raise TypeError(f"{self.name} takes {len(self._signature)} arguments, got {len(args)}")
        values, buffers = [], []
        for place, (arg, wanted) in enumerate(zip(args, self._signature, strict=True)):
            is_array = isinstance(arg, np.ndarray)
            arg = np.asarray(arg)  # as in CuPy, a Python int is int64 and a float is float64
            got = "*" * is_array + arg.dtype.str[1:]
            if got != wanted or not arg.flags.c_contiguous:
                raise TypeError(f"argument {place} of {self.name} must be a contiguous {wanted}, not {got}")
            if is_array:
                buffers.append(_Range(arg.ctypes.data, arg.nbytes))
            values.append(np.array(arg.ctypes.data, np.uintp) if is_array else arg)
        shared = dirty_bytes(shared_mem)
        pointers = (ct.c_void_p * len(values))(*[value.ctypes.data for value in values])
        launch = _Launch(grid, block, next(_seeds), len(buffers), self._entry, (_Range * len(buffers))(*buffers))
        launch.dynamic, launch.args = _Range(shared.ctypes.data, shared_mem), pointers
        self._library.emu_launch(ct.byref(launch))
        if launch.error:
            lookup = ["addr2line", "-ise", self._path, hex(launch.error_pc)]
            frames = subprocess.run(lookup, capture_output=True, text=True).stdout.split()
            raise KernelFault(f"{self.name}, {launch.error.decode()} at {' < '.join(f for f in frames if '.cu' in f)}")
        return launch.bank_conflicts
