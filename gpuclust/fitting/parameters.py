"""Checks of parameters and of feature names, made before any work."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from gpuclust.sharding.shards import Shards


def require_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        wanted = "a positive integer" if least == 1 else f"an integer of at least {least}"
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
    return int(value)


def require_number(name: str, value: Any, zero: bool = False, other: str = "") -> float:
    """A finite positive number, or zero if `zero`. `other` names what else the caller accepts."""
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) < math.inf and (zero or value)):
        wanted = " or ".join(filter(None, [other, "zero" * zero, "a positive number"]))
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
    return float(value)


def distance_or_auto(name: str, value: Any) -> float | None:
    """None stands for "auto"."""
    return None if isinstance(value, str) and value == "auto" else require_number(name, value, True, "'auto'")


def require_choice(name: str, value: Any, *choices: str | None) -> None:
    if not (isinstance(value, str | None) and value in choices):
        raise ValueError(f"{name} must be {', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}, not {value!r}")


def require_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")


def require_enough_rows(k: int | None, n: int) -> None:
    if k is not None and k > n:
        raise ValueError(f"n_clusters={k} is more than the rows of X (n_samples={n})")


def as_random_state(seed: Any) -> np.random.RandomState:
    return (
        np.random.RandomState(seed.bit_generator) if isinstance(seed, np.random.Generator) else check_random_state(seed)
    )


def check_features(estimator: BaseEstimator | None, X: Any, values: Any, reset: bool = True) -> None:
    """Record the width and column names of X, or compare them with the recorded ones.

    `values` is X as an array. With no estimator, this only refuses unusable names.
    """
    if estimator is not None or hasattr(X, "columns"):
        target = BaseEstimator() if estimator is None else estimator
        validate_data(target, X if hasattr(X, "columns") else _shaped(values), skip_check_array=True, reset=reset)


def _shaped(values: Any) -> Any:
    return np.broadcast_to(0, values.shape) if isinstance(values, Shards) else values


def usable_centres(estimator: Any) -> np.ndarray:
    """`cluster_centers_` as the backends need it: users replace it, and joblib maps it read-only."""
    centres = np.require(estimator.cluster_centers_, np.float64, ["C", "W", "E"])
    if centres.ndim != 2 or centres.shape[1] != estimator.n_features_in_ or not np.isfinite(centres).all():
        raise ValueError(f"cluster_centers_ must be finite rows of {estimator.n_features_in_} features")
    return centres
