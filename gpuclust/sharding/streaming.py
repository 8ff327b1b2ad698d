"""The schedule for one machine: the spans pass through one backend in turn, each copied while the last one computes."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gpuclust.backends.protocol import Backend, Block
from gpuclust.sharding.shards import Shards, Span
from gpuclust.sharding.tasks import Site

LEAST_ROWS = 32
_MOST_BYTES = 1 << 28  # of a span that is copied
_ROW_STATE = 128  # bytes of a GPU's vectors for each row


def span_key(span: Span) -> tuple[int, int, int] | None:
    return (span.part, span.rows.start, span.size) if isinstance(span.rows, slice) else None


def working_bytes(values: Shards, on_gpu: bool) -> int:
    """For each row of a span: the row, and on a GPU the next span's, two int8 copies and some vectors."""
    row = values.width * values.dtype.itemsize
    return 2 * row + 2 * (values.width + 64) + _ROW_STATE if on_gpu else row


class _State(dict):
    """A dict that can be referred to weakly."""


class Streaming:
    """`room` is the memory that it may use. A GPU has half of it for the spans in flight, and half for their state."""

    def __init__(self, backend: Backend, room: int) -> None:
        self.backend, self._on_gpu = backend, backend.name != "cpu"
        self._working, self._kept = (room // 2, room // 2) if self._on_gpu else (room // 4, room * 3 // 4)
        self._states: WeakValueDictionary[int, _State] = WeakValueDictionary()

    def most_rows(self, values: Shards) -> int:
        return max(
            min(self._working, 3 * _MOST_BYTES if self._on_gpu else _MOST_BYTES) // working_bytes(values, self._on_gpu),
            1,
        )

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
        """Each span's positions, with task(site, *its part of each vector, *arguments).

        `memory` holds the spans' states. A task that `sifts` needs no copy of the rows where there is a sieve.
        """
        values, ahead = Shards.of(block.values), None
        waiting = deque(self._cut(values, values.spans(), most))
        while waiting:
            span = waiting[0]
            try:
                site = ahead or self.site(block, span, memory, sifts)
                ahead = self.site(block, waiting[1], memory, sifts) if self._on_gpu and len(waiting) > 1 else None
                result = task(site, *(vector[span.positions] for vector in vectors), *arguments)
            except MemoryError:
                if not self.shrink(span.size * working_bytes(values, self._on_gpu), span.size):
                    raise
                ahead, waiting = None, deque(self._cut(values, waiting, most))
                continue
            finally:
                site = None  # type: ignore[assignment]  # frees its rows before the next are placed
            yield waiting.popleft().positions, result

    def run_pairs(self, task: Callable[..., Any], jobs: Sequence[tuple[Block, Block | None, Any]]) -> Iterator[Any]:
        """task(site, other site or None, *arguments) for each job, whose blocks are each one span."""
        for x, y, arguments in jobs:
            sites = (side and self.site(side, side.values.spans()[0], None) for side in (x, y))
            yield task(*sites, *arguments)

    def shrink(self, failed: int, rows: int) -> bool:
        """After the device refused a span of these bytes, as when another process has taken its memory."""
        if rows <= LEAST_ROWS or not self._on_gpu:
            return False
        self._working, self._kept = min(self._working, failed) // 2, 0
        for state in self._states.values():
            state.clear()
        return True

    def site(self, block: Block, span: Span, memory: dict | None, sifts: bool = False) -> Site:
        backend, values, key = self.backend, Shards.of(block.values), span_key(span)
        state = _State() if memory is None or key is None else memory.setdefault(key, _State())
        self._states[id(state)] = state
        cost = 0 if values.is_view(span) and not self._on_gpu else span.size * values.width * values.dtype.itemsize
        allowance = 0 if memory is None else self._kept * span.size // len(values)
        needless = "block" in state or (sifts and "sieve" in state)
        fetch: Any = None if needless else backend.prefetch(values.load(span))

        def pick(rows: np.ndarray) -> np.ndarray:
            assert isinstance(span.rows, slice)
            return values.load(span._replace(rows=rows + span.rows.start))

        return Site(backend, block.kind, block.scale[span.positions], fetch, pick, cost, state, allowance)

    def _cut(self, values: Shards, spans: Sequence[Span], most: int | None) -> Iterator[Span]:
        for span in spans:
            whole = values.is_view(span) and not self._on_gpu
            yield from span.cut(min(span.size if whole else self.most_rows(values), most or span.size))
