"""How loops are compiled, here and in the algorithms' host logic. Those may call helpers of their own file or ours."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba.extending

# numba checks only a function's own file before reusing cached code, and so misses a changed helper
# in another file. With this digest in its cache name, any change here gives fresh code.
_SOURCES = sorted([*Path(__file__).parent.glob("*.py"), *Path(__file__).parents[1].glob("*.py")])
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]


def _compiler(**options: Any) -> Callable[[Any], Any]:
    # With no runtime (`_nrt`) a loop cannot allocate, and threads do not fight over reference counts.
    options = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, **options}

    def decorate(function: Any) -> Any:
        function.__qualname__ += f"_{_DIGEST}"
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


@helper
def lesser(a: float, b: float) -> float:
    """`min` in one instruction: the built-in spends several on NaN. Unlike `simd.vector_min`, it takes any type."""
    return a if a < b else b


@helper
def greater(a: float, b: float) -> float:
    return a if a > b else b
