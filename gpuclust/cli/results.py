"""The columns that each method adds to a table."""

from typing import Any

_SHOWN_MEMBERSHIPS = 3


def level_columns(model: Any, labels: Any, levels: list[int] | None) -> dict[str, Any]:
    """`cluster`, and for a tree's levels the larger clusters that hold it."""
    import numpy as np

    columns = {"cluster": labels}
    for level in levels or []:
        coarser = np.full(model.n_clusters_ + 1, -1, np.int32)
        coarser[model.labels_] = model.cut(level)
        columns[f"cluster_{level}"] = coarser[labels]
    return columns


def own_columns(model: Any, X: Any) -> dict[str, Any]:
    """For the rows that it was fitted on."""
    if hasattr(model, "probabilities_"):
        return {"probability": model.probabilities_, "outlier_score": model.outlier_scores_}
    if not hasattr(model, "cluster_centers_") or X.ndim == 1:
        return {}
    return {"distance": model.assign(X).distances} | membership_columns(model, X)


def membership_columns(model: Any, X: Any) -> dict[str, Any]:
    """The share in the row's own cluster, then the next likeliest clusters with theirs."""
    if not hasattr(model, "top_memberships"):
        return {}
    clusters, shares = model.top_memberships(X, _SHOWN_MEMBERSHIPS)
    columns = {"membership": shares[:, 0].copy()}
    for place, rank in zip(range(1, clusters.shape[1]), ("second", "third"), strict=False):
        columns |= {f"{rank}_cluster": clusters[:, place].copy(), f"{rank}_membership": shares[:, place].copy()}
    return columns
