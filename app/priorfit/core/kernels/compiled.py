"""Numba, with one signature a kernel, so that no array's flags can trigger a second compile.

Numba is imported at the first call, so a process that only predicts never loads it.
"""

import inspect
import zlib
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from priorfit.core.arrays import Floats, Indices

Function = TypeVar("Function", bound=Callable[..., Any])
Array = TypeVar("Array")

# A kernel's annotations are its signature. Its arrays are contiguous, and it writes only to `Out`s.
Vector = Annotated[Floats, "float64", 1]
Lines = Annotated[Floats, "float64", 2]
Places = Annotated[Indices, "intp", 1]
Codes = Annotated[NDArray[np.int32], "int32", 2]
Out = Annotated[Array, "written to"]
_SCALARS = {int: "intp", float: "float64", bool: "boolean"}

# Sums may be reordered, which lets them vectorise; NaN and infinity keep their meaning.
# Without Numba's runtime nothing can be allocated, and passing an array counts no references.
_LOOSE = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "_nrt": False}
_INLINE = _LOOSE | {"forceinline": True}
_STRICT = _INLINE | {"fastmath": {"contract"}}
_loaders: list[Callable[[], object]] = []


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk."""

    @cache
    def compiled() -> Any:
        hints = (each.annotation for each in inspect.signature(function).parameters.values())
        types = f"({', '.join(map(_spelt, hints))},)"
        jit = partial(_numba().njit, types, nogil=True, no_cfunc_wrapper=True, **_LOOSE)
        return _compile(jit, function)

    _loaders.append(compiled)
    return cast("Function", wraps(function)(lambda *arguments: compiled()(*arguments)))


def _spelt(hint: Any) -> str:
    """A type, as Numba spells it."""
    if get_origin(hint) is tuple:
        return f"Tuple([{', '.join(map(_spelt, get_args(hint)))}])"
    if hint in _SCALARS:
        return _SCALARS[hint]
    cells, dimensions, *written = hint.__metadata__
    return f"Array({cells}, {dimensions}, 'C', readonly={not written})"


def load_kernels() -> None:
    """Compile or load every kernel that has been declared."""
    for load in _loaders:
        load()


def helper(function: Function, options: dict[str, Any] = _INLINE) -> Function:
    """A function that kernels call."""
    _registrations.append(lambda numba: numba.extending.register_jitable(**options)(function))
    return function


def strict_helper(function: Function) -> Function:
    """One whose arithmetic is done in the order written."""
    return helper(function, _STRICT)


def stand_in(ufunc: Callable[[Any], Any]) -> Callable[[Callable[..., Any]], Callable[[Any], Any]]:
    """A function that is `ufunc` in Python, and the decorated code in a kernel."""

    def decorate(function: Callable[..., Any]) -> Callable[[Any], Any]:
        twin = wraps(function)(lambda number: ufunc(number))
        chooser = wraps(function)(lambda number: function)
        _registrations.append(lambda numba: numba.extending.overload(twin, _STRICT)(chooser))
        return twin

    return decorate


def callback(function: Callable[..., None], *depends_on: Callable[..., Any]) -> Any:
    """A C function of a pointer to doubles and a double, which kernels call by its `address`."""
    jit = partial(_numba().cfunc, "void(CPointer(float64), float64)", error_model="numpy")
    return _compile(jit, function, *depends_on)


def call_back(address: int, numbers: Floats, number: float) -> None:
    """Call a `callback` from a kernel. Numba cannot call an address, so LLVM is told how."""


def _register_call_back(numba: Any) -> None:
    from llvmlite import ir

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, numbers, number = values
        cells = context.make_array(signature.args[1])(context, builder, numbers).data
        function = ir.FunctionType(ir.VoidType(), [cells.type, number.type])
        builder.call(builder.inttoptr(address, function.as_pointer()), [cells, number])
        return context.get_dummy_value()

    numba.extending.type_callable(call_back)(lambda _: lambda address, numbers, number: numba.void)
    numba.extending.lower_builtin(call_back, numba.types.VarArg(numba.types.Any))(lower)


_registrations: list[Callable[[Any], object]] = [_register_call_back]  # each waits for Numba


def _numba() -> Any:
    import numba
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:
        while _registrations:
            _registrations.pop()(numba)
    return numba


def _compile(jit: Callable[..., Any], function: Callable[..., Any], *others: Any) -> Any:
    """It is named after all the source that it may call: Numba's cache watches only its file."""
    files = [*sorted(Path(__file__).parent.glob("*.py")), *map(Path, map(inspect.getfile, others))]
    stamp = zlib.crc32(b"".join(file.read_bytes() for file in files))
    names = [function.__name__, *(other.__qualname__ for other in others)]
    function.__qualname__ = f"{'.'.join(names)}_{stamp:x}"
    try:
        return jit(cache=True)(function)
    except (RuntimeError, OSError):  # Numba has no folder to write to, or the disk is full.
        return jit(cache=False)(function)
