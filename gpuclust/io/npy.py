"""NumPy's .npy files, and SciPy's .npz graphs."""

import contextlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from scipy import sparse

from gpuclust.io.files import shards_of, write_whole
from gpuclust.sharding.shards import Shards


def read_npy(path: Path) -> np.ndarray:
    """The array, mapped read-only. Nothing is ever unpickled."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers, as numpy.save writes it ({error})") from error


def holds_npy(path: Path) -> bool:
    """Whether it is a .npy file, or a folder of them with no Parquet."""
    if not path.is_dir():
        return path.suffix.lower() == ".npy"
    return {file.suffix.lower() for file in shards_of(path, (".npy", ".parquet", ".pq"))} == {".npy"}


def read_npy_shards(path: Path) -> np.ndarray | Shards:
    """A file, or a folder's files as one matrix."""
    if not path.is_dir():
        return read_npy(path)
    files = shards_of(path, [".npy"])
    _allow_open_files(len(files))
    parts = [read_npy(file) for file in files]
    for file, part in zip(files, parts, strict=True):
        if part.ndim != 2 or part.shape[1:] != parts[0].shape[1:] or part.dtype.kind not in "biuf":
            like = f", and {files[0].name} has shape {parts[0].shape}" * (part is not parts[0])
            raise ValueError(
                f"shards must be numeric rows of one length, but {file} is {part.dtype} of shape {part.shape}{like}"
            )
    return Shards.joined(parts, np.result_type(*{part.dtype for part in parts}))


def _allow_open_files(count: int) -> None:
    """Each map holds one, and the usual soft limit is 1,024."""
    with contextlib.suppress(ImportError, ValueError):  # Windows has no such limit, and the hard one may be lower
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < (wanted := 2 * count + 512):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


def read_graph(path: Path) -> sparse.sparray:
    try:
        return sparse.load_npz(path)
    except (ValueError, TypeError, KeyError, EOFError, BadZipFile) as error:
        raise ValueError(f"{path} is not a whole sparse matrix, as scipy.sparse.save_npz writes it") from error


def write_npy(path: Path, array: np.ndarray) -> None:
    write_whole(path, lambda file: np.save(file, array))
