"""Compiles and launches kernels on the current GPU and stream."""

import functools
from typing import Any

import cupy

from gpuclust.backends.cuda import sources
from gpuclust.backends.protocol import Kind

WARP = 32


@functools.cache
def _module(gpu: int, file: str, options: tuple[str, ...]) -> Any:
    return cupy.RawModule(code=sources.source(file), options=options)


@functools.cache
def _function(gpu: int, file: str, name: str, options: tuple[str, ...]) -> Any:
    return _module(gpu, file, options).get_function(name)


class Kernels:
    """The kernels of one file, for one kind of stored row."""

    def __init__(self, file: str, kind: Kind, **defines: str) -> None:
        self._file, self._options = file, sources.options(kind, **defines)

    def launch(self, name: str, threads: int, *args: Any, block: int = 256, shared_bytes: int = 0) -> None:
        """Run at least `threads` threads. CuPy sends an int as 64 bits and a float as a double."""
        function = _function(cupy.cuda.Device().id, self._file, name, self._options)
        if shared_bytes and shared_bytes > function.max_dynamic_shared_size_bytes:
            function.max_dynamic_shared_size_bytes = shared_bytes
        function((-(-threads // block),), (block,), args, shared_mem=shared_bytes)
