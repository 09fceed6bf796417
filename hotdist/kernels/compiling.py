"""How every kernel is compiled and cached. This is the one file that uses Numba's private names.

`_nrt` turns reference counts off. `_cache` is replaced because Numba's own cache watches only the
file that defines a kernel, and so keeps stale code when a function that the kernel calls changes.
Nor does it read a folder that it cannot write to.
"""

import hashlib
import logging
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import caching
from numba.core import config as _config
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import CompileResult
from numba.extending import intrinsic as _intrinsic
from numba.misc.appdirs import user_cache_dir

from hotdist import compile_notice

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

# Numba compiles for the very model of CPU, and so a cache serves no other. Nearly all have these.
_X86_64_V3 = {"+avx", "+avx2", "+bmi", "+bmi2", "+f16c", "+fma", "+lzcnt", "+movbe", "+xsave"}
if os.environ.get("HOTDIST_PORTABLE_KERNELS") == "1" and _X86_64_V3.issubset(
    get_host_cpu_features().split(",")
):
    os.environ.update(NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="")
    config.reload_config()


def _version() -> str:
    """A digest of all that the machine code depends on, beyond what Numba records itself."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join([*sources, b"%d" % bool(config.BOUNDSCHECK)])).hexdigest()[:16]


_VERSION = _version()
_USER = os.getuid() if hasattr(os, "getuid") else 0  # Windows gives every file the owner 0
_ANYONE = -1
_BESIDE_SOURCES = Path(__file__).with_name("__pycache__")
# Installations of the same kernels share this folder.
_OWN = Path(config.CACHE_DIR or user_cache_dir("numba", False), f"hotdist-{_VERSION}-{_USER}")
_FOLDERS = [_OWN] if config.CACHE_DIR else [_BESIDE_SOURCES, _OWN]

kept_in: list[Path | None] = []  # for each kernel that this process has compiled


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
        "Another user could write to %s, so no compiled kernels are kept there. Set "
        "NUMBA_CACHE_DIR to a folder of your own.",
        folder,
    )
    return False


class _Cache(caching.NullCache):
    """Reads from every folder, and writes to the first that it can. Numba holds a lock for both."""

    def __init__(self, function: Function) -> None:
        self._name = f"{function.__module__}.{function.__name__}.{sys.implementation.cache_tag}"

    def _file_in(self, folder: Path) -> Any:
        folder = folder.resolve(strict=True)  # or a link could be turned elsewhere after the check
        if not _is_private(folder):  # Numba unpickles what it finds there
            raise PermissionError
        return caching.IndexDataCacheFile(folder, self._name, _VERSION)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for folder in _FOLDERS:
            with suppress(OSError):
                if stored := self._file_in(folder).load(
                    (signature, context.codegen().magic_tuple())
                ):
                    return CompileResult._rebuild(context, *stored)
        compile_notice.under_way += 1
        compile_notice.note()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        compile_notice.under_way -= 1
        compile_notice.note()
        key = signature, result.codegen.magic_tuple()
        # Code that holds the address of a global array would be wrong in another process.
        for folder in [] if result.library.has_dynamic_globals else _FOLDERS:
            with suppress(OSError):
                folder.mkdir(0o700 if folder == _OWN else 0o755, parents=True, exist_ok=True)
                self._file_in(folder).save(key, result._reduce())
                kept_in.append(folder)
                return
        kept_in.append(None)


def kernel(function: Function) -> Any:
    compiled = njit(**_COMMON)(function)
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
