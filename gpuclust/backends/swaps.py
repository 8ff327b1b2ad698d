"""The screen for k-medoids: a lower bound on what swapping a candidate in can do to the loss.

A row at distances a <= b from its two nearest medoids, and x from the candidate, changes the loss by
min(x - a, 0) whichever medoid leaves, and by clip(x, a, b) - a more if its own does (Schubert and
Rousseeuw, 2021). Both rise with x. So a *floor*, which is at most the true distance, gives a bound.

Each row also has a *reach*, at which its distances are cut off. That only lowers them further, and a
pair beyond it then adds nothing that is not in `Standing.removal`, so it need not be kept.
"""

from typing import NamedTuple, Protocol

import numpy as np


class Standing(NamedTuple):
    """The rows and their medoids, with distances cut off at each row's reach."""

    owners: np.ndarray  # (n,) int32: the nearest medoid's slot
    gaps: np.ndarray  # (n, 2): a and b
    removal: np.ndarray  # (k,) at most the change from losing each medoid to a candidate that is beyond every reach


class Lines(Protocol):
    """The floors from a batch of candidates to all the rows."""

    def bounds(self, standing: Standing, start: int, enough: float) -> np.ndarray:
        """The least change for each candidate from `start` on. It may end early, with one that is under `enough`."""

    def floors(self, t: int) -> np.ndarray:
        """A new float64 array of candidate t's floors."""


class Floors(Protocol):
    cost: float  # of `prepare`, in exact distances; zero if it keeps every pair, whatever the reach

    def prepare(self, order: np.ndarray, reach: np.ndarray, room: int) -> int:
        """Split the candidates `order` into batches, and return their size. Keeps what fits in `room` bytes."""

    def batch(self, number: int) -> Lines: ...
