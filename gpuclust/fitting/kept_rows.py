"""The copy of some training rows that a model keeps for `predict`."""

from typing import Any

import numpy as np

from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.protocol import Kind
from gpuclust.data.inputs import Matrix
from gpuclust.data.memory import check_host_memory
from gpuclust.scans.neighbours import Neighbours
from gpuclust.sharding.cluster import needs_its_cluster
from gpuclust.sharding.shards import is_mapped, spilled

_PIECE_BYTES, _FEW_BYTES = 1 << 26, 1 << 28


class KeptRows:
    """They stay in their stored type, and on their GPU if it has room to spare. A pickle holds them on the host.

    Those from a file that are too many for memory go to a temporary one. Those on Dask are only referred to, unless
    they are wanted `surely`, or are few and would be lost with the cluster.
    """

    def __init__(self, search: Neighbours, matrix: Matrix | None, indices: np.ndarray, surely: bool = False) -> None:
        self.indices, self.matrix = indices, None
        if matrix is None:
            return
        values, row_bytes = matrix.values, matrix.values[:1].nbytes
        size, remote = len(indices) * row_bytes, getattr(values, "client", None) and not surely
        if remote and not (size <= _FEW_BYTES and needs_its_cluster(values.recipe)):
            kept = matrix._replace(values=values.lasting().take(indices))
        elif size and is_mapped(values) and 2 * size > (room := search.budget.host_room()):
            pieces = np.array_split(indices, min(-(-size // max(min(_PIECE_BYTES, room // 4), 1)), len(indices)))
            kept = matrix._replace(values=spilled(matrix.take(some).values for some in pieces))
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

    if isinstance(matrix.values, np.ndarray):
        with (workers := Workers()).running():
            workers.over_ranges(fill, count, 64 * row_bytes)
    else:
        step = max(min(_PIECE_BYTES, search.budget.spare()) // row_bytes, count // 1024, 1)
        for start in range(0, count, step):
            fill(start, start + step)
    return matrix._replace(values=values)
