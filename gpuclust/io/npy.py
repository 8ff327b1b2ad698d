"""NumPy's .npy files, and SciPy's .npz graphs."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from scipy import sparse

from gpuclust.io.files import write_whole


def read_npy(path: Path) -> np.ndarray:
    """The array, mapped read-only. Nothing is ever unpickled."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers, as numpy.save writes it ({error})") from error


def read_graph(path: Path) -> sparse.sparray:
    try:
        return sparse.load_npz(path)
    except (ValueError, TypeError, KeyError, EOFError, BadZipFile) as error:
        raise ValueError(f"{path} is not a whole sparse matrix, as scipy.sparse.save_npz writes it") from error


def write_npy(path: Path, array: np.ndarray) -> None:
    write_whole(path, lambda file: np.save(file, array))
