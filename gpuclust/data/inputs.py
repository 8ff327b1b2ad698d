"""Turns whatever the user passed into a matrix of a storable kind, without copying it if possible."""

import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpuclust.backends.protocol import Kind, floats_of
from gpuclust.backends.selection import adopt_gpu_array
from gpuclust.data.memory import check_host_memory
from gpuclust.sharding.cluster import persisted
from gpuclust.sharding.shards import Shards

_KINDS = {kind.name.lower(): kind for kind in Kind}
_CONVERTED_AT_ONCE = 1 << 20  # bytes
_BITS_ONLY = (Kind.FLOAT16, Kind.BFLOAT16)


class Matrix(NamedTuple):
    """A 2-d NumPy or CuPy array in any layout, or `Shards`. It may be the user's own, so nothing writes to it."""

    values: Any
    kind: Kind
    name: str  # for messages
    fits_float32: bool  # whether the input was a float type of at most 32 bits

    @property
    def gpu(self) -> int | None:
        return None if isinstance(self.values, np.ndarray | Shards) else self.values.device.id

    def take(self, indices: np.ndarray) -> "Matrix":
        """A copy of some rows, in the same place."""
        if isinstance(self.values, Shards):
            return self._replace(values=self.values.take(indices).read())
        if self.gpu is None:
            return self._replace(values=np.ascontiguousarray(self.values[indices]))
        with self.values.device:
            return self._replace(values=self.values.take(indices, axis=0))

    def on_host(self) -> "Matrix":
        if isinstance(self.values, Shards):
            check_host_memory(self.values.nbytes, f"all of {self.name}", "use fewer rows")
            return self._replace(values=self.values.read())
        return self if self.gpu is None else self._replace(values=self.values.get())

    def floats(self) -> np.ndarray:
        """The numbers on the host, as float32 or float64."""
        return floats_of(self.on_host().values, self.kind)


def as_matrix(data: Any, name: str = "X") -> Matrix:
    if sparse.issparse(data):
        raise TypeError(f"{name} is sparse, but gpuclust needs dense rows: pass {name}.toarray()")
    if isinstance(data, str | os.PathLike):
        from gpuclust.io.rows import open_rows  # pyarrow is slow to import

        data = open_rows(Path(data))
    lazy = isinstance(data, Shards | getattr(sys.modules.get("dask.array"), "Array", Shards))
    if lazy and np.isnan(data.shape).any():
        data = data.copy().compute_chunk_sizes()
    values, kind = (data, None) if lazy else _unwrap(data, name)
    if values.ndim != 2:
        advice = ". Reshape your data with reshape(1, -1) for one row, or reshape(-1, 1) for one column"
        raise ValueError(
            f"{name} must be 2-d (rows x features), but has shape {values.shape}{advice * (values.ndim == 1)}"
        )
    if 0 in values.shape:
        missing = "feature(s)" if len(values) else "sample(s)"
        raise ValueError(f"{name} has 0 {missing} (shape={values.shape}) while a minimum of 1 is required.")
    converted = (
        kind is None and values.dtype.kind in "iuf" and not (values.dtype.name in _KINDS and values.dtype.isnative)
    )
    if lazy or (converted and isinstance(values, np.ndarray) and values.nbytes > _CONVERTED_AT_ONCE):
        return _lazy_matrix(values, name)
    fits_float32 = kind is not None or values.dtype.name in ("float16", "bfloat16", "float32")
    if kind is None:
        values = _storable(values, name)
        kind = _KINDS[values.dtype.name]
    return Matrix(values.view(np.uint16) if kind in _BITS_ONLY else values, kind, name, fits_float32)


def _lazy_matrix(data: Any, name: str) -> Matrix:
    """Rows that are converted as they are read."""
    given = data.numbers if isinstance(data, Shards) else data.dtype
    if given.kind == "O":
        raise ValueError(f"{name} must hold numbers, but has type object")
    numbers = _storable(np.empty(0, given), name).dtype
    if isinstance(data, np.ndarray | Shards):
        values = replace(Shards.of(data), numbers=numbers)
    else:
        values = persisted(data, numbers)
    return Matrix(values, _KINDS[numbers.name], name, given.name in ("float16", "bfloat16", "float32"))


def as_host_floats(data: Any, name: str) -> np.ndarray:
    """A float64 NumPy copy of a small input of any shape, such as weights or starting centres."""
    values, kind = _unwrap(data, name)
    values = values if isinstance(values, np.ndarray) else values.get()
    if kind == Kind.BFLOAT16:
        values = floats_of(values, kind)
    return np.array(_storable(values, name), np.float64, order="C")


def as_host_numbers(data: Any, name: str) -> np.ndarray:
    """As `as_host_floats`, but with no copy: floats, integers and dates keep their type."""
    values, kind = _unwrap(data, name)
    if kind is not None or values.dtype.kind not in "fiumM":
        return as_host_floats(data, name)
    return values if isinstance(values, np.ndarray) else values.get()


def as_weights(sample_weight: Any, n: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = as_host_floats(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(n, weights)
    if weights.shape != (n,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n} rows")
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(bad.argmax())
        raise ValueError(f"sample_weight must be finite and not negative, but is {weights[row]} at row {row}")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row")
    return weights


def as_labels(labels: Any, n: int) -> np.ndarray:
    """Numbers or names, as int32 from 0 in their sorted order. Negative numbers are noise, and become -1."""
    values = np.asarray(labels) if not hasattr(labels, "__dlpack__") else _unwrap(labels, "labels")[0]
    values = values if isinstance(values, np.ndarray) else values.get()
    if values.shape not in ((n,), (n, 1)):
        raise ValueError(f"labels has shape {values.shape}, but X has {n} rows, and each needs one label")
    if values.dtype == object or (values.dtype.kind == "U" and isinstance(labels, list | tuple)):
        cells = np.array(labels, object).ravel().tolist()
        if odd := [i for i, cell in enumerate(cells) if not isinstance(cell, str | Real) or cell != cell]:
            raise ValueError(f"labels must be numbers or text, but row {odd[0]} holds {cells[odd[0]]!r:.40}")
        real = np.array([isinstance(cell, str) or cell >= 0 for cell in cells])
        values = np.full(n, -1)
        values[real] = np.unique(np.array(cells)[real], return_inverse=True)[1]
    values = values.ravel()
    if values.dtype.kind == "f" and (missing := np.isnan(values)).any():
        raise ValueError(f"labels is NaN at row {missing.argmax()}")
    names, codes = np.unique(values, return_inverse=True)
    noise = np.count_nonzero(names < 0) if names.dtype.kind in "if" else 0
    return np.maximum(codes - noise, -1).astype(np.int32)


def _unwrap(data: Any, name: str) -> tuple[Any, Kind | None]:
    """A NumPy or CuPy array, and its kind if the array's own type cannot tell it."""
    torch, kind = sys.modules.get("torch"), None
    if torch is not None and isinstance(data, torch.Tensor):
        data = data.detach()
        if data.dtype == torch.bfloat16:  # NumPy and CuPy have no such type of their own
            data, kind = data.view(torch.int16), Kind.BFLOAT16
        if not data.is_cuda:
            return data.cpu().numpy(), kind
    if hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] in (2, 13):  # CUDA, and managed memory
        return adopt_gpu_array(data), kind
    if np.ma.is_masked(data):
        raise ValueError(f"{name} has a masked value in row {np.argwhere(data.mask)[0][0]}")
    try:
        values = np.asarray(data)
        if values.dtype == object and values.ndim == 1:  # a column of vectors
            values = np.asarray(data := values.tolist())
        return values, kind
    except ValueError as error:
        row = next((i for i, row in enumerate(data) if np.shape(row) != np.shape(data[0])), None)
        raise ValueError(f"{name} is ragged: row {row} is not as long as row 0") from error


def _storable(values: Any, name: str) -> Any:
    """`values` in one of the stored types, which loses nothing short of float64's own limits."""
    dtype = values.dtype
    if dtype.name in _KINDS and dtype.isnative:
        return values
    if dtype.kind == "b":
        return values.view(np.uint8)
    if dtype.kind in "iuf":
        with nullcontext() if isinstance(values, np.ndarray) else values.device:  # CuPy casts on the current GPU
            return values.astype(np.promote_types(dtype, np.float32) if dtype.itemsize < 8 else np.float64, order="C")
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has type {dtype}")
    if dtype.kind != "O":
        raise ValueError(f"{name} must hold numbers, but has type {dtype}")
    odd = {kind for kind in set(map(type, values.flat)) if not issubclass(kind, Real | Decimal | np.bool_)}
    if odd:  # text too, even if it looks like a number: it is more likely an id than a feature
        place, cell = next((place, cell) for place, cell in np.ndenumerate(values) if type(cell) in odd)
        raise ValueError(f"{name} must hold numbers, but row {(*place, 0)[0]} holds {cell!r:.40}")
    return values.astype(np.float64, order="C")
