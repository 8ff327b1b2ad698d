"""A path, given in Python in place of an array."""

from pathlib import Path
from typing import Any

from gpuclust.io.npy import holds_npy, read_npy_shards
from gpuclust.io.tables import read_table


def open_rows(path: Path) -> Any:
    """The vectors, mapped and not loaded if they are in .npy or Parquet files."""
    if not path.exists():
        raise ValueError(
            f"X must be rows, or the path of a file or a folder of them, but {str(path)!r:.80} does not exist"
        )
    return read_npy_shards(path) if holds_npy(path) else read_table(path, room=0).vectors
