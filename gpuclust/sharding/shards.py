"""Several arrays as one matrix, which is read only a span at a time."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np


class Span(NamedTuple):
    """Some rows of one part."""

    positions: slice | np.ndarray  # among the rows of the whole
    part: int
    rows: slice | np.ndarray  # in the part
    size: int

    def cut(self, most: int) -> Iterator["Span"]:
        count = -(-self.size // most)
        for start, stop in ((self.size * t // count, self.size * (t + 1) // count) for t in range(count)):
            yield Span(_within(self.positions, start, stop), self.part, _within(self.rows, start, stop), stop - start)


def _within(rows: slice | np.ndarray, start: int, stop: int) -> slice | np.ndarray:
    return slice(rows.start + start, rows.start + stop) if isinstance(rows, slice) else rows[start:stop]


def select(part: Any, rows: slice | np.ndarray, numbers: np.dtype) -> Any:
    """A part's rows as a block stores them. They are a view if they can be, and stay on a GPU if they are on one."""
    values = part[rows] if isinstance(rows, slice) or not hasattr(part, "get") else part.take(rows, axis=0)
    if hasattr(values, "get"):
        values = values if values.dtype == numbers and values.flags.c_contiguous else values.astype(numbers, order="C")
    else:
        values = np.ascontiguousarray(values, numbers)
    return values.view(np.uint16) if numbers.itemsize == 2 else values


def _on_host(part: Any, rows: slice | np.ndarray, numbers: np.dtype) -> np.ndarray:
    values = select(part, rows, numbers)
    return values if isinstance(values, np.ndarray) else values.get()


@dataclass(frozen=True)
class Shards:
    """It slices and takes rows as an array does, but lazily. With a Dask `client`, the parts are its futures."""

    parts: tuple[Any, ...]
    starts: np.ndarray  # of each part, and then the end
    width: int
    numbers: np.dtype  # the type that the parts are read as
    chosen: range | np.ndarray
    client: Any = None
    recipe: Any = None  # the Dask array that the futures came from
    ndim = 2

    @classmethod
    def of(cls, values: Any, numbers: np.dtype | None = None) -> "Shards":
        return values if isinstance(values, cls) else cls.joined([values], numbers or values.dtype)

    @classmethod
    def joined(cls, parts: list[Any], numbers: np.dtype) -> "Shards":
        starts = np.cumsum([0, *map(len, parts)])
        return cls(tuple(parts), starts, parts[0].shape[1], np.dtype(numbers), range(starts[-1]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.chosen), self.width

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint16) if self.numbers.itemsize == 2 else self.numbers

    @property
    def nbytes(self) -> int:
        return len(self) * self.width * self.numbers.itemsize

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, rows: slice) -> "Shards":
        return replace(self, chosen=self.chosen[rows])

    def take(self, indices: np.ndarray, axis: int = 0) -> "Shards":
        chosen = self.chosen
        return replace(self, chosen=np.add(indices, chosen.start) if isinstance(chosen, range) else chosen[indices])

    def lasting(self) -> "Shards":
        """The same rows, as the Dask array that they came from, which needs no futures of ours."""
        return replace(Shards.of(self.recipe, self.numbers), chosen=self.chosen)

    def spans(self) -> list[Span]:
        """One for each part that has any of the rows."""
        chosen, starts = self.chosen, self.starts
        if isinstance(chosen, range):
            edges = starts.clip(chosen.start, max(chosen.stop, chosen.start)).tolist()
            return [
                Span(slice(a - chosen.start, b - chosen.start), p, slice(a - int(starts[p]), b - int(starts[p])), b - a)
                for p in np.flatnonzero(np.diff(edges)).tolist()
                for a, b in [edges[p : p + 2]]
            ]
        owners = np.searchsorted(starts, chosen, "right") - 1
        order = np.argsort(owners, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(order) else []
        return [Span(some, int(p := owners[some[0]]), chosen[some] - starts[p], len(some)) for some in groups]

    def load(self, span: Span) -> np.ndarray:
        return _on_host(self.parts[span.part], span.rows, self.numbers)

    def is_view(self, span: Span) -> bool:
        """Whether loading the span copies nothing."""
        part = self.parts[span.part]
        plain = isinstance(part, np.ndarray) and part.flags.c_contiguous and part.dtype == self.numbers
        return plain and isinstance(span.rows, slice)

    def read(self) -> np.ndarray:
        """All the rows, on the host."""
        spans = self.spans()
        if self.client is None:
            pieces: Any = map(self.load, spans)
        else:
            jobs = [self.client.submit(_on_host, self.parts[s.part], s.rows, self.numbers, pure=False) for s in spans]
            pieces = (job.result() for job in jobs)
        if len(spans) == 1:
            return next(pieces)
        out = np.empty(self.shape, self.dtype)
        for span, piece in zip(spans, pieces, strict=True):
            out[span.positions] = piece
        return out


def spilled(pieces: Iterable[np.ndarray]) -> np.ndarray:
    """Rows, of the first piece's type, mapped from a temporary file that has no name and goes when they do."""
    count, kind = 0, None
    with tempfile.TemporaryFile() as file:
        for piece in pieces:
            kind, count = kind or (piece.dtype, piece.shape[1]), count + len(piece)
            try:
                file.write(np.ascontiguousarray(piece, kind[0]).view(np.uint8).data)
                file.flush()
            except OSError as error:
                raise OSError(f"cannot put the rows in {tempfile.gettempdir()} ({error}): set TMPDIR") from error
        assert kind is not None
        return np.memmap(file, kind[0], "r", shape=(count, kind[1]))


def is_mapped(values: Any) -> bool:
    """Whether the rows are in a file, and not in memory."""
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap | Shards)
