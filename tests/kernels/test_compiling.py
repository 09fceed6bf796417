"""The cache of compiled kernels, on a toy package that has the real `compiling.py`."""

import os
import shutil
import subprocess
import sys

import pytest
from numba.core.codegen import get_host_cpu_features

from hotdist.kernels import compiling

pytestmark = pytest.mark.slow

CALLER = """
from toy.compiling import kernel
from toy.part import part

@kernel
def whole():
    return part()
"""
PART = "from toy.compiling import inner\n\n@inner\ndef part():\n    return {}\n"
RUN = """
import logging, os
from llvmlite import binding

logging.basicConfig(level=logging.INFO)
features = binding.get_host_cpu_features()
features.update(dict.fromkeys(os.environ.get("LACKS", "").split(), False))
binding.get_host_cpu_features = lambda: features
if name := os.environ.get("CPU"):
    binding.get_host_cpu_name = lambda: name
if user := os.environ.get("USER_ID"):
    os.getuid = lambda: int(user)

from toy.caller import whole
print(whole(), len(whole.stats.cache_hits))
"""


@pytest.fixture
def toy(tmp_path):
    (tmp_path / "toy").mkdir()
    shutil.copy(compiling.__file__, tmp_path / "toy")
    (tmp_path / "toy/caller.py").write_text(CALLER)
    return tmp_path / "toy"


def run(toy, value, warnings=0, **variables):
    """Return what the kernel gives once its part returns `value`, and whether it was cached."""
    (toy / "part.py").write_text(PART.format(value))
    command, variables = [sys.executable, "-B", "-c", RUN], os.environ | variables
    done = subprocess.run(command, cwd=toy.parent, env=variables, capture_output=True, text=True)
    given, hits = map(int, done.stdout.split())
    said = [done.stderr.count(words) for words in ("NUMBA_CACHE_DIR", "`hotdist compile`", "\n")]
    assert said == [warnings, 1 - hits, warnings + 1 - hits], done.stderr
    return given, hits


def test_a_change_in_any_source_compiles_again(toy):
    seen = [run(toy, value, NUMBA_CACHE_DIR="") for value in (1, 1, 2)]
    assert seen == [(1, 0), (1, 1), (2, 0)]


def test_every_user_reads_the_cache_beside_the_source(toy):
    assert [run(toy, 1, NUMBA_CACHE_DIR="", USER_ID=user)[1] for user in ("", "4321")] == [0, 1]
    kept = [toy / "__pycache__", *toy.glob("__pycache__/*")]
    assert all(path.stat().st_mode & 0o004 for path in kept)


@pytest.mark.skipif("+avx2" not in get_host_cpu_features(), reason="this CPU lacks AVX2")
def test_portable_kernels_serve_every_cpu_that_has_avx2_and_no_other(toy):
    def hits(portable, **cpu):
        return run(toy, 1, NUMBA_CACHE_DIR="", HOTDIST_PORTABLE_KERNELS=portable, **cpu)[1]

    assert [hits(""), hits("", CPU="haswell")] == [0, 0]
    assert [hits("1"), hits("1", CPU="znver1", LACKS="avx512f adx")] == [0, 1]
    assert hits("1", CPU="ivybridge", LACKS="avx2") == 0


def test_kernels_run_where_no_folder_can_be_written(toy):
    (toy / "__pycache__").touch()  # below a file, not even root can write
    names = ["NUMBA_CACHE_DIR", "HOME", "XDG_CACHE_HOME"]
    assert run(toy, 3, **dict.fromkeys(names, str(toy / "__pycache__/x"))) == (3, 0)


def test_a_cache_that_another_user_could_fill_is_not_read(toy, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    cache.chmod(0o1777)  # as /tmp is
    assert [run(toy, 1, NUMBA_CACHE_DIR=str(cache)) for _ in range(2)] == [(1, 0), (1, 1)]
    [own] = cache.glob("hotdist-*")
    assert own.stat().st_mode & 0o777 == 0o700
    cache.chmod(0o777)
    assert run(toy, 1, warnings=1, NUMBA_CACHE_DIR=str(cache)) == (1, 0)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize("given_away", ["cache", "cache/hotdist-*"])
def test_a_cache_that_another_user_owns_is_not_read(toy, tmp_path, given_away):
    run(toy, 1, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    os.chown(*tmp_path.glob(given_away), 4321, 4321)
    assert run(toy, 1, warnings=1, NUMBA_CACHE_DIR=str(tmp_path / "cache")) == (1, 0)
