"""The CuPy stand-in offers nothing that real CuPy lacks, and refuses what a GPU would."""

import ast
import inspect
import re
import types

import numpy as np
import pytest

from tests.conftest import unavailable
from tests.emulator import cupy as stand_in

NOT_CUPY = {
    "machine",
    "STATIC_SHARED",
    "kernels",
    "np",
    "threading",
    "types",
    "Stream",
    "weakref",
    "Device",
    "MemoryPool",
}  # Device, MemoryPool and Stream are in .cuda


def members(fake, path=""):
    """Each public name of the stand-in, as a dotted path."""
    for name, value in vars(fake).items():
        special = name in (
            "__call__",
            "__enter__",
            "__exit__",
            "__len__",
            "__matmul__",
            "__iadd__",
            "__getitem__",
            "__dlpack_device__",
            "__version__",
        )
        if (special or not name.startswith("_")) and (path or name not in NOT_CUPY):
            yield path + name, value
            if isinstance(value, type | types.SimpleNamespace):
                yield from members(value, f"{path}{name}.")


def signature(function):
    """(positional names, keyword-only names). Compiled CuPy functions give theirs in the docstring."""
    try:
        parameters = inspect.signature(function).parameters.values()
        if [p.name for p in parameters if p.name != "self"] == ["args", "kwargs"]:
            raise ValueError
    except ValueError:
        text = re.match(r"\s*[\w.]+\((.*?)\)(?: ->.*)?$", function.__doc__, re.MULTILINE)[1]
        untyped = re.sub(r"(^|, )(?:[\w.]+ )+(?=\w+(?:[=,:]|$))", r"\1", text)  # drops Cython's C types
        arguments = ast.parse(f"def f({untyped}): pass").body[0].args
        return [a.arg for a in arguments.posonlyargs + arguments.args if a.arg != "self"], {
            a.arg for a in arguments.kwonlyargs
        }
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.name != "self"]
    return positional, {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}


@pytest.fixture(scope="module")
def real():
    try:
        import cupy
    except ImportError:
        unavailable("CuPy is not installed")
    return cupy


MEMBERS = dict(members(stand_in))


@pytest.mark.parametrize("path", MEMBERS)
def test_real_cupy_has_it_with_the_same_parameters(real, path):
    fake, genuine = MEMBERS[path], real
    for name in path.split("."):
        assert hasattr(genuine, name)
        genuine = getattr(genuine, name)
    assert callable(fake) == callable(genuine)
    constructed = path in ("cuda.Device", "RawModule")  # the backend builds no other class itself
    if (inspect.isfunction(fake) and (not name.startswith("__") or name == "__call__")) or constructed:
        (positional, keywords), (real_positional, real_keywords) = signature(fake), signature(genuine)
        assert positional == real_positional[: len(positional)]
        assert keywords <= {*real_positional, *real_keywords}


def test_it_is_strict(emulated):
    array = emulated.asarray(np.ones((4, 4)))
    for misuse in (
        lambda: np.asarray(array),
        lambda: array + 1,
        lambda: array[0],
        lambda: array.T.set(np.ones((4, 4))),
    ):
        with pytest.raises(TypeError):
            misuse()
    code = "KERNEL put(double* out, int value) { *out = value; }"
    put = emulated.RawModule(code=f'#define KERNEL extern "C" __global__ void\n{code}').get_function("put")
    for args in [(array, 1), (array.T, np.int32(1)), (np.ones(4), np.int32(1)), (array,)]:
        with pytest.raises(TypeError):
            put((1,), (1,), args)
    with emulated.cuda.Device(1), pytest.raises(RuntimeError):
        put((1,), (1,), (array, np.int32(7)))
    put((1,), (1,), (array, np.int32(7)))
    assert array.get()[0, 0] == 7
