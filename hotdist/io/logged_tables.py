"""Refuse Parquet tables in which only a log tells the live files from those that were replaced."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

from hotdist import storage
from hotdist.errors import InputError, StorageError

# The folder of each one's log, and a pattern for a file in it.
_LOGS = {
    "a Delta Lake": ("_delta_log", r"/_delta_log/"),
    "an Apache Hudi": (".hoodie", r"/\.hoodie/"),
    "an Apache Iceberg": ("metadata", r"/metadata/[^/]*\.metadata\.json$"),
}
_BELOW_TABLE = re.compile(r"(/data)?(/[^/=]+=[^/]*)*$")  # Iceberg's folder of rows, and partitions


def refuse_logged_table(source: str, names: Collection[str], folder: str = "") -> None:
    """Look for a log among a source's files, and beside their `folder`, as a glob passes it by."""
    if not any(name.endswith(".parquet") for name in names):
        return
    listed = "\n".join(f"/{name}" for name in [*names, *_logs_beside(folder)])
    for kind, (_, pattern) in _LOGS.items():
        if re.search(pattern, listed, re.MULTILINE):
            raise InputError(
                f"{storage.redact(source)} is {kind} table, whose files include deleted rows. "
                "Export its current rows as plain Parquet, and give that."
            )


def refuse_files_of_logged_tables(sources: Sequence[str]) -> None:
    """A shell turns `table/*.parquet` into a list of files. One file alone is read as it is."""
    files = [source for source in sources if source.endswith(".parquet")]
    tables = Counter(_BELOW_TABLE.sub("", file.rpartition("/")[0]) for file in files)
    for table, count in tables.items():
        if count > 1:
            refuse_logged_table(table, [".parquet"], table)


def _logs_beside(folder: str) -> list[str]:
    names: list[str] = []
    if folder and not storage.is_web(folder):
        for table in {folder, _BELOW_TABLE.sub("", folder)}:
            for log, _ in _LOGS.values():
                with suppress(StorageError):  # the user may have rights to the rows alone
                    names += (f"{log}/{name}" for name in storage.list_names(f"{table}/{log}"))
    return names
