"""The models in `saved/`, which every later release must open.

`python -m tests.files.saved` adds those that the current format version lacks. It never replaces one.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

import gpuclust as gc
from gpuclust.fitting.archive import VERSION

FOLDER = Path(__file__).with_name("saved")
_GRID = np.arange(48)[:, None]
_ALL = (_GRID % 3 * np.array([9, -7, 5]) + _GRID * np.array([7, 11, 13]) % 17 / 8 + 1).astype(np.float32)
X, NEW = _ALL[:36], np.vstack([_ALL[36:], [[90, 0, 0]]]).astype(np.float32)
MODELS = {
    "kmeans": gc.KMeans(3, random_state=np.random.RandomState(0)),
    "mini-batch": gc.MiniBatchKMeans(3, batch_size=8, random_state=0),
    "fuzzy": gc.FuzzyCMeans(3, init=X[:3], metric="cosine"),
    "ecf": gc.ECFMeans(4, 5, random_state=np.random.default_rng(0)),
    "kmedoids": gc.KMedoids(3, metric="minkowski", metric_params={"p": np.inf}, init=[0, 1, 2]),
    "kmedoids-precomputed": gc.KMedoids(3, metric="precomputed", method="pam"),
    "dbscan": gc.DBSCAN(2, min_samples=3),
    "hdbscan": gc.HDBSCAN(4, store_centers="both"),
    "qt": gc.QTClustering(4),
    "mean-shift": gc.MeanShift(3, cluster_all=False),
    "region-growing": gc.RegionGrowing(3, connectivity=sparse.eye_array(36, k=3)),
    "agglomerative": gc.AgglomerativeClustering("auto", max_clusters=5),
    "diana": gc.DivisiveClustering(3),
    "bisecting": gc.DivisiveClustering(3, split="kmeans", random_state=0),
}


def rows_for(model, rows):
    return cdist(rows, X) if model.metric == "precomputed" else pd.DataFrame(rows, columns=list("xyz"))


def behaviour(model):
    """Everything that a user can get from it, as JSON."""
    new = rows_for(model, NEW)
    results = {name: getattr(model, name, None) for name in dir(model) if name[0] != "_" and name[-1] == "_"}
    results |= model.assign(new)._asdict()
    results |= {
        name: getattr(model, name)(new) for name in ("predict", "predict_proba", "transform") if hasattr(model, name)
    }
    calls = {"cut": 2, "dbscan_clustering": 2, "fuzzy_outliers": 0.5}
    results |= {name: getattr(model, name)(value) for name, value in calls.items() if hasattr(model, name)}
    results |= {"scores_": list(model.scores_.items())} if hasattr(model, "scores_") else {}
    return {name: np.asarray(value).tolist() for name, value in results.items() if value is not None}


if __name__ == "__main__":
    (folder := FOLDER / f"v{VERSION}").mkdir(parents=True, exist_ok=True)
    for name, model in MODELS.items():
        if not (path := folder / f"{name}.npz").exists():
            model.set_params(device="cpu").fit(rows_for(model, X)).save(path)
            path.with_suffix(".json").write_text(json.dumps(behaviour(model)) + "\n")
