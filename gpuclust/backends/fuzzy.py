"""The step of fuzzy c-means, and when float32 is good enough for it.

With s a row's squared distance to a centre, and s1 the least of those, let r = s1 / s and p = 1 / (m - 1).
The row's membership is u = r^p / sum(r^p), and it pulls on the centre with u^m = r^p r / sum(r^p)^m. No r
exceeds 1, so no m can overflow this. A row on some centres is shared equally among them: there r is 1.

A *rough* step takes both of its matrix products to float32's precision, in a frame. A distance is then off by
about 2^-21 of the squared lengths that it came from, and p magnifies that. A row whose memberships this could
move by 1e-4 is left out, for a float64 step. What is left is noise that the sums over the rows average away.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np


class Pull(NamedTuple):
    """Float64 sums over some rows, on the host, each with its row's own weight."""

    rows: np.ndarray  # (k, d): of u^m * row
    weights: np.ndarray  # (k,): of u^m
    cost: float  # of u^m * s, over the centres too


def total_pull(pulls: Iterable[Pull]) -> Pull:
    """The sum, in float64 and in order, of at least one."""
    first = next(pulls := iter(pulls))
    rows, weights, cost = first.rows.astype(np.float64), first.weights.astype(np.float64), first.cost
    for pull in pulls:
        rows += pull.rows
        weights += pull.weights
        cost += pull.cost
    return Pull(rows, weights, cost)


class RoughSteps(Protocol):
    def pull(self, centres: np.ndarray, m: float) -> tuple[Pull, np.ndarray]:
        """The sums, in the frame, and the numbers of the rows that they leave out. The centres are on the host."""


def doubt(m: float, fog: float) -> tuple[float, float]:
    """A row of squared length q is left out if s1 <= share * (q + s1) + floor. `fog` is the error of framing it."""
    power = max(1 / (m - 1), 1.0)
    return power * 2.0**-21 / 1e-4, (1e3 * power * fog) ** 2
