"""The copy of some training rows that a model keeps for `predict`."""

from typing import Any

import numpy as np

from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.protocol import Kind
from gpuclust.data.inputs import Matrix
from gpuclust.data.memory import check_host_memory
from gpuclust.scans.neighbours import Neighbours
from gpuclust.sharding.shards import Shards, is_mapped

_PIECE_BYTES = 1 << 26


class KeptRows:
    """They stay in their stored type, and on their GPU if it has room to spare. A pickle holds them on the host.

    Rows that are too many to copy, from a file or from Dask, are only referred to, unless they are wanted `surely`.
    """

    def __init__(self, search: Neighbours, matrix: Matrix | None, indices: np.ndarray, surely: bool = False) -> None:
        self.indices, self.matrix = indices, None
        if matrix is not None:
            size, remote = len(indices) * matrix.values[:1].nbytes, getattr(matrix.values, "client", None)
            if not surely and is_mapped(matrix.values) and (remote or 2 * size > search.budget.host_room()):
                kept = matrix._replace(values=Shards.of(matrix.values).lasting().take(indices))
            else:
                kept = _copy(search, matrix, indices)
            self.matrix = kept._replace(name="the training rows")

    def __getstate__(self) -> dict[str, Any]:
        return {"indices": self.indices, "matrix": self.matrix and self.matrix.on_host()}

    def plain(self) -> dict[str, Any]:
        matrix = self.matrix and self.matrix.on_host()
        return {
            "indices": self.indices,
            "values": matrix and matrix.values,
            "kind": matrix and matrix.kind.name.lower(),
        }

    @classmethod
    def restored(cls, indices: np.ndarray, values: np.ndarray | None, kind: str) -> "KeptRows":
        """The reverse of `plain`."""
        kept = cls.__new__(cls)
        kept.indices, kept.matrix = indices, None
        if values is not None:
            kept.matrix = Matrix(values, Kind[kind.upper()], "the training rows", "float" in kind and kind != "float64")
        return kept

    def beside(self, gpu: int | None, device: str) -> Matrix | None:
        """The rows, if any, in a place from which they can join an input on `gpu` under this `device` parameter."""
        if self.matrix is None or not len(self.indices):
            return None
        if (home := self.matrix.gpu) is None:
            return self.matrix
        at_home = gpu in (None, home) and str(device) in ("auto", "cuda", f"cuda:{home}")
        return self.matrix if at_home else self.matrix.on_host()


def check_room(matrix: Matrix, count: int) -> None:
    size = count * matrix.values[:1].nbytes
    check_host_memory(size, "the model's copy of the rows", "use float16 rows, or fewer of them")


def _copy(search: Neighbours, matrix: Matrix, indices: np.ndarray) -> Matrix:
    assert search.rows is not None
    count, row_bytes = len(indices), matrix.values[:1].nbytes
    if search.rows.backend.name == f"cuda:{matrix.gpu}" and count * row_bytes <= search.budget.spare():
        return matrix.take(indices)
    check_room(matrix, count)
    values = np.empty((count, matrix.values.shape[1]), matrix.values.dtype)

    def fill(start: int, stop: int) -> None:
        values[start:stop] = matrix.take(indices[start:stop]).on_host().values

    if matrix.gpu is None:
        with (workers := Workers()).running():
            workers.over_ranges(fill, count, 64 * row_bytes)
    else:
        step = max(min(_PIECE_BYTES, search.budget.spare()) // row_bytes, count // 1024, 1)
        for start in range(0, count, step):
            fill(start, start + step)
    return matrix._replace(values=values)
