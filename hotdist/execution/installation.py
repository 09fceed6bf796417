"""A digest of hotdist's source, by which two installations of one version are told apart."""

import hashlib
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable


def _sources(package: Traversable) -> Iterator[bytes]:
    for entry in sorted(package.iterdir(), key=lambda entry: entry.name):
        if not entry.name.removesuffix(".py").isidentifier():  # such as an editor's backup
            continue
        if entry.is_dir():
            yield from _sources(entry)
        elif entry.name.endswith(".py"):
            yield entry.name.encode() + entry.read_bytes().replace(b"\r\n", b"\n")


# Taken once, so that a worker which outlives an upgrade is still known by the code that it runs.
SOURCE_DIGEST = hashlib.sha256(b"".join(_sources(files("hotdist")))).hexdigest()[:12]
