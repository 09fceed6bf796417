import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import psutil
import pytest
from fsspec import AbstractFileSystem, register_implementation
from fsspec.implementations.local import LocalFileSystem

from hotdist import storage
from hotdist.errors import InputError, StorageError
from tests.servers import LOOPBACK, SECRET_KEY


@pytest.fixture(params=["local", "memory", "s3"])
def folder(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3")
    return str(tmp_path) if request.param == "local" else f"memory://{tmp_path.name}"


def test_write_list_read_and_remove(folder):
    assert not storage.exists(f"{folder}/a")
    assert storage.list_names(f"{folder}/a") == []
    for name in ["a/two", "a/one", "a/deep/three", "ab"]:
        storage.write_bytes(f"{folder}/{name}", name.encode())
    assert storage.list_names(f"{folder}/a") == ["deep", "one", "two"]
    assert storage.list_names(f"{folder}/ab") == []
    assert storage.read_bytes(f"{folder}/a/deep/three") == b"a/deep/three"
    with pytest.raises(InputError, match="--overwrite"):
        storage.require_new(f"{folder}/a", overwrite=False)
    storage.remove(f"{folder}/a/deep")
    assert storage.list_names(f"{folder}/a") == ["one", "two"]
    storage.remove(f"{folder}/a")
    storage.remove(f"{folder}/never")
    with pytest.raises(StorageError, match="a/one: it does not exist"):
        storage.read_bytes(f"{folder}/a/one")
    assert not storage.exists(f"{folder}/a")
    assert storage.list_names(folder) == ["ab"]


def test_a_name_to_remove_is_not_a_pattern(folder):
    for name in ["run[1]/file", "run1/file"]:
        storage.write_bytes(f"{folder}/{name}", b"x")
    storage.remove(f"{folder}/run[1]")
    assert not storage.exists(f"{folder}/run[1]/file")
    assert storage.exists(f"{folder}/run1/file")


def test_an_interrupted_overwrite_keeps_the_old_file(folder):
    def overwrite():
        with storage.writing(f"{folder}/model") as file:
            file.write(b"new")
            file.flush()
            assert storage.list_names(folder) == ["model"]
            raise KeyboardInterrupt

    storage.write_bytes(f"{folder}/model", b"old")
    with pytest.raises(KeyboardInterrupt):
        overwrite()
    assert storage.read_bytes(f"{folder}/model") == b"old"
    filesystem, path = storage.resolve(folder)
    assert len(filesystem.find(path)) == 1


def test_an_overwrite_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real").write_bytes(b"old")
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    storage.write_bytes(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_only_a_descriptor_that_can_write_is_synced_as_windows_demands(tmp_path, monkeypatch):
    synced = []

    def fsync(descriptor):
        os.write(descriptor, b"")  # fails on a read-only descriptor
        synced.append(os.fstat(descriptor).st_size)

    monkeypatch.setattr(os, "fsync", fsync)
    storage.write_bytes(tmp_path / "left open", b"abc")
    with storage.writing(tmp_path / "closed") as file, file:
        file.write(b"abcd")
    assert synced == [3, 4]


def test_a_store_with_real_folders_gets_them_made(tmp_path):
    class Folders(AbstractFileSystem):
        protocol = "folders"
        info, makedirs = staticmethod(LocalFileSystem().info), staticmethod(os.makedirs)

        def put_file(self, source, path):
            if not os.path.isdir(os.path.dirname(path)):
                raise OSError("Failure")  # all that some SFTP servers say
            shutil.copy(source, path)

    register_implementation("folders", Folders, clobber=True)
    storage.write_bytes(f"folders://{tmp_path}/promotions/new/1.json", b"{}")
    assert (tmp_path / "promotions/new/1.json").read_bytes() == b"{}"


def test_only_a_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").touch()
    for name, reason in [("pipe", "not a file"), (".", "not a file"), ("file/x", "Not a dir")]:
        with pytest.raises(StorageError, match=reason):
            storage.write_bytes(tmp_path / name, b"x")
    assert (tmp_path / "pipe").is_fifo()


def test_an_empty_path_is_not_the_working_directory():
    with pytest.raises(InputError, match="empty"):
        storage.exists("")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ftp://ann:p@ss@host/a", "ftp://host/a"),
        ("s3://KEY:se/cr+et@bucket/a", "s3://bucket/a"),
        ("https://token@host/a?sig=x&e=1", "https://host/a"),
        ("Cannot read http://h/a?sig=x.y: gone.", "Cannot read http://h/a: gone."),
        ("url='http://h/a?k=v' failed", "url='http://h/a' failed"),
        ("zip://a.csv::https://u:p@h/b.zip", "zip://a.csv::https://h/b.zip"),
        ("http://host:8080/ann@home/part-?.csv", None),
        ("https://host/rows.csv?TOKEN", "https://host/rows.csv"),
        ("Cannot read http://h/a?ey.J-x_1: gone.", "Cannot read http://h/a: gone."),
        ("abfs://container@account.example/a", None),
        ("/data/ann@home/a?b=c", None),
    ],
)
def test_redact(text, shown):
    assert storage.redact(text) == (shown or text)


@pytest.fixture
def flaky_http(monkeypatch):
    """A URL, and a list of the statuses that it gives before it works."""
    monkeypatch.setattr(storage, "RETRY_PAUSES", (0, 0, 0))
    statuses = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(statuses.pop(0) if statuses else 200)
            self.send_header("Content-Length", "2")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"ok")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://{LOOPBACK}:{server.server_port}/file?signature=hidden", statuses
        server.shutdown()


def test_a_passing_failure_is_retried_and_not_taken_for_a_missing_file(flaky_http):
    url, statuses = flaky_http
    statuses += [503] * 3
    assert storage.read_bytes(url) == b"ok"
    statuses += [503] * 4
    assert storage.exists(url)
    statuses += [404] * 2
    assert not storage.exists(url)
    statuses += [503] * 100
    with pytest.raises(StorageError, match="503") as failure:
        storage.exists(url)
    assert "hidden" not in str(failure.value)


def test_a_refusal_is_not_retried(flaky_http):
    url, statuses = flaky_http
    statuses += [403]
    with pytest.raises(StorageError, match="403"):
        storage.read_bytes(url)


def test_a_wrong_key_is_an_error_that_does_not_show_it(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-" + SECRET_KEY)
    with pytest.raises(StorageError, match="Forbidden") as failure:
        storage.exists(f"{s3}/model")
    assert SECRET_KEY not in str(failure.value)


def test_keys_typed_into_an_s3_url_are_not_shown(s3):
    with pytest.raises(StorageError) as failure:
        storage.read_bytes("s3://name:first/second@hotdist/model")
    assert "first" not in str(failure.value)
    assert "second" not in str(failure.value)


def test_a_missing_driver_names_its_extra():
    script = "import sys; sys.modules['s3fs'] = None; from hotdist import storage as s; "
    script += "s.resolve('s3://bucket/a')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "hotdist[s3]" in result.stderr.splitlines()[-1]


def test_the_test_server_listens_on_loopback_only(s3_server):
    servers = [child for child in psutil.Process().children() if child.name() == "weed"]
    listening = [c.laddr for s in servers for c in s.net_connections() if c.status == "LISTEN"]
    assert urlsplit(s3_server).port in [address.port for address in listening]
    assert {address.ip for address in listening} == {LOOPBACK}
