"""Copies from the host to the current GPU."""

import cupy
import numpy as np

from gpuclust.backends.protocol import Array

TRANSFER_BYTES = 1 << 26  # the most that one copy to or from the host stages


def upload(array: np.ndarray) -> Array:
    """In pieces, because `cupy.asarray` would pin a host buffer of the whole size."""
    copy = cupy.empty(array.shape, array.dtype)
    step = max(1, TRANSFER_BYTES // array[:1].nbytes)
    for start in range(0, len(array), step):
        copy[start : start + step].set(np.ascontiguousarray(array[start : start + step]))
    return copy
