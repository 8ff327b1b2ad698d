"""A user's metric, and the conversion between its distances and the keys that joins compare."""

import math
import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.protocol import Formula
from gpuclust.scans.distances import FORMULAS, canonical_metric


class Metric(NamedTuple):
    name: str  # a key of FORMULAS, "precomputed" or "function"
    p: float = 2.0
    function: Callable[[np.ndarray, np.ndarray], float] | None = None

    @property
    def squared(self) -> bool:
        """Whether its keys are squared Euclidean distances."""
        return self.name in FORMULAS and FORMULAS[self.name] <= Formula.HALF_SQEUCLIDEAN

    def distances(self, keys: Any) -> Any:
        if FORMULAS.get(self.name) == Formula.HALF_SQEUCLIDEAN:
            return np.where(keys < math.inf, np.minimum(keys / 2, 2.0), math.inf)
        return np.sqrt(keys) if self.name == "euclidean" else keys

    def stretched(self, keys: np.ndarray, factor: float) -> np.ndarray:
        """The keys of distances `factor` times as long."""
        return keys * (factor * factor if self.name == "euclidean" else factor)

    def limit(self, distance: float) -> float:
        """The greatest key within `distance`."""
        if FORMULAS.get(self.name) == Formula.HALF_SQEUCLIDEAN:
            return 2 * distance if distance < 2 else 8.0  # opposite rows may round to just over 4
        return greatest_key(lambda key: math.sqrt(key) <= distance) if self.name == "euclidean" else float(distance)


def resolve_metric(metric: Any, options: Mapping[str, Any] | None = None, p: float | None = None) -> Metric:
    """From scikit-learn's `metric`, `metric_params` and `p`."""
    if not (options is None or isinstance(options, Mapping)):
        raise ValueError(f"metric_params must be a dict, not {options!r}")
    options = dict(options or {})
    if callable(metric):
        return Metric("function", function=partial(metric, **options))
    power = options.pop("p", 2.0 if p is None else p) if metric == "minkowski" else 2.0
    name = metric if metric == "precomputed" else canonical_metric(metric, power)
    if options:
        raise ValueError(f"metric={metric!r} takes no {', '.join(map(repr, options))} in metric_params")
    return Metric(name, float(power))


def greatest_key(passes: Callable[[float], bool]) -> float:
    """The greatest finite float64 that passes a test which zero passes, and which fails from some point on."""

    def number(bits: int) -> float:
        return struct.unpack("<d", struct.pack("<q", bits))[0]

    low, high = 0, 0x7FF0 << 48  # positive floats are ordered as their bits are
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if passes(number(middle)) else (low, middle)
    return number(low)
