"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit
from numba.extending import intrinsic as _intrinsic

Function = Callable[..., Any]

_COMMON: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_INNER: dict[str, Any] = {
    **_COMMON,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def kernel(function: Function) -> Any:
    return njit(cache=True, **_COMMON)(function)


def inner(function: Function) -> Any:
    """Compile a part of a kernel. It may not allocate, so that it pays for no reference counts."""
    return njit(**_INNER)(function)


def vector_loop(function: Function) -> Any:
    """Like `inner`, and sums may be reordered so that they vectorise."""
    return njit(fastmath={"reassoc", "contract"}, **_INNER)(function)


def intrinsic(typer: Function) -> Any:
    """Numba's own annotation keeps the typer's first argument, which callers do not give."""
    return _intrinsic(typer)
