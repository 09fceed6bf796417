"""Find the files that paths, URLs and globs stand for.

A table in which only a log tells the live files from replaced or unfinished ones is refused.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import fsspec

from hotdist import storage
from hotdist.errors import InputError, StorageError
from hotdist.io.files import ARCHIVE_SUFFIX, SourceFile, list_members, open_remote
from hotdist.io.memory import ArrowStream, MemoryTable
from hotdist.storage import Location

Source = str | MemoryTable
Sources = Location | ArrowStream | MemoryTable | Sequence[Location | ArrowStream | MemoryTable]

_CHANGE_KEYS = ("mtime", "created", "ETag", "etag", "LastModified", "Last-Modified", "generation")
_INSIDE_ARCHIVE = re.compile(rf"(.*?{ARCHIVE_SUFFIX})/(.+)", re.IGNORECASE)

# The folder of each table's log, and a pattern for a file in it.
_LOGS = {
    "a Delta Lake table": ("_delta_log", r"/_delta_log/"),
    "an Apache Hudi table": (".hoodie", r"/\.hoodie/"),
    "an Apache Iceberg table": ("metadata", r"/metadata/[^/]*\.metadata\.json$"),
    "the sink of a Spark stream": ("_spark_metadata", r"/_spark_metadata/"),
}
_DATA_FILE = re.compile(r"\.parquet$|(^|/)part-\d{5}-[^/]*$")  # Spark also writes CSV and JSON
_PARTITIONS = re.compile(r"(/[^/=]+=[^/]*)*$")


def as_source(source: object) -> Source:
    """Return a path or a dataset as its address, and a table as what the workers can read."""
    source = getattr(source, "url", source) if not isinstance(source, ArrowStream) else source
    if isinstance(source, MemoryTable):
        return source
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, ArrowStream):
        return MemoryTable.of(source)
    raise InputError(
        f"Cannot read rows from an object of type {type(source).__name__}. Give a path, a URL, or "
        "a table of pandas, Polars, Arrow or DuckDB, or a list of those."
    )


def as_sources(sources: object) -> list[Source]:
    """Return one source or several as a list. Call this once, since a stream may be used up."""
    return [*map(as_source, sources if isinstance(sources, list | tuple) else [sources])]


def as_list(sources: Sources) -> list[Source]:
    """Like `as_sources`, with absolute addresses."""
    given = as_sources(sources)
    if not given or "" in given:
        raise InputError("Name a file, folder, archive or glob to read.")
    return [storage.absolute(each) if isinstance(each, str) else each for each in given]


def addresses(sources: Iterable[object]) -> list[str]:
    """Return the addresses among some sources, without what is in memory."""
    return [os.fspath(each) for each in sources if isinstance(each, str | os.PathLike)]


def describe_sources(sources: Iterable[Source]) -> str:
    return ", ".join(storage.redact(str(each)) for each in sources)


def source_stamps(sources: Sources) -> list[tuple[str, str]]:
    """Return each file's address and a text that changes when it does. Archives stay shut.

    A file is read only if its store gives neither a tag nor a time of change.
    """
    found = (file for source in addresses(as_list(sources)) for file in _find(source)[0])
    return [
        (storage.redact(file.url), f"{file.size} {file.stamp or _digest(file)}") for file in found
    ]


def _digest(file: SourceFile) -> str:
    with open_remote(file.url, file.size) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def find_files(source: str, include: Sequence[str] = ()) -> list[SourceFile]:
    """Return the files of one source, with each archive replaced by its members."""
    stored, folder = _find(source)
    groups = [_members(file, source, folder) if file.is_archive else [file] for file in stored]
    files = [file for group in groups for file in group]
    if not files:
        raise InputError(f"{storage.redact(source)} holds no files.")
    if not include or (files[0].url == source and not files[0].member):
        return files
    chosen = []
    is_one_archive = bool(folder) or files[0].url == source
    for file, group in zip(stored, groups, strict=True):
        matching = [each for each in group if _matches(each.name, include)]
        if not (matching or is_one_archive) and _matches(file.name, include):
            matching = group  # an archive that is chosen by its own name
        chosen += matching
    if not chosen:
        raise InputError(
            f"No file in {storage.redact(source)} matches --include {' or '.join(include)}. "
            f"Its files have names such as '{files[0].name}'."
        )
    return chosen


def _members(archive: SourceFile, source: str, folder: str) -> list[SourceFile]:
    """Return an archive's visible files, or those in its `folder`, named from there."""
    members = list_members(archive)
    _refuse_logged_table(source, [member.name for member in members])
    archive_name = "" if archive.url == source else archive.name
    return [
        replace(member, name=member.name.removeprefix(f"{folder}/"), archive_name=archive_name)
        for member in members
        if (not folder or f"{member.name}/".startswith(f"{folder}/"))
        and not _is_hidden(member.name)
    ]


def _matches(name: str, globs: Sequence[str]) -> bool:
    """Tell whether a glob matches the file, or a folder above it, at any depth."""
    return any(fnmatchcase(f"/{name}/", f"*/{glob.strip('/')}/*") for glob in globs)


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in name.split("/"))


def _find(source: str) -> tuple[list[SourceFile], str]:
    """Return the stored files, and the folder inside them if the source reaches into an archive."""
    files = _list(source)
    if files is not None:
        return files, ""
    inside = _INSIDE_ARCHIVE.fullmatch(source)
    if inside and (files := _list(inside[1])):
        return files, inside[2]
    raise InputError(f"{storage.redact(source)} does not exist, and matches no file.")


def _list(source: str) -> list[SourceFile] | None:
    """Return the stored files of a path, folder or glob, or None if there is no such thing."""
    signed = storage.is_web(source) and "?" not in storage.redact(source)  # its ? is no wildcard

    def look(filesystem: fsspec.AbstractFileSystem, path: str) -> list[SourceFile] | None:
        found = storage.details(filesystem, path)
        if found and found["type"] == "other":
            raise InputError(f"{source} is a pipe or a device. Save it to a file, and name that.")
        if found and found["type"] != "directory":
            return [_describe(source, source.partition("?")[0].rpartition("/")[2], found)]
        if found:
            folder, base, matches = path, source, {path: found}
        elif wildcard := re.search(r"/[^/]*[*?[].*", path.partition("?")[0] if signed else path):
            folder, base = path.removesuffix(wildcard[0]), source.removesuffix(wildcard[0])
            matches = filesystem.glob(path, detail=True)
        else:
            return None
        entries = _files_under(filesystem, matches)
        names = {entry.removeprefix(folder).lstrip("/"): about for entry, about in entries.items()}
        _refuse_logged_table(source, names, base)
        files = [
            _describe(storage.join(base, name), name, names[name])
            for name in sorted(names, key=_natural_order)
            if not _is_hidden(name)
        ]
        return files if files or found else None

    return storage.attempt("list", source, look)


def _files_under(
    filesystem: fsspec.AbstractFileSystem, entries: dict[str, Any], links_left: int = 8
) -> dict[str, Any]:
    """Return the files among these entries and in their folders, following links."""
    files = {}
    for path, about in entries.items():
        if about.get("islink"):  # a listing describes the link, not what it leads to
            if os.path.basename(path).startswith(".") and not os.path.exists(path):
                continue  # an editor's lock
            about = filesystem.info(os.path.realpath(path))
        if about["type"] == "file" and not path.endswith("/"):
            files[path] = about
        elif about["type"] == "directory":
            if not links_left:
                raise OSError("its links lead in a circle")
            files |= _files_under(filesystem, filesystem.find(path, detail=True), links_left - 1)
    return files


def _natural_order(name: str) -> list[Any]:
    """Put part-2 before part-10."""
    parts = re.split(r"([0-9]+)", name)
    return [(int(part), part) if place % 2 else part for place, part in enumerate(parts)]


def _describe(url: str, name: str, about: dict[str, Any]) -> SourceFile:
    stamp = " ".join(str(about[key]) for key in _CHANGE_KEYS if about.get(key))
    decoded = about.get("contentEncoding") == "gzip"  # GCS then gives the size before decoding
    return SourceFile(url, name, None if decoded else about.get("size"), stamp)


def _refuse_logged_table(source: str, names: Collection[str], folder: str = "") -> None:
    """Look for a log among a source's files, and above their `folder`, as a glob passes it by."""
    if any(map(_DATA_FILE.search, names)):
        _refuse_logs(source, names)
        for table in _tables_around(folder):
            _refuse_logs(table, _logs_in(table))


def refuse_files_of_logged_tables(sources: Sequence[str]) -> None:
    """Refuse the list that a shell makes of `table/*.parquet`. One file alone is read as it is."""
    folders = (source.rpartition("/")[0] for source in sources if _DATA_FILE.search(source))
    tables = Counter(table for folder in folders for table in _tables_around(folder))
    for table, count in tables.most_common():
        if count > 1:
            _refuse_logs(table, _logs_in(table))


def _tables_around(folder: str) -> list[str]:
    """Return where the log may be. Files lie in partitions, random prefixes or Iceberg's `data`."""
    if not folder or storage.is_web(folder):
        return []
    top = _PARTITIONS.sub("", folder)
    tables = dict.fromkeys([top, top.rpartition("/")[0], top.rpartition("/data/")[0]])
    return [table for table in tables if table.rpartition(":")[2].strip("/")]


def _logs_in(table: str) -> list[str]:
    names: list[str] = []
    for log, _ in _LOGS.values():
        with suppress(StorageError):  # the user may have rights to the rows alone
            names += (f"{log}/{name}" for name in storage.list_names(f"{table}/{log}"))
    return names


def _refuse_logs(source: str, names: Collection[str]) -> None:
    listed = "\n".join(f"/{name}" for name in names)
    for kind, (log, pattern) in _LOGS.items():
        if re.search(pattern, listed, re.MULTILINE):
            raise InputError(
                f"{storage.redact(source)} is {kind}, whose files may include deleted or "
                f"uncommitted rows: only its {log} tells. Export its current rows as plain "
                "Parquet, and give that."
            )
