"""How loops are compiled, here and in the algorithms' host logic. Those may call helpers of their folder or ours."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba.extending
from numba.core import codegen, config


@functools.cache
def _digest(folder: Path) -> str:
    """numba checks only a function's own file before reusing cached code, and so misses a changed helper
    in another file. With this in its cache name, any change in its folder or in the backend gives fresh code."""
    here = Path(__file__).parent
    sources = sorted(path for place in {folder, here, here.parent} for path in place.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


def processor_has(feature: str) -> bool:
    """By LLVM's name for it, on the processor that numba compiles for."""
    chosen = vars(config)["CPU_FEATURES"]
    features = codegen.get_host_cpu_features() if chosen is None else chosen
    return f"+{feature}" in features.split(",")


def _compiler(**options: Any) -> Callable[[Any], Any]:
    # With no runtime (`_nrt`) a loop cannot allocate, and threads do not fight over reference counts.
    options = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, **options}

    def decorate(function: Any) -> Any:
        function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent)}"
        try:
            return numba.njit(function, **options)
        except RuntimeError:  # nowhere to keep a cache, as in a read-only container
            return numba.njit(function, **{**options, "cache": False})

    return decorate


kernel = _compiler(cache=True, fastmath=False)  # called from Python
allocating_kernel = _compiler(cache=True, fastmath=False, _nrt=True)  # for one thread, with lists that grow
helper = _compiler(no_cpython_wrapper=True, forceinline=True, fastmath=False)  # called from compiled code only
inner = _compiler(no_cpython_wrapper=True, fastmath=False)  # the same, but too large to copy into each caller
# For sums whose error bound holds in any order.
unordered_helper = _compiler(no_cpython_wrapper=True, forceinline=True, fastmath={"reassoc", "contract", "nsz"})
intrinsic: Callable[[Any], Any] = numba.extending.intrinsic  # its callers omit the first parameter


def method(name: str) -> Any:
    """A function for compiled code, which calls the `helper` of this name on the class of its first argument.

    That is a NamedTuple. Unlike a function passed as an argument, this leaves the caller cacheable.
    """

    def call(owner: Any, *args: Any) -> Any:
        raise NotImplementedError("for compiled code only")

    options: Any = {"_nrt": False, "forceinline": True}

    @numba.extending.overload(call, jit_options=options)
    def choose(owner, *args):  # type: ignore[no-untyped-def]
        target = getattr(owner.instance_class, name)
        return lambda owner, *args: target(owner, *args)

    return call


@helper
def lesser(a: float, b: float) -> float:
    """`min` in one instruction: the built-in spends several on NaN. Unlike `simd.vector_min`, it takes any type."""
    return a if a < b else b


@helper
def greater(a: float, b: float) -> float:
    return a if a > b else b
