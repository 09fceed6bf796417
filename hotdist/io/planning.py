"""Look at the sources, name their columns, and divide them into pieces of a task's size."""

import math
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from hotdist import storage
from hotdist.errors import InputError
from hotdist.io.detection import (
    Detector,
    Found,
    may_pool,
    naming_the_true_format,
    refuse_mixed_list,
)
from hotdist.io.files import IN_MEMORY, SourceFile
from hotdist.io.memory import MemoryTable
from hotdist.io.pieces import CHUNK_BYTES, Piece
from hotdist.io.readers import FORMATS, read_cells
from hotdist.io.readers.workbook import sheet_names
from hotdist.io.sources import (
    Source,
    Sources,
    addresses,
    as_list,
    find_files,
    refuse_files_of_logged_tables,
)
from hotdist.io.tables.cells import Cells
from hotdist.io.tables.roles import assign_roles
from hotdist.settings.files import FormatName
from hotdist.settings.ingest import ReadSettings

# On average. Larger groups cost fewer tasks, and more parsing again when one file changes.
DOCUMENTS_PER_PIECE = 2048
SMALL_FILES_PER_PIECE = 64


@dataclass
class Plan:
    """How the sources will be read."""

    pieces: list[Piece]
    settings: ReadSettings  # with every column named
    unused_columns: list[str]
    skipped_files: list[str]
    sample: Cells | None  # the first rows of the first table
    sheets: list[str]  # the names of those that are read, of any workbook

    @property
    def formats(self) -> list[FormatName]:
        return list(dict.fromkeys(piece.format for piece in self.pieces))


def has_index_base(format: FormatName) -> bool:
    """Tell whether a format numbers its features from an unstated 0 or 1."""
    return FORMATS[format].holds == "indices"


def plan_pieces(
    sources: Sources,
    settings: ReadSettings,
    labelled: bool,
    adapt: Callable[[Piece, Cells | None], Piece] = lambda piece, cells: piece,
    taxonomy_file: str | None = None,
    label_map: str | None = None,
    expected: Collection[str] = (),
    carried: Sequence[str] = (),
) -> Plan:
    """Plan to read the sources.

    `adapt` may change each file's format and settings. It is called once more with the first rows
    of the first table, and the settings that it gives then hold for all files.
    The taxonomy and the label map are not rows, even if they lie in a source's folder.
    `expected` are the records' columns that a model needs, and rule out the formats without them.
    `carried` are input columns that the records are to bring along as text.
    """
    detector = Detector(settings, labelled, expected)
    found, skipped = _find(as_list(sources), detector, [taxonomy_file, label_map])
    asked = partial(
        Piece, settings=settings, labelled=labelled, expected=(*expected,), carried=(*carried,)
    )
    whole = [adapt(asked(format, tuple(files)), None) for format, files in found]
    whole, sheets = _by_sheet(whole)
    settings, sample = whole[0].settings, None
    unused: list[str] = []
    for piece in whole:  # the first table with rows settles the columns of all
        with naming_the_true_format(piece.file, piece.format):
            if sample := next(read_cells(piece), None):
                sample = replace(sample, origin=adapt(piece, sample))
                settings, unused = assign_roles(sample, has_tree=bool(taxonomy_file))
                break
    planned = [replace(piece, settings=settings, planned=True) for piece in whole]
    for file in skipped:
        if settings.checks and (format := detector.format_if_skipped(file)):
            other = Piece(format, (file,), settings=settings, labelled=labelled)
            _refuse_skipped_rows(other, planned[0], sample)
    return Plan(list(_divide(planned)), settings, unused, [*map(str, skipped)], sample, sheets)


def _find(
    sources: list[Source], detector: Detector, side_files: list[str | None]
) -> tuple[list[Found], list[SourceFile]]:
    """Return the files of rows with their formats, and the files that are left out."""
    settings = detector.settings
    refuse_files_of_logged_tables(addresses(sources))
    if detector.labelled and not may_pool(settings):
        refuse_mixed_list(addresses(sources))
    no_rows = {storage.absolute(url) for url in (settings.label_file, *side_files) if url}
    found: list[Found] = []
    listed: list[SourceFile] = []
    for source in sources:
        if isinstance(source, MemoryTable):
            found += [("parquet", [file]) for file in source.files]
            continue
        files = find_files(source, settings.include)
        files = [file for file in files if file.url not in no_rows] or files
        found += detector.choose(source, files)
        listed += files
    read = set()
    for file in (file for _, files in found for file in files if file.url != IN_MEMORY):
        if (file.url, file.member) in read:
            raise InputError(f"{file} is among the sources twice. Name it once.")
        read.add((file.url, file.member))
    return found, [file for file in listed if (file.url, file.member) not in read]


def _by_sheet(whole: list[Piece]) -> tuple[list[Piece], list[str]]:
    """Return the pieces with one for each sheet of a workbook, and the sheets' names."""
    pieces, sheets = [], []
    for piece in whole:
        with naming_the_true_format(piece.file, piece.format):
            names = sheet_names(piece) if piece.format == "workbook" else []
        apart = [replace(piece, files=(replace(piece.file, sheet=name),)) for name in names]
        pieces += apart if len(apart) > 1 else [piece]
        sheets += names
    return pieces, list(dict.fromkeys(sheets))


def _refuse_skipped_rows(skipped: Piece, first: Piece, sample: Cells | None) -> None:
    """Stop at a file that its name leaves out, if it is like those that are read."""
    is_alike = skipped.format == first.format and not FORMATS[first.format].cells
    with suppress(InputError):  # then it is no table
        if sample and (cells := next(read_cells(skipped), None)):
            given = first.settings
            needed = given.feature_columns + (given.label_columns if first.labelled else [])
            by_name = given.header and bool(needed)
            is_alike = all(map(cells.find, needed)) if by_name else cells.names == sample.names
    if is_alike:
        raise InputError(
            f"{skipped.file} holds rows like those of {first.file}, and would be left out for its "
            "name. Give it as a source of its own, or choose the files with --include."
        )


def _divide(whole: list[Piece]) -> Iterator[Piece]:
    """Cut large files, and group small ones where there are many."""

    def kind(piece: Piece) -> tuple[str, bool]:
        """Return the format, and whether the file is small."""
        size = CHUNK_BYTES if piece.file.size is None else piece.file.size
        # Neither the sheets of an archive's member nor what is in memory are loaded as a group.
        stands_alone = piece.file.sheet or piece.file.url == IN_MEMORY
        return piece.format, not stands_alone and size * SMALL_FILES_PER_PIECE < CHUNK_BYTES

    for (format, small), alike in groupby(whole, kind):
        pieces = list(alike)
        if format == "documents":
            for piece in pieces:
                groups = _groups(piece.files, DOCUMENTS_PER_PIECE)
                yield from (replace(piece, files=files) for files in groups)
        elif small and len(pieces) > SMALL_FILES_PER_PIECE:
            groups = _groups([piece.file for piece in pieces], SMALL_FILES_PER_PIECE)
            yield from (replace(pieces[0], files=files) for files in groups)
        else:
            yield from (part for piece in pieces for part in _cut(piece))


def _cut(piece: Piece) -> list[Piece]:
    cut = FORMATS[piece.format].cut
    count = math.ceil((piece.file.size or 0) / CHUNK_BYTES)
    needs_rows_above = piece.settings.fill_levels and piece.labelled
    if cut and count > 1 and piece.file.has_random_access and not needs_rows_above:
        return cut(piece, count)
    return [piece]


def _groups(files: Sequence[SourceFile], usual: int) -> Iterator[tuple[SourceFile, ...]]:
    """Group files at names chosen by hash, so that a new file disturbs only its own group."""
    for archive, members in groupby(files, lambda file: file.archive if file.member else None):
        if archive and archive.suffix != "zip":  # a tar can only be read from its start
            yield tuple(members)
            continue
        group: list[SourceFile] = []
        for file in members:
            group.append(file)
            if zlib.crc32(file.name.encode(errors="replace")) % usual == 0:
                yield tuple(group)
                group = []
        if group:
            yield tuple(group)
