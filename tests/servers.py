"""A real S3 server for tests: SeaweedFS, with every port on loopback and made-up keys."""

import json
import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pytest

from hotdist import storage

LOOPBACK = "127.0.0.1"
ACCESS_KEY = "hotdist-test-access"
SECRET_KEY = "hotdist-test-secret"


def free_ports(count):
    with ExitStack() as open_sockets:
        sockets = [
            open_sockets.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def _start_seaweed(folder):
    user = {
        "name": "tests",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "List", "Write"],
    }
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    services = ("master", "volume", "filer", "s3")
    flags = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    options = ports | {
        "dir": folder,
        "ip": LOOPBACK,
        "ip.bind": LOOPBACK,
        "master.telemetry": "false",
        "master.peers": "none",  # skips the election
        "master.volumeSizeLimitMB": 1024,
        "volume.minFreeSpace": "10MiB",
        "s3": "true",
        "s3.config": folder / "users.json",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
    with (folder / "weed.log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    return process, ports


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The endpoint of a server with the bucket `hotdist`. It holds writes for its first 15 s."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (`weed`, from conda-forge's seaweedfs) is not on PATH")
    s3fs = pytest.importorskip("s3fs")
    folder = tmp_path_factory.mktemp("seaweed")
    process, ports = _start_seaweed(folder)
    port = ports["s3.port"]
    endpoint = f"http://{LOOPBACK}:{port}"
    store = s3fs.S3FileSystem(key=ACCESS_KEY, secret=SECRET_KEY, endpoint_url=endpoint)
    try:
        deadline = time.monotonic() + 90
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                socket.create_connection((LOOPBACK, port)).close()
                store.makedirs("hotdist", exist_ok=True)
                store.pipe_file("hotdist/ready", b"yes")
                break
            time.sleep(0.2)
        else:
            pytest.fail(f"SeaweedFS did not start:\n{(folder / 'weed.log').read_text()[-2000:]}")
        yield endpoint
    finally:
        process.kill()
        process.wait()
        for number in ports.values():  # it keeps sockets there, whatever $TMPDIR says
            for left in Path("/tmp").glob(f"seaweedfs-*-{number}.sock"):
                left.unlink()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The URL of an empty folder on S3, with the usual variables set so that it can be reached.

    Only processes that start during the test inherit them: `two_workers` may not.
    """
    from s3fs import S3FileSystem

    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
        monkeypatch.delenv(name)
    variables = {
        "AWS_ENDPOINT_URL": s3_server,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": LOOPBACK,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    S3FileSystem.clear_instance_cache()
    yield f"s3://hotdist/{uuid.uuid4().hex[:12]}"
    S3FileSystem.clear_instance_cache()


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A loopback server of a folder. It cuts off as many replies as `cuts` says."""
    site = SimpleNamespace(folder=tmp_path / "site", requests=[], cuts=0)
    site.folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def copyfile(self, source, outputfile):
            site.requests.append(self.path)
            outputfile.write(source.read(5 if len(site.requests) <= site.cuts else -1))

        def log_message(self, *args):
            pass

    monkeypatch.setattr(storage, "RETRY_PAUSES", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site.folder)) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()
