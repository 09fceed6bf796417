"""How every kernel is compiled and cached. This is the one file that uses Numba's private names.

`_nrt` turns reference counts off. `_cache` is replaced because Numba's own cache watches only the
file that defines a kernel, and so keeps stale code when a function that the kernel calls changes.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import caching
from numba.core import config as _config
from numba.extending import intrinsic as _intrinsic

Function = Callable[..., Any]

config: Any = _config  # its names are set at run time

_COMMON: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_INNER: dict[str, Any] = {
    **_COMMON,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def _version() -> str:
    """A digest of all that the machine code depends on, beyond what Numba records itself."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join([*sources, b"%d" % bool(config.BOUNDSCHECK)])).hexdigest()[:16]


_VERSION = _version()


class _Cache(caching.FunctionCache):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        folder = self._cache_path
        if config.CACHE_DIR:  # installations of the same kernels then share their machine code
            folder = os.path.join(config.CACHE_DIR, f"hotdist-{_VERSION}")
            os.makedirs(folder, exist_ok=True)
        self._cache_file = caching.IndexDataCacheFile(folder, self._impl.filename_base, _VERSION)


def kernel(function: Function) -> Any:
    compiled = njit(**_COMMON)(function)
    with suppress(RuntimeError, OSError):  # no folder is writable, so it is compiled in every run
        compiled._cache = _Cache(function)
    return compiled


def inner(function: Function) -> Any:
    """Compile a part of a kernel. It may not allocate, so that it pays for no reference counts."""
    return njit(**_INNER)(function)


def inlined(function: Function) -> Any:
    """Like `inner`, and LLVM inlines it: passing many arrays costs as much as scoring a row."""
    return njit(forceinline=True, **_INNER)(function)


def view(function: Function) -> Any:
    """Paste a function into its callers. Only so may a part of a kernel return a slice."""
    return njit(inline="always", **_INNER)(function)


def vector_loop(function: Function) -> Any:
    """Like `inner`, and sums may be reordered so that they vectorise."""
    return njit(fastmath={"reassoc", "contract"}, **_INNER)(function)


def intrinsic(typer: Function) -> Any:
    """Numba's own annotation keeps the typer's first argument, which callers do not give."""
    return _intrinsic(typer)
