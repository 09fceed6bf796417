import pytest

from tests.pipeline.tickets import lay_out, tickets, write_tickets


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Work in an empty folder. The empty mirror keeps every fetch away from the official hosts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOTDIST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HOTDIST_MIRROR", str(tmp_path / "no-mirror"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("HOTDIST_CATALOG", "NIGHTLY_ROOT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def pipeline(tmp_path):
    """A small pipeline over generated tickets, with fixed test rows."""
    lay_out(tmp_path)
    write_tickets(tmp_path / "test.csv", tickets(50, 120))
    file = tmp_path / "tickets.yaml"
    file.write_text(
        """
output: out
data:
  sources: labelled/*.csv
  test: test.csv
ingest: {id_column: id, text_columns: text, label_columns: label, shards: 2}
train: {calibrate: false, threads: 1, tol: 0.1}
"""
    )
    return file
