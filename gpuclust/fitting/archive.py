"""The file of a saved model: a .npz whose member "header" is JSON, and whose other members are its arrays.

docs/models.md gives the format. Whatever changes the meaning of a saved name raises VERSION, and adds a
migration from the version before.
"""

import hashlib
import json
import math
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from gpuclust.data.inputs import as_host_numbers
from gpuclust.io.files import write_whole

FORMAT, VERSION = "gpuclust model", 1
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def write_archive(path: str | os.PathLike, contents: Mapping[str, Any]) -> None:
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "version": VERSION}
    header |= {name: _encode(value, name, arrays) for name, value in contents.items()}
    arrays["header"] = np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8)

    def write(file: Any) -> None:
        np.savez(file, **arrays)
        file.flush()
        os.fsync(file.fileno())

    write_whole(path, write)


def read_archive(path: str | os.PathLike) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            if (spoilt := zipfile.ZipFile(file).testzip()) is not None:
                raise ValueError(f"the checksum of {spoilt} is wrong")
            file.seek(0)
            arrays = np.load(file, allow_pickle=False)
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != FORMAT:
                raise ValueError("its header names another format")
            if header["version"] <= VERSION:
                return {name: _decode(value, arrays) for name, value in header.items()}
        except MemoryError:
            raise
        except Exception as error:  # zipfile, NumPy and json each fail in many ways
            raise ValueError(f"{path} is damaged, or is not a saved gpuclust model ({error})") from error
    raise ValueError(f"{path} has format version {header['version']}, from a newer gpuclust. Upgrade to open it")


def digest(value: Any) -> str:
    """Equal for values that would be saved alike."""
    arrays: dict[str, Any] = {}
    text = json.dumps(_encode(value, "", arrays))
    return hashlib.sha256(b"".join([text.encode(), *(array.tobytes() for array in arrays.values())])).hexdigest()


def _encode(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """Anything but null, a number, a flag, text or a list becomes an object with one key, which names its kind."""

    def parts(items: Any) -> list:
        return [_encode(item, f"{name}.{place}", arrays) for place, item in enumerate(items)]

    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, list | tuple):
        return parts(value) if isinstance(value, list) else {"tuple": parts(value)}
    if isinstance(value, Mapping):
        return {
            "dict": [
                [_encode(key, name, arrays), _encode(item, f"{name}.{key}", arrays)] for key, item in value.items()
            ]
        }
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode(value.get_state(legacy=False), name, arrays)}
    if isinstance(value, np.random.Generator):
        return {"generator": _encode(value.bit_generator.state, name, arrays)}
    if sparse.issparse(value):
        graph = sparse.csr_array(value)
        return {"csr": parts([graph.data, graph.indices, graph.indptr, graph.shape])}
    if callable(value):
        raise ValueError(f"{name} is a function, and a saved model holds no code. Pickle this model instead")
    if isinstance(value, np.ndarray) and value.dtype == object and all(isinstance(item, str) for item in value):
        return {"texts": value.tolist()}
    arrays[name] = (
        value if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else as_host_numbers(value, name)
    )
    return {"array": name}


def _decode(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    content = _decode(content, arrays)
    if kind in ("random_state", "generator"):
        bits = getattr(np.random, _BIT_GENERATORS[_BIT_GENERATORS.index(content["bit_generator"])])()
        if kind == "generator":
            bits.state = content
            return np.random.Generator(bits)
        (state := np.random.RandomState(bits)).set_state(content)
        return state
    if kind == "csr":
        return sparse.csr_array(tuple(content[:3]), shape=content[3])
    if kind == "texts":
        return np.array(content, object)
    return arrays[content] if kind == "array" else {"float": float, "tuple": tuple, "dict": dict}[kind](content)
