import pytest

from benchmarks.testbed import Testbed


@pytest.fixture(scope="session")
def standing_bed(tmp_path_factory):
    with Testbed(tmp_path_factory.mktemp("cluster")) as bed:
        yield bed


@pytest.fixture
def bed(standing_bed):
    """A scheduler process that tests share. Each asks it for the workers that it needs."""
    yield standing_bed
    for worker in standing_bed.workers:
        standing_bed.thaw(worker)
