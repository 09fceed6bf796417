"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any]) -> Any:
    return njit(nogil=True, cache=True, error_model="numpy")(function)


def inner(function: Callable[..., Any]) -> Any:
    """Compile a part of a kernel. It may not allocate, so that it pays for no reference counts."""
    return njit(
        nogil=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
    )(function)


def vector_loop(function: Callable[..., Any]) -> Any:
    """Like `inner`, and sums may be reordered so that they vectorise."""
    return njit(
        nogil=True,
        error_model="numpy",
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
        fastmath={"reassoc", "contract"},
    )(function)
