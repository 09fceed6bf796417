"""Tell which of a source's files hold rows and in what format, and keep test files apart."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile

from hotdist import storage
from hotdist.errors import InputError
from hotdist.io.conventions import fold
from hotdist.io.files import SourceFile, open_bytes
from hotdist.io.readers import FORMATS
from hotdist.io.readers.csv import DELIMITERS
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

# A word may also begin at a capital, as in productsTest.
_WORD = r"(?:(?<![a-zA-Z])|(?<=[a-z])(?=[A-Z][a-z]))(?i:(?:{})(?:set|data)?)(?![a-z]|[A-Z][A-Z])"
_TRAIN = re.compile(_WORD.format("train|training|trainval"))
_HELD_OUT = re.compile(
    _WORD.format("test|testing|val|valid|validation|dev|eval|evaluation|h[eo]ld[-_]?out")
)
_TEST_ENDING = re.compile(r"(?i)[-_. ](test|val|validation|h[eo]ld[-_]?out)(?=\.[a-z0-9.]+$)")

Found = tuple[FormatName, list[SourceFile]]


@dataclass(frozen=True)
class Detector:
    """Tells formats by the user's settings, the files' names, and their first lines."""

    settings: FileSettings
    labelled: bool
    expected: Collection[str]  # the records' columns that a model needs; none before training

    def choose(self, source: str, files: list[SourceFile]) -> list[Found]:
        """Tell files of rows from a tree of documents, and leave out what is neither."""
        settings, shown = self.settings, storage.redact(source)
        if len(files) == 1 and files[0].url == source and not files[0].member:
            return [(self._format_of(files[0]), files)]
        data = self._files_of_rows(files)
        keeps_apart = self.labelled and not may_pool(settings)
        if keeps_apart and any(file.archive_name for file in files):
            _refuse_mixed_source(shown, [file.archive_name or file.name for file in data or files])
        if data is None:
            named = _name_by_label(files, shown, settings, self.labelled)
            return [("documents", named)]
        if not data:
            raise InputError(f"{shown} holds no files of rows.")
        if keeps_apart:
            _refuse_mixed_source(shown, [file.name for file in data])
        if settings.checks and "*" not in settings.include:
            _refuse_copies(data)
        return [(self._format_of(file), [file]) for file in data]

    def _files_of_rows(self, files: list[SourceFile]) -> list[SourceFile] | None:
        """Return the files that hold rows, or None if each file is a document."""
        stated = self.settings.format
        not_notes = [file for file in files if not _NOTES.fullmatch(file.name.rpartition("/")[2])]
        usable = [file for file in not_notes if not _WORK_FOLDER.search(file.name)]
        if any(_WORK_FOLDER.search(f"{glob}/") for glob in self.settings.include):
            usable = not_notes  # the user asks for such a folder by name
        known = [file for file in usable or not_notes if file.suffix in BY_SUFFIX]
        # A few tables among many documents are about those documents.
        if known and 4 * len(known) >= len(usable) and stated != "documents":
            # Beside files of a known format, others are notes or a taxonomy, unless they hold rows.
            suffixes = {*BY_SUFFIX, *_NOT_READ}
            return [x for x in usable if stated or x.suffix in suffixes or self._has_rows(x)]
        are_documents = (stated or self._sniff((usable or files)[0])) in (None, "documents")
        return None if are_documents else usable

    def _has_rows(self, file: SourceFile) -> bool:
        return self._sniff(file) not in (None, "jsonl")  # a log may be JSON Lines too

    def format_if_skipped(self, file: SourceFile) -> FormatName | None:
        """Return the format in which a file that is left out could hold rows after all."""
        is_note = _NOTES.fullmatch(file.name.rpartition("/")[2]) and file.suffix not in BY_SUFFIX
        if is_note or "_temporary" in file.name.split("/"):
            return None
        return BY_SUFFIX.get(file.suffix) or self._sniff(file) or "csv"

    def _start_of(self, file: SourceFile) -> list[str]:
        """Return a file's first lines that are not blank. It may be no text at all."""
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
        """Tell whether unlabelled lines have the columns that the user or the model names."""
        marks = self.settings.delimiter or DELIMITERS
        if not lines or (self.settings.delimiter and marks in lines[0]):
            return True
        if not self.settings.header:
            between = (re.compile(rf"{re.escape(mark)}(?! )") for mark in marks)  # unlike in prose
            return any(all(map(mark.search, lines)) for mark in between)
        header = {fold(cell.strip('"')) for cell in re.split(f"[{re.escape(marks)}]", lines[0])}
        return not header.isdisjoint(map(fold, self.settings.feature_columns))


@contextmanager
def naming_the_true_format(file: SourceFile, format: FormatName) -> Iterator[None]:
    """Name the real cause of a failure to read a file, if its first bytes show one."""
    try:
        yield
    except InputError:
        with open_bytes(file) as stream:
            start = stream.read(1 << 16)
        for signature, (reader, what) in _SIGNATURES.items():
            if re.match(signature, start, re.DOTALL):
                if reader == format:
                    break
                raise InputError(f"{file} is {what}.") from None
        raise


def _refuse_copies(files: list[SourceFile]) -> None:
    """Stop at `rows.xlsx` beside `rows.csv`, which was most likely saved from it."""
    first: dict[str, SourceFile] = {}
    for file in (file for file in files if file.suffix in BY_SUFFIX):
        stem = file.name[: file.name.lower().rindex(f".{file.suffix}")]
        other = first.setdefault(stem, file)
        # Each month's export may be an archive with a table of the same name.
        in_two_archives = file.member and other.member and file.url != other.url
        if other is not file and not (in_two_archives and file.size != other.size):
            raise InputError(
                f"{other} and {file} seem to be one table in two forms. Pick one, as in --include "
                f"'*{other.name.removeprefix(stem)}', or read both with --include '*'."
            )


def _find_halves(names: Sequence[str]) -> tuple[str, str] | None:
    """Return the first name for training and the first held-out one, if there are both."""
    levels = zip(*(name.split("/")[:-1] for name in names), strict=False)
    above_all = takewhile(lambda level: len(set(level)) == 1, levels)  # these tell nothing
    prefix_length = sum(len(level[0]) + 1 for level in above_all)
    train = [name for name in names if _TRAIN.search(name[prefix_length:])]
    others = (name for name in names if not _TRAIN.search(name[prefix_length:]))
    held_out = [name for name in others if _HELD_OUT.search(name[prefix_length:])]
    if train and held_out:
        return train[0], held_out[0]
    known = {*names}  # as products_test.csv lies beside products.csv
    pairs = ((_TEST_ENDING.sub("", name), name) for name in held_out)
    return next(((plain, name) for plain, name in pairs if plain != name and plain in known), None)


def may_pool(settings: FileSettings) -> bool:
    """Tell whether the user asks for training and test files, as `--include '*.csv'` does not."""
    return not settings.checks or "*" in settings.include or bool(_find_halves(settings.include))


def _refuse_mixed_source(source: str, names: Sequence[str]) -> None:
    if halves := _find_halves(names):
        words = _TRAIN.findall(halves[0]) or [halves[0].rpartition("/")[2]]
        train, held_out = words[-1], _HELD_OUT.findall(halves[1])[-1]
        raise InputError(
            f"{source} mixes files for training, such as '{halves[0]}', with held-out ones, such "
            f"as '{halves[1]}'. Pick some, as in --include '*{train}*' or --include "
            f"'*{held_out}*', or pool them all with --include '*'."
        )


def refuse_mixed_list(sources: Sequence[str]) -> None:
    """Refuse what a shell makes of `data/*`. Unlike a person, it puts `test` before `train`."""
    names = [*map(storage.redact, sources)]
    if (halves := _find_halves(names)) and names.index(halves[1]) < names.index(halves[0]):
        raise InputError(
            f"The sources mix files for training, such as {halves[0]}, with held-out ones, such as "
            f"{halves[1]}. Name only one kind, or pool them all with --include '*'."
        )


def _name_by_label(
    files: Sequence[SourceFile], source: str, settings: FileSettings, labelled: bool
) -> list[SourceFile]:
    """Rename one source's files to `label/…/file`, without the folders that only wrap the tree.

    So `news/train/sport/1.txt` in an archive becomes `sport/1.txt`. Refuse both halves of a split.
    """
    paths = [file.name.split("/") for file in files]
    folders = [path[:-1] for path in paths if len(path) > 1]
    if not folders:  # the source is one class's folder
        named = (replace(file, name="/".join(str(file).split("/")[-2:])) for file in files)
        return list(named if labelled else files)
    alike = takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))
    wrapper_depth = min(len(list(alike)), max(map(len, folders)) - 1)
    below: dict[str, set[str]] = {}  # each top folder's own folders
    for folder in folders:
        if len(folder) > wrapper_depth + 1:
            below.setdefault(folder[wrapper_depth], set()).add(folder[wrapper_depth + 1])
    classes_repeat = len(set().union(*below.values())) < sum(map(len, below.values()))
    if classes_repeat and (halves := _find_halves(list(below))):
        if labelled and not may_pool(settings):
            raise InputError(
                f"{source} holds the folders {', '.join(sorted(below))}, which are parts of a "
                f"split and not classes. Pick one, as in --include '{halves[0]}', or pool them "
                "with --include '*'."
            )
        if labelled:  # the halves are pooled, so their folders are no part of the labels
            wrapper_depth += 1
    elif not (settings.include or files[0].member):
        wrapper_depth = 0  # the user named the top of the tree
    return [
        replace(file, name="/".join(path[min(wrapper_depth, len(path) - 1) :]))
        for file, path in zip(files, paths, strict=True)
    ]
