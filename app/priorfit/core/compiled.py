"""Numba, with one signature a kernel, so that no array's flags can trigger a second compile.

Numba is imported at the first call, so a process that only predicts never loads it.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which lets them vectorise; NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_unregistered: list[tuple[Callable[..., Any], dict[str, Any]]] = []


class Argument(NamedTuple):
    dtype: str
    dimensions: int = 0
    layout: str = "C"
    readonly: bool = True


COUNT, FLAG, NUMBER = Argument("intp"), Argument("boolean"), Argument("float64")
ROW_FUNCTION = Argument("function")  # of four numbers, to four numbers


def reads(dimensions: int, layout: str = "C", dtype: str = "float64") -> Argument:
    return Argument(dtype, dimensions, layout)


def writes(dimensions: int, dtype: str = "float64") -> Argument:
    return Argument(dtype, dimensions, readonly=False)


def kernel(
    *signature: Argument,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Compile on first use, and keep the machine code on disk."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        compiled = cache(lambda: _compile(function, signature))

        @wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return cast("Result", compiled()(*args, **kwargs))

        return call

    return decorate


def helper(function: Function) -> Function:
    """A function that kernels call."""
    _unregistered.append((function, _OPTIONS))
    return function


def strict_helper(function: Function) -> Function:
    """One whose arithmetic is done exactly as written."""
    _unregistered.append((function, {"fastmath": False}))
    return function


@cache
def row_function(function: Callable[..., Any]) -> Any:
    """Compiled, to be passed to a kernel as its `ROW_FUNCTION`."""
    import numba

    return numba.cfunc(_resolve(ROW_FUNCTION).signature, cache=True, error_model="numpy")(function)


def _compile(function: Callable[..., Any], signature: tuple[Argument, ...]) -> Any:
    import numba
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:
        while _unregistered:
            called, options = _unregistered.pop()
            numba.extending.register_jitable(**options)(called)
        return numba.njit(tuple(map(_resolve, signature)), cache=True, **_OPTIONS)(function)


def _resolve(argument: Argument) -> Any:
    from numba import types

    if argument is ROW_FUNCTION:
        return types.FunctionType(types.UniTuple(types.float64, 4)(*[types.float64] * 4))
    scalar = getattr(types, argument.dtype)
    return types.Array(scalar, *argument[1:]) if argument.dimensions else scalar
