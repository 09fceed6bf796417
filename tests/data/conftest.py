import pytest

from tests.data.desk import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a few kilobytes take the paths of a large corpus: many pieces, many chunks."""
    for module in ("pieces", "planning", "readers.parquet"):
        monkeypatch.setattr(f"hotdist.io.{module}.CHUNK_BYTES", 700)
