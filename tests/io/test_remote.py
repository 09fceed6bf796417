"""Sources on a real web server on loopback, and on a store that gives the wrong size."""

import gzip
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from hotdist import storage
from hotdist.errors import StorageError
from hotdist.io.sources import source_stamps
from tests.servers import LOOPBACK

LABELS = [f"c{row * row % 101}" for row in range(300)]
FILES = {
    "rows.csv": "text,label\n" + "".join(f"red kettle,{label}\n" for label in LABELS),
    "rows.libsvm": "".join(f"{label} 1:1 2:0.5\n" for label in LABELS),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        body, status = site.body, site.statuses.pop(0) if site.statuses else 200
        zipped = site.gzip and "gzip" in self.headers.get("Accept-Encoding", "")
        body = gzip.compress(body, site.gzip - 1) if zipped else body
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked and site.ranges and status == 200:
            body = body[int(asked[1]) : int(asked[2]) + 1]
            status = 206 if body else 416
        self.send_response(status)
        if self.command == "HEAD" or not site.cut:
            self.send_header("Content-Length", str(len(body)))
        if zipped and body:
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        if self.command == "GET":
            stalls, site.stalls = site.stalls > 0, site.stalls - 1
            self.wfile.write(body[: len(body) // 2] if stalls or site.cut else body)
            if stalls:
                site.closing.wait()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(storage, "RETRY_PAUSES", (0, 0, 0, 0))
    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        server.site = SimpleNamespace(
            url=f"http://{LOOPBACK}:{server.server_port}/rows.csv?SECRET",
            body=FILES["rows.csv"].encode(),
            statuses=[],
            gzip=0,
            ranges=True,
            stalls=0,
            cut=False,
            closing=threading.Event(),
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.site
        server.site.closing.set()
        server.shutdown()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("hotdist.io.files.REQUEST_BYTES", 256)


def test_a_file_with_no_tag_or_time_is_judged_by_its_content(site):
    before = source_stamps(site.url)
    assert source_stamps(site.url) == before
    site.body = site.body.replace(b"red", b"tin")
    assert source_stamps(site.url) != before


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("level", [0, 1, 10], ids=["plain", "gzip is longer", "gzip is shorter"])
def test_ranges_may_be_ignored_or_applied_to_compressed_bytes(
    desk, site, small_blocks, ranges, level
):
    site.ranges, site.gzip = ranges, level
    assert desk.ingest(site.url)["label"] == LABELS


def test_the_real_status_is_retried_or_reported_and_a_bare_token_is_cut(desk, site):
    site.statuses = [503] * 4
    rows = desk.ingest(site.url)
    assert rows["label"] == LABELS
    assert b"SECRET" not in storage.read_bytes(f"{rows.dataset.url}/manifest.json")
    for status in (503, 403):
        site.statuses = [status] * 100
        with pytest.raises(StorageError, match=f"rows.csv: the server answered {status}"):
            desk.ingest(site.url)
    assert len(site.statuses) == 98
    site.statuses = [404] * 100
    assert "rows.csv does not exist" in desk.refuse(site.url)


def test_a_stall_is_named_then_retried_or_given_up(desk, site, monkeypatch, caplog):
    monkeypatch.setattr(storage, "STALL_SECONDS", 0.4)
    site.stalls = 1
    assert desk.ingest(site.url)["label"] == LABELS
    assert re.search(r"Still waiting to read http\S*/rows.csv after", caplog.text)
    site.stalls = 100
    with pytest.raises(StorageError, match=r"rows\.csv: the transfer stalled"):
        desk.ingest(site.url)


def test_a_body_that_ends_early_is_an_error(desk, site):
    site.cut = True
    with pytest.raises(StorageError, match="bytes arrived"):
        desk.ingest(site.url)


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", FILES)
def test_every_row_is_read_when_the_size_is_that_before_decoding(
    desk, small_chunks, small_blocks, name, ranges
):
    class Decoding(MemoryFileSystem):
        protocol = "decoding"

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("decoding://"))

        def info(self, path, **options):
            return (about := super().info(path)) | {"size": about["size"] // 2}

        def cat_file(self, path, start=None, end=None):
            return super().cat_file(path, *([start, end] if ranges else []))

    fsspec.register_implementation("decoding", Decoding, clobber=True)
    path = f"{desk.folder.name}/{name}"
    storage.write_bytes(f"memory://{path}", FILES[name].encode())
    assert desk.ingest(f"decoding://{path}")["label"] == LABELS
