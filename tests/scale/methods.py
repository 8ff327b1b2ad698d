"""The methods that stream, each as a function from rows and options to everything that must not change."""

import numpy as np

import gpuclust as gc
from tests.density.textbook import clumps


def rows(n, d):
    return clumps(0, n, d).astype(np.float32)


def fitted(model, *names):
    def run(X, n, **options):
        fit = type(model)(**model.get_params() | options).fit(X)
        return [getattr(fit, name) for name in ("labels_", *names)] + list(fit.assign(X)[:2])

    return run


def weighted(X, n, **options):
    model = gc.KMeans(4, init="random", n_init=2, max_iter=3, random_state=0, **options)
    model.fit(X, sample_weight=np.arange(n) % 3)
    return [model.cluster_centers_, model.score(X), model.transform(X).round(3)]


def fuzzy(X, n, **options):
    model = gc.FuzzyCMeans(3, max_iter=3, random_state=0, **options).fit(X)
    return [model.labels_, model.m_, model.predict_proba(X), *model.top_memberships(X, 2)]


ON_DASK = {
    "k-means": fitted(gc.KMeans(5, random_state=0), "cluster_centers_", "inertia_", "n_iter_"),
    "cosine": fitted(gc.KMeans(3, metric="cosine", random_state=0), "cluster_centers_"),
    "weighted": weighted,
    "fuzzy": fuzzy,
    "ecf": fitted(gc.ECFMeans(2, 2, random_state=0), "run_labels_"),
    "dbscan": fitted(gc.DBSCAN(), "core_sample_indices_", "eps_", "components_"),
    "crowded dbscan": fitted(gc.DBSCAN(0.3, min_samples=40, metric="cosine"), "core_sample_indices_"),
    "manhattan dbscan": fitted(gc.DBSCAN(metric="manhattan"), "core_sample_indices_"),
    "dedup": lambda X, n, **options: [gc.deduplicate(X, 0.9, priority=np.arange(n) * 7 % 11, **options)],
}
STREAMED = ON_DASK | {
    "mini-batch": fitted(gc.MiniBatchKMeans(3, batch_size=30, max_iter=1, random_state=0), "cluster_centers_"),
    "bisecting": fitted(gc.DivisiveClustering(4, split="kmeans", random_state=0), "linkage_matrix_"),
    "sampled": fitted(gc.KMedoids(3, method="sampled", sample_size=25, n_samples=2, random_state=0), "medoid_indices_"),
    "indices": lambda X, n, **options: [
        index(X, np.arange(n) % 4 - 1, **options)
        for index in (gc.silhouette_score, gc.dunn_index, gc.davies_bouldin_score, gc.calinski_harabasz_score)
    ],
}


def assert_same(name, got, expected):
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol={"fuzzy": 1e-5, "indices": 1e-5, "weighted": 1e-5}.get(name, 0))
