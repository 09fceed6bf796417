"""How every kernel is compiled and cached. This is the one file that uses Numba's private names.

`_nrt` turns reference counts off. `_cache` is replaced because Numba's own cache watches only the
file that defines a kernel, and so keeps stale code when a function that the kernel calls changes.
"""

import hashlib
import logging
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import caching
from numba.core import config as _config
from numba.extending import intrinsic as _intrinsic

logger = logging.getLogger(__name__)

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
_USER = os.getuid() if hasattr(os, "getuid") else 0  # Windows gives every file the owner 0
_ANYONE = -1


def _writers(folder: Path) -> set[int]:
    """Return the users who could put files in a folder, or another folder in its place."""
    own, parent = folder.stat().st_mode, folder.parent.stat().st_mode
    is_open = own & stat.S_IWOTH or (parent & stat.S_IWOTH and not parent & stat.S_ISVTX)
    owners = {level.stat().st_uid for level in [folder, *folder.parents]}
    return owners | {_ANYONE} if is_open else owners


@cache
def _is_private(folder: Path) -> bool:
    """Tell whether only this user, and those who could change hotdist itself, can fill a folder."""
    if _writers(folder) <= _writers(Path(__file__).resolve().parent) | {_USER}:
        return True
    logger.warning(
        "Another user could write to %s, so the kernels are compiled again in every run. Set "
        "NUMBA_CACHE_DIR to a folder of your own.",
        folder,
    )
    return False


class _Cache(caching.FunctionCache):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        folder = Path(self._cache_path)
        if config.CACHE_DIR:  # installations of the same kernels then share their machine code
            folder = Path(config.CACHE_DIR, f"hotdist-{_VERSION}-{_USER}")
            folder.mkdir(0o700, parents=True, exist_ok=True)
        folder = folder.resolve()  # or a link could be turned elsewhere after the check
        self._cache_file = caching.IndexDataCacheFile(folder, self._impl.filename_base, _VERSION)
        if not _is_private(folder):  # Numba unpickles what it finds there
            self.disable()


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
