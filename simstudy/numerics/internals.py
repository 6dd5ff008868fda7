"""What needs LLVM or numba's compiler directly: two settings, SciPy's BLAS, and raw addresses.

Importing BLAS here also loads it before any run begins, so that a run's limit on threads reaches it.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, compiler, compiler_machinery, lowering, typed_passes
from numba.extending import get_cython_function_address, intrinsic


def _pipeline(name: str, attributes: tuple[str, ...]) -> type:
    """numba's own pipeline, with these LLVM attributes on each function, and an aligned stack."""

    class Lower(lowering.Lower):
        def pre_lower(self) -> None:
            super().pre_lower()
            # Otherwise a vector saved on the stack may straddle two pages, and in that process a loop is twice as slow.
            self.builder.function.attributes.alignstack = 32
            for attribute in attributes:
                self.builder.function.attributes.add(attribute)

    @compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
    class Lowering(typed_passes.NativeLowering):
        _name, lowering_class = f"simstudy_{name}", Lower

    class Pipeline(compiler.CompilerBase):
        def define_pipelines(self) -> list[Any]:
            manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
            manager.passes = [
                (Lowering if step is typed_passes.NativeLowering else step, text) for step, text in manager.passes
            ]
            manager.finalize()
            return [manager]

    return Pipeline


LONG_LOOPS = _pipeline("long_loops", ())
# Loops stay as they are written. For a few passes, the checks with which LLVM would unroll or vectorise
# them took half the time of a small fit.
SHORT_LOOPS = _pipeline("short_loops", ("optsize",))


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


_DOUBLES = types.CPointer(types.float64)
FILL_SIGNATURE = types.void(_DOUBLES, _DOUBLES, _DOUBLES, types.int64)  # values, θ, column, N


@intrinsic
def doubles_at(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(_DOUBLES))

    return _DOUBLES(types.int64), generate


def _call_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments[1:]])
    builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])
    return context.get_dummy_value()


@intrinsic
def fill_at(typing: Any, address: Any, values: Any, theta: Any, column: Any, n: Any) -> Any:
    """Call the C function at an address."""
    return types.void(types.int64, *FILL_SIGNATURE.args), _call_at


@intrinsic
def kernel_at(typing: Any, address: Any, theta: Any, x: Any, shape: Any, out: Any) -> Any:
    """Call the kernel at an address, which is how one kernel calls another. The arrays are C-ordered."""
    return types.void(types.int64, theta, x, shape, out), _call_at


@intrinsic
def column_at(typing: Any, address: Any, length: Any) -> Any:
    """The doubles at an address as an array (length, 1). A kernel cannot call `carray`."""
    kind = types.Array(types.float64, 2, "C", readonly=True)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        data = builder.inttoptr(arguments[0], context.get_value_type(_DOUBLES))
        one, size = (context.get_constant(types.intp, each) for each in (1, 8))
        context.populate_array(
            array, data=data, shape=[arguments[1], one], strides=[size, size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64), generate
