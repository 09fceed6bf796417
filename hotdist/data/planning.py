"""Look at the sources, tell their format and columns, and cut them into pieces."""

import logging
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from hotdist import storage
from hotdist.data.files import SourceFile, open_bytes
from hotdist.data.pieces import CHUNK_BYTES, Piece, is_utf8
from hotdist.data.readers import FORMATS
from hotdist.data.readers.cells import Cells, fold
from hotdist.data.readers.columns import assign_columns, listing
from hotdist.data.readers.documents import has_both_halves, name_by_label
from hotdist.data.readers.parquet import count_row_groups
from hotdist.data.sources import Sources, as_list, find_files
from hotdist.errors import InputError
from hotdist.settings.ingest import FormatName, ReadSettings

logger = logging.getLogger(__name__)

DOCUMENTS_A_PIECE = 2048
BY_SUFFIX = {suffix: name for name, known in FORMATS.items() for suffix in known.suffixes}
_SPREADSHEETS = ("xls", "xlsx", "xlsm", "ods", "numbers")
_NOT_DATA = re.compile(r"_.*|(readme|licen[cs]e)(\..*)?", re.IGNORECASE)

Found = tuple[FormatName, list[SourceFile]]


@dataclass
class Plan:
    pieces: list[Piece]
    settings: ReadSettings  # with every column named
    unused_columns: list[str]
    skipped_files: list[str]

    @property
    def formats(self) -> list[FormatName]:
        return list(dict.fromkeys(piece.format for piece in self.pieces))

    @property
    def has_feature_ids(self) -> bool:
        """Whether the files number their features from an unstated 0 or 1."""
        return any(map(has_index_base, self.formats))


def has_index_base(format: FormatName) -> bool:
    return format in ("libsvm", "lyrl")


def plan_pieces(
    sources: Sources,
    settings: ReadSettings,
    labelled: bool,
    adapt: Callable[[Piece, Cells | None], Piece] = lambda piece, cells: piece,
    taxonomy_file: str | None = None,
) -> Plan:
    """Plan to read the sources. `adapt` may change the settings once the files' kind is known."""
    beside = {storage.absolute(url) for url in (settings.label_file, taxonomy_file) if url}
    found: list[Found] = []
    skipped: list[str] = []
    for source in as_list(sources):
        files = find_files(source, settings.include)
        files = [file for file in files if file.url not in beside] or files
        chosen = _choose(source, files, settings, labelled)
        read = {(file.url, file.member) for _, group in chosen for file in group}
        skipped += [str(file) for file in files if (file.url, file.member) not in read]
        found += chosen
    _refuse_repeats(found)
    whole = [adapt(Piece(name, tuple(files), settings, labelled), None) for name, files in found]
    settings = whole[0].settings
    unused: list[str] = []
    for piece in whole:
        read_cells = FORMATS[piece.format].cells
        if read_cells and (cells := next(read_cells(piece), None)):
            settings, unused = assign_columns(adapt(piece, cells), cells)
            break
    pieces = [part for piece in whole for part in _cut(replace(piece, settings=settings))]
    return Plan(pieces, settings, unused, skipped)


def _choose(
    source: str, files: list[SourceFile], settings: ReadSettings, labelled: bool
) -> list[Found]:
    """Tell files of rows from a tree of documents, and leave out what is neither."""
    shown = storage.redact(source)
    if len(files) == 1 and files[0].url == source and not files[0].member:
        name = settings.format or _format_of(files[0], settings, labelled)
        return [(name, files)]
    data = [file for file in files if not _NOT_DATA.fullmatch(file.name.rpartition("/")[2])]
    by_suffix = [file for file in data if file.suffix in BY_SUFFIX]
    if by_suffix and 4 * len(by_suffix) >= len(data) and settings.format != "documents":
        # Beside files of a known format, others are notes or a taxonomy, unless they hold rows.
        if not settings.format:
            data = [
                file
                for file in data
                if file.suffix in BY_SUFFIX or _sniff(file, settings) in ("libsvm", "parquet")
            ]
    elif (settings.format or _sniff((data or files)[0], settings)) in (None, "documents"):
        return [("documents", name_by_label(files, shown, bool(settings.include), labelled))]
    if not data:
        raise InputError(f"{shown} holds no files of rows.")
    if labelled and not settings.include and has_both_halves([file.name for file in data]):
        logger.warning(
            "%s holds files for training and for testing, and all are read: %s. "
            "Pick some with --include.", shown, listing([file.name for file in data], 6)
        )  # fmt: skip
    return [(settings.format or _format_of(file, settings, labelled), [file]) for file in data]


def _refuse_repeats(found: Sequence[Found]) -> None:
    seen = set()
    for file in (file for _, files in found for file in files):
        if (file.url, file.member) in seen:
            raise InputError(f"{file} is among the sources twice. Name it once.")
        seen.add((file.url, file.member))


def _start_of(file: SourceFile, settings: ReadSettings) -> str:
    with open_bytes(file) as stream:
        return stream.read(1 << 16).decode(settings.encoding, "replace").removeprefix("\ufeff")


def _sniff(file: SourceFile, settings: ReadSettings) -> FormatName | None:
    """Return the format that the start of a file shows beyond doubt."""
    start = _start_of(file, settings)
    lines = [line.strip() for line in start.splitlines() if line.lstrip()[:1] not in "#%"][:50]
    words = [word for line in lines for word in line.partition(" #")[0].split()]
    if start.startswith("PAR1"):
        return "parquet"
    if lines and lines[0].lower().startswith("@relation"):
        return "arff"
    if lines and re.match(r'\{\s*".*\}$', lines[0]):
        return "jsonl"
    if 3 * sum(bool(re.fullmatch(r"(-?\d+|qid):\S*", word)) for word in words) >= len(words) > 0:
        by_id = re.match(r"\d+  \d+:", lines[0]) and (file.suffix == "dat" or "lyrl" in file.name)
        return "lyrl" if by_id else "libsvm"
    return None


def _format_of(file: SourceFile, settings: ReadSettings, labelled: bool) -> FormatName:
    if file.suffix in _SPREADSHEETS:
        raise InputError(f"{file} is a spreadsheet. Save it as CSV, in UTF-8, and give that.")
    if known := BY_SUFFIX.get(file.suffix) or _sniff(file, settings):
        return "lyrl" if known == "libsvm" and settings.label_file else known
    first = _start_of(file, settings).lstrip().partition("\n")[0]
    header = {fold(cell.strip('"\r')) for cell in re.split(r"[,;\t|]", first)}
    named = set(map(fold, settings.text_columns + settings.number_columns))
    return "csv" if labelled or not first or settings.delimiter or header & named else "lines"


def _cut(piece: Piece) -> Iterator[Piece]:
    file = piece.file
    if piece.format == "documents":
        yield from (replace(piece, files=files) for files in _groups(piece.files))
        return
    count = -(-(file.size or 0) // CHUNK_BYTES) if file.has_random_access else 1
    length = 0
    if piece.format == "parquet" and count > 2:
        length = count_row_groups(file)
    elif FORMATS[piece.format].splits_at_lines and is_utf8(piece.settings.encoding):
        length = 0 if file.suffix == "json" else file.size or 0
    count = min(count, length)
    if count <= 1:
        yield piece
        return
    for start, stop in pairwise(length * part // count for part in range(count + 1)):
        yield replace(piece, start=start, stop=stop)


def _groups(files: Sequence[SourceFile]) -> Iterator[tuple[SourceFile, ...]]:
    """Group documents at names chosen by hash, so that a new file disturbs only its own group."""
    for archive, members in groupby(files, lambda file: file.member and file.archive):
        if archive and archive.suffix != "zip":  # a tar can only be read from its start
            yield tuple(members)
            continue
        group: list[SourceFile] = []
        for file in members:
            group.append(file)
            if zlib.crc32(file.name.encode(errors="replace")) % DOCUMENTS_A_PIECE == 0:
                yield tuple(group)
                group = []
        if group:
            yield tuple(group)
