"""A fit's progress, kept in a file from which a killed run goes on."""

import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust.data.rows import Rows
from gpuclust.fitting.archive import digest, read_archive, write_archive
from gpuclust.fitting.parameters import as_random_state
from gpuclust.io.files import check_outputs
from gpuclust.scans.sums import label_means

WORK_A_WRITE = 20  # a write waits until the work since the last one has taken this many times as long
_GROUPS = 16
_PLACEMENT = ("device", "max_memory", "verbose", "checkpoint")


class Checkpoint:
    """Named entries. With no path, it holds and writes nothing."""

    def __init__(self, path: str | os.PathLike | None = None) -> None:
        self._path, self._due = path, 0.0
        self._contents: dict[str, Any] = {"entries": {}}

    @classmethod
    def open(cls, model: Any, rows: Rows, weights: np.ndarray) -> tuple["Checkpoint", np.random.RandomState]:
        """The model's checkpoint, and its generator. With no seed given, the file keeps one."""
        path, seed = model.checkpoint, model.random_state
        if path is None:
            return cls(), as_random_state(seed)
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be a path or None, not {path!r}")
        check_outputs([(Path(path), [Path(path).suffix.lower()])], [])
        given = model.get_params(deep=False).items()
        parameters = {name: getattr(value, "__qualname__", value) for name, value in given if name not in _PLACEMENT}
        identity = {name: digest(value) for name, value in parameters.items()}
        identity = {"estimator": type(model).__name__, "data": _fingerprint(rows, weights)} | identity
        self = cls(path)
        if not Path(path).exists():
            self._contents |= {"checkpoint": identity, "seed": int(np.random.default_rng().integers(2**31))}
            self._write()
        else:
            self._contents = read_archive(path)
            if "checkpoint" not in self._contents:
                raise ValueError(f"{path} is a saved model, and not a checkpoint")
            if other := [name for name in identity if self._contents["checkpoint"].get(name) != identity[name]]:
                raise self._refusal(other[0])
        return self, as_random_state(self._contents["seed"] if seed is None else seed)

    def require_same(self, name: str, value: Any) -> None:
        """For what only the fit can work out, such as the centres that a function gives."""
        if self._path is not None and self._contents["checkpoint"].setdefault(name, own := digest(value)) != own:
            raise self._refusal(name)

    def _refusal(self, name: str) -> ValueError:
        cause = "other data" if name == "data" else f"another {name}"
        return ValueError(f"the checkpoint {self._path} is from a fit with {cause}: delete it, or use another path")

    def get(self, name: str) -> dict[str, Any] | None:
        return self._contents["entries"].get(name)

    def put(self, name: str, entry: Callable[[], dict[str, Any]], surely: bool = False) -> None:
        if self._path is not None and (surely or time.monotonic() >= self._due):
            self._contents["entries"][name] = entry()
            self._write()

    def _write(self) -> None:
        assert self._path is not None
        started = time.monotonic()
        write_archive(self._path, self._contents)
        self._due = time.monotonic() + WORK_A_WRITE * (time.monotonic() - started)


def _fingerprint(rows: Rows, weights: np.ndarray) -> str:
    """From each row's exact distance to one point, and from exact sums, which see each column at its own scale.

    Both are the same wherever the rows live.
    """
    random = np.random.default_rng(0)
    hashed = hashlib.sha256(rows.distances_to(random.uniform(-1, 1, (1, rows.d)) * rows.extent.columns).data)
    groups = random.integers(_GROUPS, size=rows.n, dtype=np.int32)
    hashed.update(label_means(rows, groups, np.zeros((_GROUPS, rows.d)), random.uniform(1, 2, rows.n)).data)
    hashed.update(weights.data)
    return hashed.hexdigest()
