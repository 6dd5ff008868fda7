"""Eight numbers that compiled code treats as one: a type for numba that maps to the processor's SIMD registers.

The compiler vectorises a plain loop only behind checks, and ends it one number at a time; on a few dozen
values that costs more than the arithmetic. With vectors a loop reads

    for t in range(0, n, LANES):
        store(out, 0, t, weight * load(x, 0, t) + 1.0)

Numbers mix with vectors, and comparisons give masks for `where`. Nothing here can be called from Python.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

LANES = 8  # two AVX2 registers, whose chains of dependent instructions overlap

Vector = Any
Emitter = Callable[..., Any]  # (builder, *values) to a value, in LLVM's terms


class VectorType(types.Type):
    def __init__(self, element: ir.Type) -> None:
        super().__init__(f"vector({element})")
        self.llvm = ir.VectorType(element, LANES)

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None


_INDEX = ir.IntType(32)
FLOATS, BITS, MASK = VectorType(ir.DoubleType()), VectorType(ir.IntType(64)), VectorType(ir.IntType(1))

register_model(VectorType)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm))


def _shuffle(builder: ir.IRBuilder, vector: ir.Value, lanes: Any) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


def _repeat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INDEX(0))
    return _shuffle(builder, first, [0] * LANES)


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@lower_cast(types.Number, VectorType)
def _from_number(context: Any, builder: ir.IRBuilder, source: Any, target: VectorType, value: ir.Value) -> ir.Value:
    return _repeat(builder, context.cast(builder, value, source, types.float64 if target == FLOATS else types.int64))


def _define(function: Any, signature: Any, emit: Emitter, needs_vector: bool = True) -> None:
    """Teach numba `function` for one signature. A number stands for a vector of its copies."""

    def typer(*given: Any) -> Any:
        pairs = list(zip(given, signature.args, strict=False))
        fits = all(actual == formal or isinstance(actual, types.Number) for actual, formal in pairs)
        has_vector = any(isinstance(actual, VectorType) for actual in given)
        return signature if len(given) == len(signature.args) and fits and (has_vector or not needs_vector) else None

    names = "abc"[: len(signature.args)]
    typer.pysig = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names])  # type: ignore[attr-defined]
    type_callable(function)(lambda context: typer)
    lower_builtin(function, *signature.args)(lambda context, builder, _, values: emit(builder, *values))


def _operation(signature: Any) -> Callable[[Emitter], Callable[..., Any]]:
    """Turn a function that emits instructions into one that compiled code calls, without the builder."""

    def decorate(emit: Emitter) -> Callable[..., Any]:
        _define(emit, signature, emit, needs_vector=False)
        return emit

    return decorate


def _on_floats(name: str) -> Emitter:
    return lambda builder, *values: _call(builder, f"llvm.{name}.v{LANES}f64", FLOATS.llvm, *values)


def _comparison(symbol: str) -> Emitter:
    compare = ir.IRBuilder.fcmp_unordered if symbol == "!=" else ir.IRBuilder.fcmp_ordered
    return lambda builder, a, b: compare(builder, symbol, a, b)


def _define_operators() -> None:
    binary = {
        FLOATS: {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"},
        BITS: {"add": "add", "and": "and_", "or": "or_", "xor": "xor", "lshift": "shl", "rshift": "lshr"},
        MASK: {"and": "and_", "or": "or_"},
    }
    for kind, instructions in binary.items():
        for name, instruction in instructions.items():
            for function in (getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")):
                _define(function, kind(kind, kind), getattr(ir.IRBuilder, instruction))
    for name, symbol in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
        _define(getattr(operator, name), MASK(FLOATS, FLOATS), _comparison(symbol))
    _define(operator.neg, FLOATS(FLOATS), ir.IRBuilder.fneg)
    _define(abs, FLOATS(FLOATS), _on_floats("fabs"))


_define_operators()

sqrt = _operation(FLOATS(FLOATS))(_on_floats("sqrt"))
floor = _operation(FLOATS(FLOATS))(_on_floats("floor"))
copysign = _operation(FLOATS(FLOATS, FLOATS))(_on_floats("copysign"))


@_operation(FLOATS(FLOATS))
def broadcast(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """A number in every lane."""
    return value


@_operation(FLOATS(MASK, FLOATS, FLOATS))
def where(builder: ir.IRBuilder, mask: ir.Value, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
    return builder.select(mask, chosen, otherwise)


@_operation(MASK(types.int64))
def first_lanes(builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
    """True in the first `count` lanes, be that none or all."""
    return builder.icmp_signed("<", BITS.llvm(list(range(LANES))), _repeat(builder, count))


@_operation(types.float64(FLOATS))
def total(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """The sum of the lanes, in the same order on every processor."""
    while (half := vector.type.count // 2) >= 1:
        vector = builder.fadd(_shuffle(builder, vector, range(half)), _shuffle(builder, vector, range(half, 2 * half)))
    return builder.extract_element(vector, _INDEX(0))


@_operation(types.float64(FLOATS, types.int64))
def lane(builder: ir.IRBuilder, vector: ir.Value, position: ir.Value) -> ir.Value:
    return builder.extract_element(vector, position)


@_operation(FLOATS(FLOATS, types.int64, types.float64))
def with_lane(builder: ir.IRBuilder, vector: ir.Value, position: ir.Value, value: ir.Value) -> ir.Value:
    return builder.insert_element(vector, value, position)


@_operation(BITS(FLOATS))
def to_bits(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return builder.bitcast(vector, BITS.llvm)


@_operation(FLOATS(BITS))
def from_bits(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return builder.bitcast(vector, FLOATS.llvm)


def _locate(context: Any, builder: ir.IRBuilder, kind: Any, array: ir.Value, index: list[ir.Value]) -> tuple[Any, Any]:
    """A pointer to the vector at an index of a C-ordered array, and how many numbers its row has from there."""
    assert kind.layout == "C" and kind.dtype == types.float64 and kind.ndim == len(index)
    parts = context.make_array(kind)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, kind, parts, index)
    left = builder.sub(builder.extract_value(parts.shape, kind.ndim - 1), index[-1])
    return builder.bitcast(pointer, FLOATS.llvm.as_pointer()), left


def _loader(is_cut: bool) -> Callable[..., Vector]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        index = cgutils.unpack_tuple(builder, values[1])
        pointer, left = _locate(context, builder, signature.args[0], values[0], index)
        if not is_cut:
            return builder.load(pointer, align=8)
        result = cgutils.alloca_once(builder, FLOATS.llvm)
        with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=8), result)
            with part:
                arguments = pointer, _INDEX(8), first_lanes(builder, left), FLOATS.llvm(None)
                builder.store(_call(builder, f"llvm.masked.load.v{LANES}f64.p0", FLOATS.llvm, *arguments), result)
        return builder.load(result)

    return intrinsic(lambda typing, array, *index: (FLOATS(array, types.StarArgTuple(index)), emit))


def _storer(is_cut: bool) -> Callable[..., None]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        *index, vector = cgutils.unpack_tuple(builder, values[1])
        vector = context.cast(builder, vector, signature.args[1][-1], FLOATS)
        pointer, left = _locate(context, builder, signature.args[0], values[0], index)
        if not is_cut:
            builder.store(vector, pointer, align=8)
            return
        with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(vector, pointer, align=8)
            with part:
                arguments = vector, pointer, _INDEX(8), first_lanes(builder, left)
                _call(builder, f"llvm.masked.store.v{LANES}f64.p0", ir.VoidType(), *arguments)

    return intrinsic(lambda typing, array, *rest: (types.void(array, types.StarArgTuple(rest)), emit))


# load(array, *index) and store(array, *index, vector) need rows padded to whole vectors, and check nothing.
load, store = _loader(is_cut=False), _storer(is_cut=False)
# These take any row, and stop at its end: lanes beyond it are read as 0, and are not written.
load_cut, store_cut = _loader(is_cut=True), _storer(is_cut=True)
