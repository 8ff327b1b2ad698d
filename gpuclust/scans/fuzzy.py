"""The step of fuzzy c-means: rough for the rows where that is good enough, and in float64 for the rest."""

from itertools import chain

import numpy as np

from gpuclust.backends.fuzzy import Pull, RoughSteps, doubt, total_pull
from gpuclust.backends.protocol import SHORT_ROW, Frame, Kind
from gpuclust.data.memory import check_host_memory
from gpuclust.data.rows import Rows
from gpuclust.scans.search import frame_for

_LEAST_PULL = 2e-7  # a row; a rough step loses pulls under 2e-12, which must not add up to much of a centre's
LEAST_ROUGH_WORK = 1 << 26  # multiply-adds of a product; under this a rough step would save a millisecond at most
_GATHER_FLOATS = 1 << 22


class FuzzySteps:
    """`weights` come from `summable_weights`, and `reach` is as for `Search`. With `precise`, no step is rough."""

    def __init__(self, rows: Rows, k: int, weights: np.ndarray, reach: float, precise: bool) -> None:
        self._rows, backend = rows, rows.backend
        self._weights = backend.to_device(weights)
        origin, zoom = frame_for(rows, reach)
        self._frame = Frame((origin * zoom).astype(np.float32).astype(np.float64) / zoom, zoom)
        self._rough: RoughSteps | None = None
        long = rows.d > SHORT_ROW and rows.n * rows.d * k >= LEAST_ROUGH_WORK
        if long and not precise and rows.block.kind != Kind.FLOAT64:
            self._rough = backend.rough_steps(rows.block, self._weights, self._frame, rows.budget.spare)

    @property
    def rough(self) -> bool:
        return self._rough is not None

    def pull(self, centres: np.ndarray, m: float) -> Pull:
        rows, backend, (origin, zoom) = self._rows, self._rows.backend, self._frame
        if self._rough is None or doubt(m, 0.0)[0] >= 1:
            return backend.fuzzy_pull(rows.block, self._weights, centres, m)
        framed, unsure = self._rough.pull(centres, m)
        step = max(_GATHER_FLOATS // rows.d, 1)
        rough = Pull(framed.rows / zoom + np.outer(framed.weights, origin), framed.weights, framed.cost / zoom**2)
        pieces = (unsure[first : first + step] for first in range(0, len(unsure), step))
        rest = (backend.fuzzy_pull(rows.block.gather(some), self._weights.take(some), centres, m) for some in pieces)
        total = total_pull(chain([rough], rest))
        if (faint := total.weights.min() < _LEAST_PULL * rows.n) or 2 * len(unsure) > rows.n:
            self._rough = None
        return self.pull(centres, m) if faint else total


def memberships(rows: Rows, centres: np.ndarray, m: float, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Those of a range of the rows, in float64."""
    block = rows.block.slice(start, rows.n if stop is None else stop)
    n, k = len(block.values), len(centres)
    check_host_memory(8 * n * k, f"a {n:,} x {k:,} matrix of memberships", "use top_memberships, or fewer rows")
    out = np.empty((n, k))
    rows.backend.memberships(block, centres, m, out)
    return out
