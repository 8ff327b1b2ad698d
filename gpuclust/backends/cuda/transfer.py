"""Copies from the host to the current GPU."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np

from gpuclust.backends.protocol import Array

TRANSFER_BYTES = 1 << 26  # the most that one copy to or from the host stages
PINNED_BYTES, _COPIERS = 1 << 24, 4  # one thread cannot fill pinned memory as fast as the bus empties it


def upload(array: np.ndarray) -> Array:
    """In pieces, because `cupy.asarray` would pin a host buffer of the whole size."""
    copy = cupy.empty(array.shape, array.dtype)
    step = max(1, TRANSFER_BYTES // array[:1].nbytes)
    for start in range(0, len(array), step):
        copy[start : start + step].set(np.ascontiguousarray(array[start : start + step]))
    return copy


class Uploader(ThreadPoolExecutor):
    """Copies that overlap the kernels. Each thread has a pinned buffer, and a stream that does not wait for ours."""

    def __init__(self, gpu: int) -> None:
        super().__init__(_COPIERS, "gpuclust-copy")
        self._gpu, self._own = gpu, threading.local()

    def start(self, array: np.ndarray) -> Callable[[], Array]:
        copy, source = cupy.empty(array.nbytes, np.uint8), array.reshape(-1).view(np.uint8)
        cupy.cuda.Device(self._gpu).synchronize()  # the pool may have handed out memory that a kernel is still reading
        pieces = [slice(start, start + PINNED_BYTES) for start in range(0, len(source), PINNED_BYTES)]
        jobs = [self.submit(self._copy, source[piece], copy[piece]) for piece in pieces]

        def wait() -> Array:
            for job in jobs:
                job.result()
            return copy.view(array.dtype).reshape(array.shape)

        return wait

    def _copy(self, source: np.ndarray, target: Array) -> None:
        own = self._own
        with cupy.cuda.Device(self._gpu):
            if not vars(own):
                own.stream = cupy.cuda.Stream(non_blocking=True)
                own.buffer = np.frombuffer(cupy.cuda.alloc_pinned_memory(PINNED_BYTES), np.uint8, PINNED_BYTES)
            own.buffer[: len(source)] = source
            target.set(own.buffer[: len(source)], own.stream)
            own.stream.synchronize()
