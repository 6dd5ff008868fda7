"""SciPy's BLAS, called from compiled code that can still be cached.

Importing it here also loads it before any run begins, so that a run's limit on threads reaches it.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

_SYMBOL = "simstudy_dsyrk"

binding.add_symbol(_SYMBOL, get_cython_function_address("scipy.linalg.cython_blas", "dsyrk"))


@intrinsic
def rows_times_rows(typing: Any, a: Any, out: Any) -> Any:
    """out = A Aᵀ on and above the diagonal, for as many rows of A as `out` has. Both are C-ordered."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        source, target = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        length, count, width = (
            cgutils.alloca_once_value(builder, builder.trunc(builder.extract_value(array.shape, axis), ir.IntType(32)))
            for array, axis in ((source, 1), (target, 0), (target, 1))
        )
        constants = ir.IntType(8)(ord("L")), ir.IntType(8)(ord("T")), ir.DoubleType()(1), ir.DoubleType()(0)
        lower, transposed, one, zero = (cgutils.alloca_once_value(builder, each) for each in constants)
        # Fortran sees both arrays transposed.
        arguments = lower, transposed, count, length, one, source.data, length, zero, target.data, width
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _SYMBOL), arguments)

    return types.void(a, out), emit
