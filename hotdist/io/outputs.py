"""The check that an output replaces nothing that the same command reads."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from hotdist import storage
from hotdist.errors import InputError
from hotdist.io.files import SourceFile, open_bytes
from hotdist.io.sources import addresses, find_files
from hotdist.settings.files import FileSettings

_SIDE_FILES = ("taxonomy", "label_file", "label_map", "encoder")
_MODEL_OR_REPORT = rb"PK.{28}model\.json|\s*<!doctype html>.*<title>hotdist report"


def require_free(
    out: storage.Location,
    overwrite: bool,
    sources: Iterable[object],
    options: Mapping[str, Any],
) -> None:
    """Refuse an output that exists, and even under `overwrite` one that is also an input."""
    if out == "-":
        raise InputError("--out must name a file. Standard output is kept for the summary.")
    if storage.list_names(out):
        raise InputError(f"{storage.redact(out)} is a folder. Give --out the name of a file.")
    if is_read(out, addresses(sources), options):
        raise InputError(f"{storage.redact(out)} is also an input. Choose another name for --out.")
    storage.require_new(out, overwrite)


def is_read(
    url: storage.Location, sources: Iterable[storage.Location], options: Mapping[str, Any]
) -> bool:
    """Tell whether a file is among the sources, or those that the options name, by any path."""
    real = storage.real(url)
    if not storage.exists(real):
        return False
    include = FileSettings.parse({"include": options.get("include", [])}).include
    searches = dict.fromkeys(map(storage.absolute, sources), include)
    for location in filter(None, map(options.get, _SIDE_FILES)):
        if storage.exists(location):  # an encoder may be a name on the hub
            searches[storage.absolute(location)] = []
    return any(
        storage.real(file.url) == real and (file.url == source or not _is_model_or_report(file))
        for source, globs in searches.items()
        for file in find_files(source, globs)
    )


def _is_model_or_report(file: SourceFile) -> bool:
    """Tell whether a file is an earlier output, which is passed over in a folder of rows."""
    with open_bytes(file) as stream:
        return bool(re.match(_MODEL_OR_REPORT, stream.read(1024), re.DOTALL))
