"""Opens saved models."""

import os
from typing import Any

import gpuclust
from gpuclust.fitting.archive import read_archive
from gpuclust.fitting.model import Model


def load(path: str | os.PathLike, device: str = "auto") -> Any:
    """The estimator that `save` wrote. Nothing in the file is run, and any machine can open it.

    `device` replaces the saved one, which belonged to another machine.

    Examples
    --------
    >>> import tempfile, gpuclust
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gpuclust.KMeans(2, init=[[0], [9]]).fit([[0], [1], [9]]).save(f"{folder}/model.npz")
    ...     gpuclust.load(f"{folder}/model.npz").predict([[7]]).tolist()
    [1]
    """
    contents = read_archive(path)
    if "checkpoint" in contents:
        raise ValueError(f"{path} is a checkpoint, and not a saved model: fit again with it, and then save")
    name = contents.get("estimator")
    kind = getattr(gpuclust, name) if name in gpuclust.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise ValueError(f"{path} holds no estimator that this gpuclust knows ({name!r}): it may need an upgrade")
    try:
        model = kind(**contents["parameters"] | {"device": device})
        model._restore(contents["state"])
    except (TypeError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or from a newer gpuclust ({error})") from error
    return model
