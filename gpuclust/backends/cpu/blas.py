"""BLAS's float32 matrix product, callable from compiled loops so that a scan never needs the GIL."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from gpuclust.backends.cpu.jit import intrinsic

# Passed to the loops as an argument: an address compiled into them could not be cached.
SGEMM = get_cython_function_address("scipy.linalg.cython_blas", "sgemm")


@intrinsic
def multiply_transposed(_: Any, sgemm: Any, a: Any, b: Any, out: Any) -> Any:
    """out[:len(a), :len(b)] = a[:, :b.shape[1]] @ b.T, for C-contiguous float32 matrices."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right, result = (
            context.make_array(t)(context, builder, v) for t, v in zip((a, b, out), args[1:], strict=True)
        )

        def size(array: Any, axis: int) -> Any:
            extent = builder.extract_value(array.shape, axis)
            return cgutils.alloca_once_value(builder, builder.trunc(extent, cgutils.int32_t))

        transposed, plain = (cgutils.alloca_once_value(builder, cgutils.int8_t(ord(flag))) for flag in "TN")
        one, zero = (cgutils.alloca_once_value(builder, ir.FloatType()(factor)) for factor in (1.0, 0.0))
        inner = size(right, 1)
        # Fortran sees each matrix transposed, so it is asked for b @ a.T.
        values = [transposed, plain, size(right, 0), size(left, 0), inner, one, right.data, inner, left.data]
        values += [size(left, 1), zero, result.data, size(result, 1)]
        function = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], function.as_pointer()), values)
        return context.get_dummy_value()

    return types.none(types.intp, a, b, out), generate
