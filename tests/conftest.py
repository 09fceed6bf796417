import gc
import json
import logging
import os
import signal
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from hotdist.cli import main

pytest_plugins = ["tests.desk", "tests.servers", "tests.trained", "tests.training.shop"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# No test may find a real cluster or real credentials.
os.environ.pop("DASK_SCHEDULER_ADDRESS", None)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# A shell starts background jobs with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that the tests have imported


@pytest.fixture(scope="session")
def corpora():
    """The folder of real corpora, which are not part of the repository."""
    folder = os.environ.get("HOTDIST_CORPORA")
    if not folder:
        pytest.skip("HOTDIST_CORPORA does not name a folder of real corpora")
    return Path(folder)


@pytest.fixture(scope="session")
def two_workers():
    """A real cluster of two worker processes, shared by the tests that do not harm it."""
    from hotdist.execution.dask import connect

    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:  # the same rounding on any number of cores
            patch.setenv("OPENBLAS_NUM_THREADS", "1")
            cluster = stack.enter_context(connect(workers=2))
        yield cluster


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run(*words):
        capsys.readouterr()
        code = main([str(word) for word in words])
        return Outcome(code, *capsys.readouterr())

    yield run
    logging.getLogger("hotdist").handlers.clear()  # they write to this test's streams
