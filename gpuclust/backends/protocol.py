"""What a backend provides, and the arithmetic that every backend repeats bit for bit.

A row's **value** is its stored numbers widened to float64, times the row's `scale`.

The **exact distance** from a row to a point is the float64 sum of squared differences, with no
fused multiply-add, in one fixed order. Up to `SHORT_ROW` columns it runs left to right. Beyond that,
term j is added to partial sum j % 32, and the 32 partial sums are folded in halves. Every decision
equals the one this distance gives, with ties to the lowest index.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from gpuclust.backends.fuzzy import Pull, RoughSteps
from gpuclust.backends.queries import Join
from gpuclust.backends.swaps import Floors

Array: TypeAlias = Any  # a C-contiguous array in the backend's own memory

SHORT_ROW = 16
LARGEST_VALUE = 1e140  # sums of squares of anything larger could overflow float64
SHIFT_UNIT = 2**32  # the tolerance, in the integer units that the centres' total shift is counted in


class Kind(IntEnum):
    """How the numbers of a row are stored. The two 16-bit floats travel as their uint16 bits."""

    FLOAT32 = 0
    FLOAT64 = 1
    FLOAT16 = 2
    BFLOAT16 = 3
    INT8 = 4
    UINT8 = 5


def stored_as(values: np.ndarray, kind: Kind) -> np.ndarray:
    """Numbers that `kind` can hold exactly, in the form that a block stores them."""
    if kind == Kind.BFLOAT16:
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    stored = values.astype(kind.name.lower())
    return stored.view(np.uint16) if kind == Kind.FLOAT16 else stored


def floats_of(stored: np.ndarray, kind: Kind) -> np.ndarray:
    """The reverse of `stored_as`, as float32 or float64. It may be `stored` itself."""
    if kind == Kind.BFLOAT16:
        return (stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    numbers = stored.view(np.float16) if kind == Kind.FLOAT16 else stored
    return numbers if kind == Kind.FLOAT64 else numbers.astype(np.float32, copy=False)


class Formula(IntEnum):
    """The built-in distances. Cosine and correlation are `HALF_SQEUCLIDEAN` on unit rows."""

    EUCLIDEAN = 0
    SQEUCLIDEAN = 1
    HALF_SQEUCLIDEAN = 2
    MANHATTAN = 3
    CHEBYSHEV = 4
    MINKOWSKI = 5
    HAMMING = 6
    JACCARD = 7


class Weighting(IntEnum):
    """A row's weight, from its exact distance s to a point and a limit."""

    FLAT = 0  # 1 if s <= limit, else 0
    GAUSSIAN = 1  # exp(-s / (2 limit))


class Fold(IntEnum):
    SUM = 0
    MAX = 1
    MIN = 2


class Reduction(NamedTuple):
    """Folds a tile of distances to one number for each run of rows and each run of columns."""

    fold: Fold
    row_starts: np.ndarray  # int64 on the host, from 0 to the number of rows
    column_starts: np.ndarray


class Block(NamedTuple):
    """Rows in a backend's memory."""

    values: Array  # (n, d)
    kind: Kind
    scale: Array  # (n,) float64

    def slice(self, start: int, stop: int) -> "Block":
        return Block(self.values[start:stop], self.kind, self.scale[start:stop])

    def gather(self, indices: np.ndarray) -> "Block":
        """A copy of the rows at host `indices`."""
        return Block(self.values.take(indices, axis=0), self.kind, self.scale.take(indices, axis=0))


class Extent(NamedTuple):
    """The range of a block's values. NaN counts as infinity."""

    columns: np.ndarray  # (d,) the largest magnitude in each column
    faintest: float  # the least of the rows' largest magnitudes, among non-zero rows; else infinity


class Frame(NamedTuple):
    """Screens see (value - origin) * zoom, which is small near the data and safe to square in float32."""

    origin: np.ndarray  # (d,) float64
    zoom: float  # a power of two that keeps every row and centre under 2**41


class FixedPoint(NamedTuple):
    """Sums as integers, which add up to the same total in any order.

    A term t of column j becomes `limbs` digits: the first is rint(t * scales[j]), and each further
    one is the rint of the remainder times `radix`. Column d holds the weight itself.
    """

    scales: Array  # (d + 1,) powers of two
    radix: float
    limbs: int


class Tracker(Protocol):
    def assign(self, centres: Array) -> Array:
        """Each row's nearest centre (int32), valid until the next call. May reuse earlier calls' work."""


class Screen(Protocol):
    """A block prepared for exact searches among float64 points."""

    def tracker(self, k: int) -> Tracker: ...

    def nearest(self, centres: Array, exclude: Array | None = None) -> Array:
        """Each row's nearest centre, other than centre `exclude[row]` if given."""

    def gains(self, candidates: Array, closest: Array, worth: Array) -> tuple[Array, Array]:
        """What each candidate would save, and `closest` lowered to the nearest candidate's exact distance.

        The saving is the int64 sum of floor((closest - distance) * worth) over the rows it is closer to.
        """


class Backend(Protocol):
    name: str  # "cpu" or "cuda:N"

    def activate(self) -> AbstractContextManager[Any]:
        """The context that every other call needs."""

    def describe(self) -> str: ...

    def free_memory(self) -> int: ...

    def to_device(self, array: Any) -> Array: ...

    def prefetch(self, array: np.ndarray) -> Callable[[], Array]:
        """Start `to_device` beside other work. The result waits for the copy, and gives it."""

    def to_host(self, array: Array) -> np.ndarray:
        """On the CPU this is the array itself, not a copy."""

    def full(self, shape: int | tuple[int, ...], value: float, dtype: type) -> Array: ...

    def extent(self, block: Block) -> Extent: ...

    def take(self, block: Block, indices: Array) -> Array:
        """The values of the rows at int64 `indices`."""

    def own_distances(self, block: Block, centres: Array, labels: Array) -> Array:
        """The exact distance from each row to `centres[labels[row]]`."""

    def distances(self, x: Block, y: Block, formula: Formula, p: float, out: np.ndarray) -> None:
        """Fill the host matrix `out`, to 1e-5 relative. It is float32 only if that holds every stored value."""

    def reduce_distances(
        self, x: Block, y: Block, formula: Formula, p: float, precision: np.dtype, reductions: list[Reduction]
    ) -> list[np.ndarray]:
        """Reductions of one tile, in float64 on the host. `precision` is as the type of `distances`'s `out`.

        On the CPU it keeps to the calling thread.
        """

    def screen_bytes(self, block: Block) -> int:
        """The least memory that a screen of this block needs."""

    def screen(self, block: Block, frame: Frame, spare_bytes: Callable[[], int]) -> Screen:
        """`spare_bytes` tells, when asked, how much more memory the screen may take to go faster."""

    def join_bytes(self, x: Block, y: Block) -> int:
        """The least memory that a join of these blocks needs."""

    def join(self, x: Block, y: Block, frame: Frame, spare_bytes: Callable[[], int]) -> Join:
        """A screened join of x's rows with y's, whose keys are exact distances. y may be x."""

    def floors(self, block: Block, frame: Frame, formula: Formula, p: float, precision: np.dtype) -> Floors:
        """The screen for swaps among the block's rows. `precision` is as for `reduce_distances`."""

    def weighted_sums(
        self, block: Block, points: np.ndarray, weighting: Weighting, limit: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each host point, the float64 sums of weight * row and of weight, on the host.

        A flat weight is exact. The sums are the same across backends up to rounding.
        """

    def memberships(self, block: Block, centres: np.ndarray, m: float, out: np.ndarray) -> None:
        """Fill the (n, k) host matrix `out` with the rows' fuzzy memberships in the host's centres, in float64."""

    def fuzzy_pull(self, block: Block, weights: Array, centres: np.ndarray, m: float) -> Pull:
        """A step of fuzzy c-means in float64."""

    def rough_steps(self, block: Block, weights: Array, frame: Frame, spare_bytes: Callable[[], int]) -> RoughSteps: ...

    def move_rows(self, block: Block, weights: Array, fixed: FixedPoint, old: Array, new: Array, sums: Array) -> None:
        """Move each weighted row from `sums[old]` (none if negative) to `sums[new]`, then set old = new.

        `sums` is int64, of shape (k, limbs, d + 1).
        """

    def centroids(
        self, sums: Array, fixed: FixedPoint, previous: Array, unit: bool, tolerance: float
    ) -> tuple[Array, Array]:
        """The means, at length one if `unit`, and the int64 pair (empty clusters, total shift).

        A cluster with no weight, or with no direction, keeps its previous centre. A centre that moves
        by the exact distance s adds ceil(min(s / tolerance, 2) * SHIFT_UNIT), and at least 1, to the shift.
        """
