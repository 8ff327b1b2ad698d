"""NumPy's .npy files, and SciPy's .npz graphs."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO
from zipfile import BadZipFile

import numpy as np
from scipy import sparse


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


def check_outputs(outputs: list[Path], inputs: list[Path], picture: Path | None = None) -> None:
    """Refuse, before any work is done, outputs that could not be written or that would destroy something."""
    for position, path in enumerate([*outputs, *filter(None, [picture])]):
        folder, endings = path.resolve().parent, (".npy",) if position < len(outputs) else (".png", ".svg", ".pdf")
        if path.suffix not in endings:
            raise ValueError(f"the output {path} must end in {' or '.join(endings)}")
        if path.is_dir():
            raise ValueError(f"the output {path} is a folder")
        if not folder.is_dir():
            raise ValueError(f"the folder for {path} does not exist")
        if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise ValueError(f"the output {path} is not writable")
        if path.exists() and any(path.samefile(source) for source in inputs):
            raise ValueError(f"the output {path} would overwrite an input")
        if path.resolve() in (earlier.resolve() for earlier in outputs[:position]):
            raise ValueError(f"{path} is named for two outputs")


def write_npy(path: Path, array: np.ndarray) -> None:
    write_whole(path, lambda file: np.save(file, array))


def write_whole(path: Path, write: Callable[[BinaryIO], None]) -> None:
    """Write the whole file, or leave what was there."""
    path = path.resolve()
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            write(file)
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
