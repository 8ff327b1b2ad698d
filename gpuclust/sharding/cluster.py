"""The schedule for Dask: each task goes to the worker that holds its chunk, and the span's state stays there.

If a worker dies, Dask makes its chunks again and repeats its tasks, which find no state and start afresh.
"""

import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.protocol import Backend, Block, Kind
from gpuclust.backends.selection import select_backend
from gpuclust.sharding.shards import Shards, Span, select, spilled
from gpuclust.sharding.streaming import span_key
from gpuclust.sharding.tasks import Site

_STATES: dict[str, dict[Any, dict[str, Any]]] = {}  # on a worker: by call into the library, then by screen and span


def persisted(array: Any, numbers: np.dtype) -> Shards:
    """A 2-d Dask array's rows, in its cluster's memory. With no cluster they are computed here, once, into a file."""
    try:
        from distributed import futures_of, get_client

        client = get_client()
    except (ImportError, ValueError):
        return Shards.of(spilled(np.asarray(chunk) for chunk in array.rechunk({1: -1}).blocks.ravel()), numbers)
    held = client.persist(array.rechunk({1: -1}))
    futures = {future.key: future for future in futures_of(held)}
    parts = tuple(futures[key] for (key,) in held.__dask_keys__())
    return Shards(parts, np.cumsum([0, *held.chunks[0]]), array.shape[1], numbers, range(len(array)), client, array)


def needs_its_cluster(array: Any) -> bool:
    """Whether it cannot be computed again once the cluster has closed."""
    from distributed import futures_of

    return bool(futures_of(array))


class _Order(NamedTuple):
    """What a worker needs to make a `Site` of a chunk."""

    rows: slice | np.ndarray
    numbers: np.dtype
    kind: Kind
    scale: np.ndarray | None  # None stands for ones
    size: int
    device: str
    call: str
    key: Any  # of its state, if it has one
    share: float  # of a worker's rows
    cap: int | None


def _backend_for(chunk: Any, device: str) -> Backend:
    return select_backend(device, chunk.device.id if hasattr(chunk, "get") and device != "cpu" else None)


def _site(chunk: Any, order: _Order, backend: Backend, state: dict[str, Any]) -> Site:
    def rows(some: slice | np.ndarray) -> Any:
        values = select(chunk, some, order.numbers)
        return values.get() if backend.name == "cpu" and hasattr(values, "get") else values

    at_hand = (backend.name == "cpu") != hasattr(chunk, "get")
    cost = 0 if at_hand else order.size * chunk.shape[1] * order.numbers.itemsize
    room = min(backend.free_memory() // 2, order.cap or 2**62)
    return Site(
        backend,
        order.kind,
        np.ones(order.size) if order.scale is None else np.array(order.scale),
        lambda: backend.to_device(rows(order.rows)),
        lambda some: rows(some + order.rows.start),  # type: ignore[union-attr]
        cost,
        state,
        int(room * order.share) if order.key else 0,
    )


def _writable(value: Any) -> Any:
    """Arrays arrive read-only, and the compiled loops are built for ordinary ones."""
    if isinstance(value, np.ndarray):
        return np.require(value, requirements=["C", "W", "A"])
    if isinstance(value, tuple):
        parts = map(_writable, value)
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return value


class _Parcel:
    """Dask would otherwise look through these values for its own keys and tasks."""

    def __init__(self, *contents: Any) -> None:
        self.contents = contents


def _run(parcel: _Parcel, shared: _Parcel, *chunks: Any) -> Any:
    task, orders, own = parcel.contents
    first = orders[0]
    state = _STATES.setdefault(first.call, {}).setdefault(first.key, {}) if first.key else {}
    backend = state["backend"] = state.get("backend") or _backend_for(chunks[0], first.device)
    with backend.activate():
        sites = [order and _site(chunk, order, backend, state) for chunk, order in zip(chunks, orders, strict=True)]
        return task(*sites, *_writable(own + shared.contents))


def _device_name(device: str) -> str:
    return select_backend(device).name


def _forget(call: str) -> None:
    _STATES.pop(call, None)


def _same(value: Any) -> Any:
    return value


@contextmanager
def large_arguments() -> Iterator[None]:
    with warnings.catch_warnings():  # scattering them, as it advises, would lose them with a worker
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


class Cluster:
    """As `Streaming`. `cap` is for each worker."""

    def __init__(self, client: Any, device: str, cap: int | None) -> None:
        self._client, self._device, self._cap, self._call = client, device, cap, uuid.uuid4().hex
        self.name = client.submit(_device_name, device, pure=False).result()
        self.workers = max(len(client.nthreads()), 1)

    def run(
        self,
        task: Callable[..., Any],
        block: Block,
        vectors: Sequence[np.ndarray],
        arguments: Sequence[Any],
        memory: dict | None = None,
        most: int | None = None,
        sifts: bool = False,
    ) -> Iterator[tuple[Any, Any]]:
        values, name = block.values, None if memory is None else memory.setdefault("name", uuid.uuid4().hex)
        spans = [piece for span in values.spans() for piece in span.cut(most or span.size)]
        with large_arguments():
            shared: Any = _Parcel(*arguments)
            if len(spans) > 2 * self.workers:  # they go to the cluster once, and not with each task
                shared = self._client.submit(_same, shared, pure=False)
            jobs = [
                self._client.submit(
                    _run,
                    _Parcel(
                        task, [self._order(block, span, name)], tuple(vector[span.positions] for vector in vectors)
                    ),
                    shared,
                    values.parts[span.part],
                    key=f"{task.__name__}-{uuid.uuid4().hex}",
                )
                for span in spans
            ]
        return zip((span.positions for span in spans), self._results(jobs), strict=True)

    def run_pairs(self, task: Callable[..., Any], jobs: Sequence[tuple[Block, Block | None, Any]]) -> Iterator[Any]:
        started = []
        for *sides, arguments in jobs:
            chunks, orders = zip(*((None, None) if side is None else self._sent(side) for side in sides), strict=True)
            with large_arguments():
                started.append(
                    self._client.submit(_run, _Parcel(task, orders, arguments), _Parcel(), *chunks, pure=False)
                )
        return self._results(started)

    def forget(self) -> None:
        self._client.run(_forget, self._call, on_error="ignore")

    def _results(self, jobs: list[Any]) -> Iterator[Any]:
        step = 8 * self.workers
        while jobs:
            batch, jobs[:step] = jobs[:step], []
            yield from self._client.gather(batch)

    def _sent(self, block: Block) -> tuple[Any, _Order]:
        """A block of one span. Rows that are not on the cluster go with their task."""
        values, (span,) = block.values, block.values.spans()
        if values.client is not None:
            return values.parts[span.part], self._order(block, span, None)
        return values.load(span), self._order(block, span, None)._replace(
            rows=slice(0, span.size), numbers=values.dtype
        )

    def _order(self, block: Block, span: Span, name: str | None) -> _Order:
        scale, values = block.scale[span.positions], block.values
        key = name and span_key(span) and (name, span_key(span))
        share = min(self.workers * span.size / len(values), 1)
        scale = None if (scale == 1).all() else scale
        return _Order(
            span.rows, values.numbers, block.kind, scale, span.size, self._device, self._call, key, share, self._cap
        )
