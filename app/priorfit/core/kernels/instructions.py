"""Machine instructions that kernels need and Numba has no word for, written in LLVM's.

LLVM fits them to whatever processor it finds. None checks an index.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir

from priorfit.core.arrays import Floats
from priorfit.core.kernels.compiled import Function, before_compiling

LANES = 8

_DOUBLE, _INT = ir.DoubleType(), ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, LANES)


def _instruction(emit: Callable[..., object]) -> Callable[[Function], Function]:
    """`emit` gets a builder and the arguments, with each array as Numba's structure."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            context.make_array(kind)(context, builder, value) if hasattr(kind, "ndim") else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        emit(builder, *arguments)
        return context.get_dummy_value()

    def decorate(function: Function) -> Function:
        def register(numba: Any) -> None:
            typer = wraps(function)(lambda *_: numba.void)
            numba.extending.type_callable(function)(lambda _: typer)
            numba.extending.lower_builtin(function, numba.types.VarArg(numba.types.Any))(lower)

        before_compiling(register)
        return function

    return decorate


def _emit_call(builder: Any, address: Any, numbers: Any, number: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [numbers.data.type, _DOUBLE])
    builder.call(builder.inttoptr(address, signature.as_pointer()), [numbers.data, number])


@_instruction(_emit_call)
def call_back(address: int, numbers: Floats, number: float) -> None:
    """Call a `callback`."""


def _emit_prefetch(builder: Any, cells: Any, at: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [cells.data.type, _INT, _INT, _INT])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
    builder.call(function, [builder.gep(cells.data, [at]), _INT(0), _INT(2), _INT(1)])


@_instruction(_emit_prefetch)
def prefetch(cells: Floats, at: int) -> None:
    """Start to bring a cell, counted from the first, into the cache. It need not exist."""


def _emit_transpose(
    builder: Any, rows: Any, center: Any, column: Any, factors: Any, target: Any, place: Any
) -> None:
    def vector(array: Any, at: Any, line: Any = None) -> Any:
        if line is not None:
            at = builder.add(at, builder.mul(line, builder.extract_value(array.shape, 1)))
        return builder.bitcast(builder.gep(array.data, [at]), _VECTOR.as_pointer())

    count, half = [column.type(number) for number in range(LANES)], LANES // 2
    centers = builder.load(vector(center, column), align=8)
    lines = [builder.fsub(builder.load(vector(rows, column, n), align=8), centers) for n in count]
    # Each round of interleaving turns one bit of a cell's line number into one of its place.
    zips = [
        ir.VectorType(_INT, LANES)([side + at // 2 + at % 2 * LANES for at in range(LANES)])
        for side in (0, half)
    ]
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [builder.shuffle_vector(*pair, order) for pair in pairs for order in zips]
    by = builder.load(vector(factors, count[0]), align=8)
    for number, cells in zip(count, lines, strict=True):
        line = builder.add(column, number)
        builder.store(builder.fmul(cells, by), vector(target, place, line), align=8)


@_instruction(_emit_transpose)
def transpose(
    rows: Floats, center: Floats, column: int, factors: Floats, target: Floats, place: int
) -> None:
    """target[c, place + r] = (rows[r, c] − center[c]) × factors[r].

    For the first `LANES` rows r, and `LANES` columns c from `column`. The arrays are contiguous.
    """
