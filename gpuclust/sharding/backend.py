"""`protocol.Backend` over spans of rows. Each method names its task, and how the results merge."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn

import numpy as np

from gpuclust.backends.cpu.backend import CpuBackend
from gpuclust.backends.fuzzy import Pull, total_pull
from gpuclust.backends.protocol import Backend, Block, Extent, FixedPoint, Formula, Frame, Reduction
from gpuclust.sharding import tasks
from gpuclust.sharding.cluster import Cluster
from gpuclust.sharding.shards import Shards
from gpuclust.sharding.streaming import Streaming

_RESULT_FLOATS = 1 << 21  # of one span, where each row's result is wide


class ShardedBackend:
    """`inner` is the backend on this machine, and is active. Rows that are Dask's go to the `cluster` instead."""

    def __init__(self, inner: Backend, room: int, cluster: Cluster | None = None) -> None:
        self.inner, self.local, self.cluster = inner, Streaming(inner, room), cluster
        self.name = inner.name if cluster is None else cluster.name
        self._host = inner if inner.name == "cpu" else CpuBackend()

    @contextmanager
    def activate(self) -> Iterator[None]:
        try:
            with nullcontext() if self._host is self.inner else self._host.activate():
                yield
        finally:
            if self.cluster is not None:
                self.cluster.forget()

    def schedule(self, *blocks: Block) -> Streaming | Cluster:
        remote = any(getattr(block.values, "client", None) for block in blocks)
        return self.cluster if remote and self.cluster else self.local

    def run(
        self, task: Callable[..., Any], block: Block, vectors: Sequence[np.ndarray], *arguments: Any, **options: Any
    ) -> Iterator[tuple[Any, Any]]:
        return self.schedule(block).run(task, block, vectors, arguments, **options)

    def describe(self) -> str:
        return self.inner.describe()

    def free_memory(self) -> int:
        return self.inner.free_memory()

    def to_device(self, array: Any) -> Any:
        return array if isinstance(array, Shards) else np.ascontiguousarray(array)

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def full(self, shape: int | tuple[int, ...], value: float, dtype: type) -> np.ndarray:
        return np.full(shape, value, dtype)

    def extent(self, block: Block) -> Extent:
        columns, faintest = zip(*(extent for _, extent in self.run(tasks.extent, block, ())), strict=True)
        return Extent(np.max(columns, axis=0), min(faintest))

    def take(self, block: Block, indices: np.ndarray) -> np.ndarray:
        return self._host.take(on_host(block.gather(indices)), np.arange(len(indices)))

    def own_distances(self, block: Block, centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return _filled(np.empty(len(labels)), self.run(tasks.own_distances, block, [labels], centres))

    def distances(self, x: Block, y: Block, formula: Formula, p: float, out: np.ndarray) -> None:
        _filled(out, self.run(tasks.distances, x, (), on_host(y), formula, p, out.dtype, most=_rows_for(out)))

    def reduce_distances(
        self, x: Block, y: Block, formula: Formula, p: float, precision: np.dtype, reductions: list[Reduction]
    ) -> list[np.ndarray]:
        left, right = (tasks.placed(self.inner, on_host(side)) for side in (x, y))
        return self.inner.reduce_distances(left, right, formula, p, precision, reductions)

    def screen_bytes(self, block: Block) -> int:
        return 0  # the schedule keeps within its room

    def screen(self, block: Block, frame: Frame, spare_bytes: Callable[[], int]) -> "ShardedScreen":
        return ShardedScreen(self, block, frame, {})

    def memberships(self, block: Block, centres: np.ndarray, m: float, out: np.ndarray) -> None:
        _filled(out, self.run(tasks.memberships, block, (), centres, m, most=_rows_for(out)))

    def fuzzy_pull(self, block: Block, weights: np.ndarray, centres: np.ndarray, m: float) -> Pull:
        return total_pull(pull for _, pull in self.run(tasks.fuzzy_pull, block, [weights], centres, m))

    def rough_steps(self, block: Block, weights: np.ndarray, frame: Frame, spare_bytes: Callable[[], int]) -> "_Rough":
        return _Rough(self, block, weights, frame)

    def move_rows(
        self, block: Block, weights: np.ndarray, fixed: FixedPoint, old: np.ndarray, new: np.ndarray, sums: np.ndarray
    ) -> None:
        changed: Any = np.flatnonzero(old != new)
        in_place = self.name == "cpu" and self.cluster is None and isinstance(Shards.of(block.values).chosen, range)
        if 2 * len(changed) > len(old) or (in_place and 8 * len(changed) > len(old)):  # a copy would cost more
            changed = slice(None)
        some = block if isinstance(changed, slice) else block.gather(changed)
        vectors = [weights[changed], old[changed], new[changed]]
        for _, (clusters, firsts, places, limbs, columns, digits) in self.run(tasks.move_rows, some, vectors, fixed):
            sums[clusters, 0] += firsts
            sums[clusters[places], limbs + 1, columns] += digits
        old[:] = new

    def centroids(
        self, sums: np.ndarray, fixed: FixedPoint, previous: np.ndarray, unit: bool, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._host.centroids(sums, fixed, previous, unit, tolerance)

    def _needs_resident_rows(self, *_: Any) -> NoReturn:
        raise AssertionError("a method that asks this does not stream, and joins are cut up by scans.shard_join")

    prefetch = join_bytes = join = floors = weighted_sums = _needs_resident_rows


class ShardedScreen:
    def __init__(
        self, backend: ShardedBackend, block: Block, frame: Frame, memory: dict, name: str | None = None
    ) -> None:
        self._backend, self._block, self._frame, self._memory, self._name = backend, block, frame, memory, name

    def tracker(self, k: int) -> "ShardedScreen":
        return ShardedScreen(self._backend, self._block, self._frame, self._memory, uuid.uuid4().hex)

    def assign(self, centres: np.ndarray) -> np.ndarray:
        return self._labels(self._run(tasks.assign, (), centres, self._name, sifts=True))

    def nearest(self, centres: np.ndarray, exclude: np.ndarray | None = None) -> np.ndarray:
        return (
            self.assign(centres) if exclude is None else self._labels(self._run(tasks.nearest_but, [exclude], centres))
        )

    def gains(self, candidates: np.ndarray, closest: np.ndarray, worth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        saved, lowered = np.zeros(len(candidates), np.int64), np.empty_like(closest)
        for positions, (some_saved, some_lowered) in self._run(tasks.gains, [closest, worth], candidates):
            saved += some_saved
            lowered[positions] = some_lowered
        return saved, lowered

    def _run(
        self, task: Any, vectors: Sequence[np.ndarray], *arguments: Any, **options: Any
    ) -> Iterator[tuple[Any, Any]]:
        return self._backend.run(task, self._block, vectors, self._frame, *arguments, memory=self._memory, **options)

    def _labels(self, results: Iterator[tuple[Any, Any]]) -> np.ndarray:
        return _filled(np.empty(len(self._block.scale), np.int32), results)


class _Rough:
    def __init__(self, backend: ShardedBackend, block: Block, weights: np.ndarray, frame: Frame) -> None:
        self._backend, self._block, self._weights, self._frame = backend, block, weights, frame
        self._memory: dict = {}

    def pull(self, centres: np.ndarray, m: float) -> tuple[Pull, np.ndarray]:
        everyone, unsure = np.arange(len(self._weights)), []

        def pulls() -> Iterator[Pull]:
            for positions, (pull, rows) in self._backend.run(
                tasks.rough_pull, self._block, [self._weights], self._frame, centres, m, memory=self._memory
            ):
                unsure.append(everyone[positions][rows])
                yield pull

        return total_pull(pulls()), np.concatenate(unsure)


def on_host(block: Block) -> Block:
    return block._replace(values=Shards.of(block.values).read())


def _rows_for(out: np.ndarray) -> int:
    return max(_RESULT_FLOATS // out.shape[1], 1)


def _filled(out: np.ndarray, results: Iterator[tuple[Any, Any]]) -> np.ndarray:
    for positions, result in results:
        out[positions] = result
    return out
