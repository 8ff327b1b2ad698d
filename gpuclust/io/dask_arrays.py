"""The command line's input as a Dask array."""

from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np

from gpuclust.io.files import shards_of
from gpuclust.io.npy import read_npy, read_npy_shards

_MOST_BYTES = 1 << 29  # of a chunk


def _rows_of(file: str, start: int, stop: int, dtype: np.dtype) -> np.ndarray:
    return np.array(read_npy(Path(file))[start:stop], dtype, order="C")


def dask_array(source: Path | np.ndarray, workers: int) -> Any:
    """In at least a chunk for each worker."""
    whole: Any = read_npy_shards(source) if isinstance(source, Path) else source
    if whole.ndim != 2 or not whole.nbytes:
        raise ValueError(f"--scheduler needs rows, but the input has shape {whole.shape}")
    step = -(-len(whole) // (workers * -(-whole.nbytes // (workers * _MOST_BYTES))))
    if not isinstance(source, Path):
        return da.from_array(np.asarray(source), (step, -1), name=False)
    chunks, dtype = [], getattr(whole, "numbers", whole.dtype)
    for file in shards_of(source, [".npy"]) if source.is_dir() else [source]:
        count = len(read_npy(file))
        for start in range(0, count, step):
            rows = dask.delayed(_rows_of)(str(file.resolve()), start, start + step, dtype)
            chunks.append(da.from_delayed(rows, (min(step, count - start), whole.shape[1]), dtype))
    return da.concatenate(chunks)
