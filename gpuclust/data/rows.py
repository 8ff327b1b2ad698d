"""Validated rows, resident on a backend."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from gpuclust.backends.protocol import LARGEST_VALUE, Backend, Block, Extent, Kind
from gpuclust.backends.selection import select_backend
from gpuclust.data.inputs import Matrix
from gpuclust.data.memory import Budget

_LEAST_SQUARED_LENGTH = 1e-290  # below this the squares underflow, and the direction is lost


@dataclass(frozen=True)
class Rows:
    backend: Backend
    budget: Budget
    block: Block
    extent: Extent
    unit: bool  # whether each row is scaled to length one

    @property
    def n(self) -> int:
        return self.block.values.shape[0]

    @property
    def d(self) -> int:
        return self.block.values.shape[1]

    def take(self, indices: np.ndarray) -> np.ndarray:
        """The float64 values of some rows, on the host."""
        backend = self.backend
        return backend.to_host(backend.take(self.block, backend.to_device(np.asarray(indices, np.int64))))

    def subset(self, indices: np.ndarray, claim: bool = True) -> "Rows":
        """Some rows, which ascend, for a short time. Their extent is taken to be that of all."""
        budget = self.budget.scratch()
        if len(indices) == self.n:
            return replace(self, budget=budget)
        budget.claim(
            claim * len(indices) * self.block.values[:1].nbytes, "a copy of some of the rows", "use float16 rows"
        )
        return Rows(self.backend, budget, self.block.gather(indices), self.extent, self.unit)

    def distances_to(self, centres: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """Each row's exact squared distance to its labelled centre, or to the only centre."""
        backend = self.backend
        own = backend.full(self.n, 0, np.int32) if labels is None else backend.to_device(labels)
        return backend.to_host(backend.own_distances(self.block, backend.to_device(centres), own))


@dataclass(frozen=True)
class Workspace:
    """The backend and the memory budget of one call into the library."""

    backend: Backend
    budget: Budget

    def load(self, matrix: Matrix, unit: bool = False) -> Rows:
        """Place and validate the rows. With `unit`, they are read at length one, though never rewritten."""
        backend, values = self.backend, matrix.values
        if backend.name == "cpu" and matrix.gpu is not None:
            values = values.get()
        in_place = values.flags.c_contiguous and (backend.name == "cpu" or matrix.gpu is not None)
        if not in_place:
            remedy = "pass a C-ordered array" if backend.name == "cpu" else "use float16 rows or device='cpu'"
            self.budget.claim(values.nbytes, f"a copy of {matrix.name}", remedy)
        block = Block(backend.to_device(values), matrix.kind, backend.full(len(values), 1.0, np.float64))
        rows = Rows(backend, self.budget, block, backend.extent(block), unit=False)
        if rows.extent.columns.max() > LARGEST_VALUE:
            raise _unusable_value(rows, matrix.name)
        if not unit:
            return rows
        squares = rows.distances_to(np.zeros((1, rows.d)))
        if (short := squares < _LEAST_SQUARED_LENGTH).any():
            raise ValueError(
                f"row {short.argmax()} of {matrix.name} has zero length, so it has no direction to compare"
            )
        block = block._replace(scale=backend.to_device(1 / np.sqrt(squares)))
        return Rows(backend, self.budget, block, backend.extent(block), unit=True)

    def load_points(self, points: np.ndarray, name: str, unit: bool = False) -> Rows:
        return self.load(Matrix(points, Kind.FLOAT64, name, fits_float32=False), unit)


@contextmanager
def workspace(device: str, max_memory: float | str | None, *inputs: Matrix) -> Iterator[Workspace]:
    gpus = {matrix.gpu for matrix in inputs} - {None}
    if len(gpus) > 1:
        raise ValueError("the inputs are on different GPUs: move them to one")
    backend = select_backend(device, next(iter(gpus), None))
    with backend.activate():
        yield Workspace(backend, Budget(backend, max_memory))


def _unusable_value(rows: Rows, name: str) -> ValueError:
    """Bisect for the first row that holds NaN, infinity or a value too large to square."""
    start, stop = 0, rows.n
    while stop - start > 1:
        middle = (start + stop) // 2
        clean = rows.backend.extent(rows.block.slice(start, middle)).columns.max() <= LARGEST_VALUE
        start, stop = (middle, stop) if clean else (start, middle)
    values = rows.take(np.array([start]))[0]
    column = int(np.argmax(~(np.abs(values) <= LARGEST_VALUE)))
    value = values[column]
    cause = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:.3g}, too large to square,"
    return ValueError(f"{name} contains {cause} in row {start}, column {column}")
