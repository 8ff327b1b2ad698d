"""Validated rows on a backend: resident if they fit, and otherwise streamed or left on Dask's workers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from gpuclust.backends.protocol import LARGEST_VALUE, Backend, Block, Extent, Kind
from gpuclust.backends.selection import select_backend
from gpuclust.data.inputs import Matrix
from gpuclust.data.memory import ALWAYS_FREE, Budget, check_host_memory
from gpuclust.sharding.backend import ShardedBackend, on_host
from gpuclust.sharding.cluster import Cluster
from gpuclust.sharding.shards import Shards, is_mapped
from gpuclust.sharding.streaming import LEAST_ROWS, working_bytes
from gpuclust.sharding.tasks import placed

_LEAST_SQUARED_LENGTH = 1e-290  # below this the squares underflow, and the direction is lost
_RESIDENT_SHARE = 0.7  # of the memory; the rest is for the work
_VECTOR_BYTES = 32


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
        if len(indices) == self.n:
            return replace(self, budget=self.budget.scratch())
        if isinstance(self.backend, ShardedBackend) and 4 * len(indices) * self._row_bytes > self.budget.spare():
            return replace(self, budget=self.budget.scratch(), block=self.block.gather(indices))
        return self.resident(indices, claim)

    def resident(self, indices: np.ndarray, claim: bool = True) -> "Rows":
        """As `subset`, but never streamed."""
        backend = self.backend.inner if isinstance(self.backend, ShardedBackend) else self.backend
        budget = self.budget.moved(backend)
        if len(indices) == self.n and backend is self.backend:
            return replace(self, budget=budget)
        budget.claim(claim * len(indices) * self._row_bytes, "a copy of some of the rows", "use float16 rows")
        block = self.block.gather(indices)
        return Rows(
            backend,
            budget,
            block if backend is self.backend else placed(backend, on_host(block)),
            self.extent,
            self.unit,
        )

    @property
    def _row_bytes(self) -> int:
        return self.d * self.block.values.dtype.itemsize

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
        if isinstance(backend, ShardedBackend):
            values = Shards.of(values if matrix.gpu is None else matrix.on_host().values)  # beside a Dask array
        elif backend.name == "cpu" and matrix.gpu is not None:
            values = values.get()
        elif isinstance(values, Shards):
            remedy = "this method needs all the rows in memory, so use one that streams, such as KMeans or DBSCAN"
            self.budget.claim(values.nbytes, f"all of {matrix.name}", remedy)
            check_host_memory(values.nbytes, f"all of {matrix.name}", remedy)
            values = values.read()
        elif not (values.flags.c_contiguous and (backend.name == "cpu" or matrix.gpu is not None)):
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
def workspace(
    device: str, max_memory: float | str | None, *inputs: Matrix, streams: bool = False
) -> Iterator[Workspace]:
    """With `streams`, inputs that do not fit are streamed, and Dask arrays stay on their workers."""
    gpus = {matrix.gpu for matrix in inputs} - {None}
    if len(gpus) > 1:
        raise ValueError("the inputs are on different GPUs: move them to one")
    client = next(filter(None, (getattr(matrix.values, "client", None) for matrix in inputs if streams)), None)
    backend = select_backend("cpu" if client else device, next(iter(gpus), None))
    with backend.activate():
        budget = Budget(backend, max_memory)
        if not (client or (streams and not gpus and _too_large(inputs, backend, budget))):
            yield Workspace(backend, budget)
            return
        sharded = ShardedBackend(backend, budget.spare(), client and Cluster(client, device, budget.left))
        least = (
            4 * LEAST_ROWS * max(working_bytes(Shards.of(matrix.values), backend.name != "cpu") for matrix in inputs)
        )
        budget.scratch().claim(least, "streaming the rows", "use shorter ones")
        with sharded.activate():  # its O(n) vectors are on the host, and outside the cap
            yield Workspace(sharded, Budget(sharded, max_memory, exempt=_VECTOR_BYTES * len(inputs[0].values)))


def _too_large(inputs: Sequence[Matrix], backend: Backend, budget: Budget) -> bool:
    """On the CPU, rows in memory are used where they are. Those in a file count, as copies of them might not fit."""
    sizes = [
        values.nbytes + (0 if backend.name == "cpu" else 2 * len(values) * (values.shape[1] + 128))
        for values in (matrix.values for matrix in inputs)
        if backend.name != "cpu" or is_mapped(values) or not values.flags.c_contiguous
    ]
    if budget.left is not None and sum(sizes) > _RESIDENT_SHARE * budget.left:
        return True
    return sum(sizes) > ALWAYS_FREE and sum(sizes) > _RESIDENT_SHARE * backend.free_memory() / (
        1 + (backend.name == "cpu")
    )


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
