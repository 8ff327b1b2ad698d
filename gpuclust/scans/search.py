"""Exact searches from every row to a set of points."""

import math

import numpy as np

from gpuclust.backends.protocol import Backend, Block, Frame, Kind, Screen
from gpuclust.data.rows import Rows

_FRAME_ROWS = 64


class Search:
    """Rows screened once for many searches.

    The points searched must be rows, means of rows, or no larger than `reach` in any coordinate.
    """

    def __init__(self, rows: Rows, reach: float = 0.0) -> None:
        self.rows = rows
        backend = rows.backend
        rows.budget.claim(backend.screen_bytes(rows.block), "the search index", "use fewer rows at a time")
        self._frame = frame_for(rows, reach)
        self.screen = backend.screen(rows.block, self._frame, rows.budget.spare)

    def nearest(self, centres: np.ndarray, exclude: np.ndarray | None = None) -> np.ndarray:
        """Each row's nearest centre, other than centre `exclude[row]` if given."""
        return _nearest(self.rows.backend, self.screen, centres, exclude)

    def gains(self, candidates: np.ndarray, closest: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted error that each candidate would save by itself, and `closest` with all of them added."""
        backend = self.rows.backend
        # Integer savings add up alike in any order. None can exceed the whole error.
        unit = 2.0**61 / max(float((closest * weights).sum()), 1e-280)
        saved, lowered = self.screen.gains(*map(backend.to_device, (candidates, closest, weights * unit)))
        return backend.to_host(saved) / unit, backend.to_host(lowered)

    def nearest_from(self, points: np.ndarray, centres: np.ndarray, exclude: np.ndarray | None = None) -> np.ndarray:
        """`nearest`, from a few other points instead of from the rows."""
        backend = self.rows.backend
        block = Block(backend.to_device(points), Kind.FLOAT64, backend.full(len(points), 1.0, np.float64))
        return _nearest(backend, backend.screen(block, self._frame, self.rows.budget.spare), centres, exclude)


def _nearest(backend: Backend, screen: Screen, centres: np.ndarray, exclude: np.ndarray | None) -> np.ndarray:
    if exclude is not None and len(centres) < 2:
        raise ValueError("excluding a centre needs at least two")
    excluded = None if exclude is None else backend.to_device(exclude)
    return backend.to_host(screen.nearest(backend.to_device(centres), excluded))


def frame_for(rows: Rows, reach: float) -> Frame:
    """A frame near most rows. It sets how much a screen prunes, never the answer."""
    count = min(rows.n, _FRAME_ROWS)
    sample = rows.take(np.arange(count) * rows.n // count)
    remoteness = np.abs(sample - sample.mean(axis=0)).max(axis=1)
    origin = sample[np.argsort(remoteness)[: count - count // 4]].mean(axis=0)  # leaves out any outliers
    largest = max(float(rows.extent.columns.max()), reach, 1e-100)
    return Frame(origin, 2.0 ** (40 - math.frexp(largest)[1]))
