"""Refuse tables in which only a log tells the live files from replaced or unfinished ones."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

from hotdist import storage
from hotdist.errors import InputError, StorageError

# The folder of each one's log, and a pattern for a file in it.
_LOGS = {
    "a Delta Lake table": ("_delta_log", r"/_delta_log/"),
    "an Apache Hudi table": (".hoodie", r"/\.hoodie/"),
    "an Apache Iceberg table": ("metadata", r"/metadata/[^/]*\.metadata\.json$"),
    "the sink of a Spark stream": ("_spark_metadata", r"/_spark_metadata/"),
}
_DATA_FILE = re.compile(r"\.parquet$|(^|/)part-\d{5}-[^/]*$")  # Spark also writes CSV and JSON
_PARTITIONS = re.compile(r"(/[^/=]+=[^/]*)*$")


def refuse_logged_table(source: str, names: Collection[str], folder: str = "") -> None:
    """Look for a log among a source's files, and above their `folder`, as a glob passes it by."""
    if any(map(_DATA_FILE.search, names)):
        _refuse_logs(source, names)
        for table in _tables_around(folder):
            _refuse_logs(table, _logs_in(table))


def refuse_files_of_logged_tables(sources: Sequence[str]) -> None:
    """A shell turns `table/*.parquet` into a list of files. One file alone is read as it is."""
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
