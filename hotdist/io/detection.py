"""Tell which of a source's files hold rows, and in what format."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from hotdist import storage
from hotdist.errors import InputError
from hotdist.io.files import SourceFile, open_bytes
from hotdist.io.held_out import may_pool, refuse_mixed_source
from hotdist.io.readers import FORMATS
from hotdist.io.readers.documents import name_by_label
from hotdist.io.tables.cells import fold
from hotdist.settings.files import FileSettings, FormatName

BY_SUFFIX = {suffix: name for name, known in FORMATS.items() for suffix in known.suffixes}
_NOTES = re.compile(
    r"(?i)_[^.]*|_.*\.json|_(manifest|metadata|summary|index|schema|stats|log)\..*|~\$.*|(readme|licen[cs]e)(\.(md|txt|rst|html|pdf))?"
)
_WORK_FOLDER = re.compile(r"(^|/)_[^/=]*/")  # such as Spark's _temporary
_NOT_READ = {
    "numbers": "from Apple's Numbers. Export it as Excel or CSV",
    "arrow": "in Arrow's format. Save it as Parquet",
    "feather": "in Arrow's format. Save it as Parquet",
    "orc": "in the ORC format. Save it as Parquet",
    "avro": "in the Avro format. Save it as Parquet",
    **dict.fromkeys(("zip", "tar", "tgz"), "an archive inside an archive. Unpack it"),
    **dict.fromkeys(("7z", "rar"), "an archive of a kind that is not read. Unpack it"),
}
# How files start that are not what their name says: the format that reads them, and the remedy.
_SIGNATURES: dict[bytes, tuple[FormatName | None, str]] = {
    rb"PAR1": ("parquet", "Parquet. Pass --format parquet"),
    rb"PK\x03\x04.*xl/|\xd0\xcf\x11\xe0": ("workbook", "a workbook. Pass --format workbook"),
    rb"PK\x03\x04": ("workbook", "a zip archive. End its name with .zip"),
    rb"\x1f\x8b": (None, "compressed with gzip. End its name with .gz"),
    rb"SQLite format|.{8}DUCK": (None, "a database. Export its table as CSV or Parquet"),
    rb"\x80[\x02-\x05]": (None, "a pickle, which is never opened. Save it as CSV or Parquet"),
    rb"\s*<(\?xml|(?i:!doctype|html|table))": (None, "XML or HTML. Save it as CSV or JSON"),
}

Found = tuple[FormatName, list[SourceFile]]


def _refuse_copies(files: list[SourceFile]) -> None:
    """Stop at `rows.xlsx` beside `rows.csv`, which was most likely saved from it."""
    first: dict[str, SourceFile] = {}
    for file in (file for file in files if file.suffix in BY_SUFFIX):
        stem = file.name[: file.name.lower().rindex(f".{file.suffix}")]
        if (other := first.setdefault(stem, file)) is not file:
            raise InputError(
                f"{other} and {file} seem to be one table in two forms. Pick one, as in --include "
                f"'*{other.name.removeprefix(stem)}', or read both with --include '*'."
            )


@dataclass(frozen=True)
class Detector:
    settings: FileSettings
    labelled: bool
    expected: Collection[str]  # the records' columns that a model needs; none before training

    def choose(self, source: str, files: list[SourceFile]) -> list[Found]:
        """Tell files of rows from a tree of documents, and leave out what is neither."""
        settings, shown = self.settings, storage.redact(source)
        if len(files) == 1 and files[0].url == source and not files[0].member:
            return [(self._format_of(files[0]), files)]
        data = self._files_of_rows(files)
        if data is None:
            named = name_by_label(files, shown, settings, self.labelled)
            return [("documents", named)]
        if not data:
            raise InputError(f"{shown} holds no files of rows.")
        if self.labelled and not may_pool(settings):
            refuse_mixed_source(shown, [file.name for file in data])
        if settings.checks and "*" not in settings.include:
            _refuse_copies(data)
        return [(self._format_of(file), [file]) for file in data]

    def refuse_misnamed(self, file: SourceFile, format: FormatName) -> None:
        """Name the real cause of a failure to read a file, if its first bytes show one."""
        with open_bytes(file) as stream:
            start = stream.read(1 << 16)
        for signature, (reader, what) in _SIGNATURES.items():
            if re.match(signature, start, re.DOTALL):
                if reader != format:
                    raise InputError(f"{file} is {what}.") from None
                return

    def _files_of_rows(self, files: list[SourceFile]) -> list[SourceFile] | None:
        """Return None if each file is a document."""
        stated = self.settings.format
        data = [file for file in files if not _NOTES.fullmatch(file.name.rpartition("/")[2])]
        finished = [file for file in data if not _WORK_FOLDER.search(file.name)]
        if any(_WORK_FOLDER.search(f"{glob}/") for glob in self.settings.include):
            finished = data  # the user asks for such a folder by name
        known = [file for file in finished or data if file.suffix in BY_SUFFIX]
        if known and 4 * len(known) >= len(finished) and stated != "documents":
            # Beside files of a known format, others are notes or a taxonomy, unless they hold rows.
            suffixes = {*BY_SUFFIX, *_NOT_READ}
            return [x for x in finished if stated or x.suffix in suffixes or self._has_rows(x)]
        is_tree = (stated or self._sniff((finished or files)[0])) in (None, "documents")
        return None if is_tree else finished

    def _has_rows(self, file: SourceFile) -> bool:
        return self._sniff(file) not in (None, "jsonl")  # a log may be JSON Lines too

    def format_if_skipped(self, file: SourceFile) -> FormatName | None:
        """Return the format in which a file that is left out could hold rows after all."""
        is_note = _NOTES.fullmatch(file.name.rpartition("/")[2]) and file.suffix not in BY_SUFFIX
        if is_note or "_temporary" in file.name.split("/"):
            return None
        return BY_SUFFIX.get(file.suffix) or self._sniff(file) or "csv"

    def _start_of(self, file: SourceFile) -> list[str]:
        with open_bytes(file) as stream:
            start = stream.read(1 << 16).decode(self.settings.encoding, "replace")
        return [line.strip() for line in start.removeprefix("\ufeff").splitlines() if line.strip()]

    def _sniff(self, file: SourceFile) -> FormatName | None:
        """Return the format that a file's start shows beyond doubt, if the model could use it."""
        lines = [line for line in self._start_of(file) if line[0] not in "#%"][:50]
        for name, known in FORMATS.items():
            fits = known.holds == "columns" or known.holds in self.expected or not self.expected
            if lines and fits and known.recognise and known.recognise(file, lines):
                return name
        return None

    def _format_of(self, file: SourceFile) -> FormatName:
        settings = self.settings
        if settings.format:
            return settings.format
        if file.suffix in _NOT_READ:
            raise InputError(f"{file} is {_NOT_READ[file.suffix]}.")
        if known := BY_SUFFIX.get(file.suffix) or self._sniff(file):
            return "lyrl" if known == "libsvm" and settings.label_file else known
        if "indices" in self.expected:
            return "libsvm"
        return "csv" if self.labelled or self._is_table(self._start_of(file)[:50]) else "lines"

    def _is_table(self, lines: list[str]) -> bool:
        """Whether unlabelled lines have the columns that the user or the model names."""
        marks = self.settings.delimiter or ",;\t|"
        if not lines or (self.settings.delimiter and marks in lines[0]):
            return True
        if not self.settings.header:
            between = (re.compile(rf"{re.escape(mark)}(?! )") for mark in marks)  # unlike in prose
            return any(all(map(mark.search, lines)) for mark in between)
        header = {fold(cell.strip('"')) for cell in re.split(f"[{re.escape(marks)}]", lines[0])}
        return not header.isdisjoint(map(fold, self.settings.feature_columns))
