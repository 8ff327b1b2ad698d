"""Exact, fast clustering on NVIDIA GPUs and on the CPU.

Cheap low-precision screens with proven error bounds settle most comparisons, and float64 direct
differences settle the rest. docs/architecture.md describes the layers.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuclust.exceptions import DegenerateClusteringWarning, DeviceError

if TYPE_CHECKING:
    from gpuclust.density.dbscan import DBSCAN
    from gpuclust.density.dedup import deduplicate
    from gpuclust.density.hdbscan import HDBSCAN
    from gpuclust.density.mean_shift import MeanShift
    from gpuclust.density.region_growing import RegionGrowing
    from gpuclust.pairwise import pairwise_distances
    from gpuclust.partitional.kmeans import KMeans
    from gpuclust.partitional.qt import QTClustering

__version__ = "0.2.0"
__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "DegenerateClusteringWarning",
    "DeviceError",
    "KMeans",
    "MeanShift",
    "QTClustering",
    "RegionGrowing",
    "deduplicate",
    "pairwise_distances",
]

# Imported on first use: scikit-learn and numba take a second, which `gpuclust --help` should not.
_HOMES = {
    "DBSCAN": "gpuclust.density.dbscan",
    "HDBSCAN": "gpuclust.density.hdbscan",
    "KMeans": "gpuclust.partitional.kmeans",
    "MeanShift": "gpuclust.density.mean_shift",
    "QTClustering": "gpuclust.partitional.qt",
    "RegionGrowing": "gpuclust.density.region_growing",
    "deduplicate": "gpuclust.density.dedup",
    "pairwise_distances": "gpuclust.pairwise",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
