"""The cache of compiled kernels, on a toy package that has the real `compiling.py`."""

import os
import shutil
import subprocess
import sys

import pytest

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
RUN = "from toy.caller import whole; print(whole(), len(whole.stats.cache_hits))"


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
    assert ["NUMBA_CACHE_DIR" in line for line in done.stderr.splitlines()] == [True] * warnings
    return tuple(map(int, done.stdout.split()))


def test_a_change_in_any_source_compiles_again(toy):
    seen = [run(toy, value, NUMBA_CACHE_DIR="") for value in (1, 1, 2)]
    assert seen == [(1, 0), (1, 1), (2, 0)]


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
