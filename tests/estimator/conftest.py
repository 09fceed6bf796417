import pytest
from distributed import Client


@pytest.fixture
def client(two_workers):
    """A user's own client, of the cluster that the tests share."""
    own = two_workers._open().client
    with Client(own.scheduler.address, security=own.security) as client:
        yield client
