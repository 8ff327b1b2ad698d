"""Exact, fast clustering on NVIDIA GPUs and on the CPU.

Cheap low-precision screens with proven error bounds settle most comparisons, and float64 direct
differences settle the rest. docs/architecture.md describes the layers.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuclust.exceptions import DegenerateClusteringWarning, DeviceError

if TYPE_CHECKING:
    from gpuclust.pairwise import pairwise_distances
    from gpuclust.partitional.kmeans import KMeans

__version__ = "0.1.0"
__all__ = ["DegenerateClusteringWarning", "DeviceError", "KMeans", "pairwise_distances"]

# Imported on first use: scikit-learn and numba take a second, which `gpuclust --help` should not.
_HOMES = {"KMeans": "gpuclust.partitional.kmeans", "pairwise_distances": "gpuclust.pairwise"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
