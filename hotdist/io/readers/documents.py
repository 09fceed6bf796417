"""Plain text: one file a row, labelled by its folders."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from hotdist.errors import InputError
from hotdist.io.files import (
    MAX_LINE_BYTES,
    TOO_LONG,
    SourceFile,
    load_each,
    open_bytes,
    printable,
    wrong_encoding,
)
from hotdist.io.format import Format
from hotdist.io.held_out import find_halves, may_pool
from hotdist.io.pieces import Piece, in_chunks
from hotdist.io.records import NEXT_LEVEL, Records, make_records
from hotdist.settings.files import FileSettings


def _read(piece: Piece) -> Iterator[Records]:
    place = {file: number for number, file in enumerate(piece.files, start=1)}
    for chunk in in_chunks((pair, len(pair[1])) for pair in map(_content, load_each(piece.files))):
        names = [printable(file.name) for file, _ in chunk]
        yield make_records(
            [place[file] for file, _ in chunk],
            id=names,
            label=[name.rpartition("/")[0].replace("/", NEXT_LEVEL) for name in names],
            text=[_decode(file, content, piece.settings.encoding) for file, content in chunk],
        )


def _content(file: SourceFile) -> tuple[SourceFile, bytes]:
    with open_bytes(file) as stream:
        content = stream.read(MAX_LINE_BYTES + 1)
    if len(content) > MAX_LINE_BYTES:
        raise InputError(f"{file} {TOO_LONG}")
    return file, content


def _decode(file: SourceFile, content: bytes, encoding: str) -> str:
    try:
        return content.decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n")
    except UnicodeError:
        raise wrong_encoding(str(file), encoding) from None


def name_by_label(
    files: Sequence[SourceFile], source: str, settings: FileSettings, labelled: bool
) -> list[SourceFile]:
    """Rename one source's files to `label/…/file`, without the folders that only wrap the tree."""
    paths = [file.name.split("/") for file in files]
    folders = [path[:-1] for path in paths if len(path) > 1]
    if not folders:  # the source is one class's folder
        named = (replace(file, name="/".join(str(file).split("/")[-2:])) for file in files)
        return list(named if labelled else files)
    alike = takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))
    shared = min(len(list(alike)), max(map(len, folders)) - 1)
    below: dict[str, set[str]] = {}
    for folder in folders:
        if len(folder) > shared + 1:
            below.setdefault(folder[shared], set()).add(folder[shared + 1])
    classes_repeat = len(set().union(*below.values())) < sum(map(len, below.values()))
    if classes_repeat and (halves := find_halves(list(below))):
        if labelled and not may_pool(settings):
            raise InputError(
                f"{source} holds the folders {', '.join(sorted(below))}, which are parts of a "
                f"split and not classes. Pick one, as in --include '{halves[0]}', or pool them "
                "with --include '*'."
            )
        shared += labelled
    elif not (settings.include or files[0].member):
        shared = 0  # the user named the top of the tree
    return [
        replace(file, name="/".join(path[min(shared, len(path) - 1) :]))
        for file, path in zip(files, paths, strict=True)
    ]


FORMAT = Format("documents, labelled by folder", records=_read, holds="text")
