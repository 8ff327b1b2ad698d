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
    from gpuclust.hierarchy.agglomerative import AgglomerativeClustering
    from gpuclust.hierarchy.divisive import DivisiveClustering
    from gpuclust.hierarchy.linkages import linkage
    from gpuclust.loading import load
    from gpuclust.pairwise import pairwise_distances
    from gpuclust.partitional.ecf import ECFMeans
    from gpuclust.partitional.fuzzy import FuzzyCMeans
    from gpuclust.partitional.kmeans import KMeans
    from gpuclust.partitional.medoids.estimator import KMedoids
    from gpuclust.partitional.minibatch import MiniBatchKMeans
    from gpuclust.partitional.qt import QTClustering
    from gpuclust.report.dendrogram import plot_dendrogram
    from gpuclust.report.page import write_report
    from gpuclust.report.summary import summarize
    from gpuclust.report.sweep import sweep
    from gpuclust.validity.cophenetic import cophenetic_correlation
    from gpuclust.validity.dispersion import calinski_harabasz_score, davies_bouldin_score
    from gpuclust.validity.dunn import cluster_widths, dunn_index
    from gpuclust.validity.silhouette import silhouette_samples, silhouette_score

__version__ = "0.3.0"
__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "AgglomerativeClustering",
    "DegenerateClusteringWarning",
    "DeviceError",
    "DivisiveClustering",
    "ECFMeans",
    "FuzzyCMeans",
    "KMeans",
    "KMedoids",
    "MeanShift",
    "MiniBatchKMeans",
    "QTClustering",
    "RegionGrowing",
    "calinski_harabasz_score",
    "cluster_widths",
    "cophenetic_correlation",
    "davies_bouldin_score",
    "deduplicate",
    "dunn_index",
    "linkage",
    "load",
    "pairwise_distances",
    "plot_dendrogram",
    "silhouette_samples",
    "silhouette_score",
    "summarize",
    "sweep",
    "write_report",
]

# Imported on first use: scikit-learn and numba take a second, which `gpuclust --help` should not.
_HOMES = {
    "DBSCAN": "gpuclust.density.dbscan",
    "HDBSCAN": "gpuclust.density.hdbscan",
    "KMeans": "gpuclust.partitional.kmeans",
    "KMedoids": "gpuclust.partitional.medoids.estimator",
    "FuzzyCMeans": "gpuclust.partitional.fuzzy",
    "ECFMeans": "gpuclust.partitional.ecf",
    "MiniBatchKMeans": "gpuclust.partitional.minibatch",
    "MeanShift": "gpuclust.density.mean_shift",
    "QTClustering": "gpuclust.partitional.qt",
    "RegionGrowing": "gpuclust.density.region_growing",
    "deduplicate": "gpuclust.density.dedup",
    "pairwise_distances": "gpuclust.pairwise",
    "AgglomerativeClustering": "gpuclust.hierarchy.agglomerative",
    "DivisiveClustering": "gpuclust.hierarchy.divisive",
    "load": "gpuclust.loading",
    "summarize": "gpuclust.report.summary",
    "write_report": "gpuclust.report.page",
    "sweep": "gpuclust.report.sweep",
    "linkage": "gpuclust.hierarchy.linkages",
    "plot_dendrogram": "gpuclust.report.dendrogram",
    "calinski_harabasz_score": "gpuclust.validity.dispersion",
    "davies_bouldin_score": "gpuclust.validity.dispersion",
    "cluster_widths": "gpuclust.validity.dunn",
    "dunn_index": "gpuclust.validity.dunn",
    "cophenetic_correlation": "gpuclust.validity.cophenetic",
    "silhouette_samples": "gpuclust.validity.silhouette",
    "silhouette_score": "gpuclust.validity.silhouette",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
