"""LIBSVM: `label,label index:value index:value # comment`."""

import logging
import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow.compute as pc

from hotdist.errors import InputError
from hotdist.io.conventions import MAX_FEATURES
from hotdist.io.files import SourceFile
from hotdist.io.pieces import Format, Piece
from hotdist.io.records import NEXT_LABEL, Records, make_records, pack, unpack
from hotdist.io.tables.arrays import STRING
from hotdist.io.tables.vectors import sparse_columns, too_wide

logger = logging.getLogger(__name__)

_COUNTED_BYTES = 1 << 20
# Extreme classification files start with their numbers of rows, features and labels.
_SIZES_LINE = re.compile(
    rb"(?:\s*#[^\n]*\n)*+\s*((\d{1,18})[ \t]+(\d{1,18})[ \t]+(\d{1,18}))[ \t\r]*\n"
)
_NO_ROW = re.compile(rb"\n(?=[ \t\r]*[\n#])")


def read_libsvm(piece: Piece) -> Iterator[Records]:
    lines_before, has_sizes = 0, False
    limits: dict[str, int] = {}
    for block in piece.blocks():
        if b"\n" not in block:
            block = block.replace(b"\r", b"\n")
        if unended := not block.endswith(b"\n"):
            block += b"\n"
        if not (piece.start or lines_before) and (sizes := _SIZES_LINE.match(block)):
            block, has_sizes = block[: sizes.start(1)] + block[sizes.end(1) :], True
            limits = {"features": int(sizes[3]), "labels": int(sizes[4])} if piece.labelled else {}
        records, n_lines = _parse(piece, block, lines_before)
        if limits:
            _check_widths(piece, limits, records)
        yield records
        lines_before += n_lines
        if unended and piece.labelled:  # a cut inside a number leaves a valid row
            logger.warning("%s has no line break at its end. Is it cut off?", piece.file)
    if piece.stop is None and (piece.start or has_sizes):
        _check_row_count(piece.whole())


def _parse(piece: Piece, block: bytes, lines_before: int) -> tuple[Records, int]:
    """Return a block's rows, and its number of lines."""
    from hotdist.kernels.libsvm import NO_FAULT, parse_libsvm

    # Sized for the worst case. Pages that the parser does not reach take no memory.
    rows = np.empty((len(block) // 2 + 1, 3), np.int32)
    rows[0] = 0
    labels = np.empty(len(block), np.uint8)
    indices = np.empty(len(block) // 4 + 1, np.int32)
    values = np.empty(len(indices), np.float32)
    text = np.frombuffer(block, np.uint8)
    n_rows, n_lines, fault = parse_libsvm(text, MAX_FEATURES - 1, rows, labels, indices, values)
    if fault != NO_FAULT:
        word = block[fault : fault + 60].split()[0].decode(errors="replace")
        raise piece.fault(lines_before + n_lines, _explain(word))
    lines = rows[1 : n_rows + 1, 0].astype(np.int64) + lines_before
    starts, label_starts = rows[: n_rows + 1, 1], rows[: n_rows + 1, 2]
    vectors = sparse_columns(piece, lines, starts, indices[: starts[-1]], values[: starts[-1]])
    names = pack(label_starts, labels[: label_starts[-1]]).cast(STRING)
    label = pc.replace_substring(names, ",", NEXT_LABEL)
    return make_records(lines, label=label, **vectors), n_lines


def _check_widths(piece: Piece, limits: dict[str, int], records: Records) -> None:
    """Warn once of ids past the line of sizes, whether they count from 0 or from 1."""
    names = pc.unique(pc.split_pattern(records["label"], NEXT_LABEL).flatten()).to_pylist()
    numbers = (int(name) for name in names if re.fullmatch(r"\s*[0-9]{1,18}", name))
    _, indices = unpack(records["indices"], np.int32)
    highest = {"features": int(indices.max(initial=0)), "labels": max(numbers, default=0)}
    for what in [what for what, limit in limits.items() if highest[what] > limit]:
        logger.warning(
            "The first line of %s promises %s %s, and one has the id %s. All are read.",
            piece.file, limits.pop(what), what, highest[what],
        )  # fmt: skip


def _check_row_count(piece: Piece) -> None:
    """Hold a file against its line of sizes. A row with no label and no feature is a blank line."""
    blocks = piece.blocks(_COUNTED_BYTES)
    first = next(blocks, b"")
    if not (sizes := _SIZES_LINE.match(first)):
        return
    promised, lines, rows = int(sizes[2]), 0, 0
    for block in filter(None, chain([first[sizes.end() :]], blocks)):
        ended = b"\n" + block.removesuffix(b"\n") + b"\n"
        lines += ended.count(b"\n") - 1
        rows += ended.count(b"\n") - 1 - len(_NO_ROW.findall(ended))
    disagrees = f"The first line of {piece.file} promises {promised:,} rows, and it has {rows:,}."
    if promised > lines:
        raise InputError(f"{disagrees} It seems to be cut off. If it is whole, remove that line.")
    if promised < rows and piece.labelled:
        logger.warning("%s All are read.", disagrees)


def _explain(word: str) -> str:
    """Say what is wrong with the word at which the parser stopped."""
    index, _, value = word.partition(":")
    if re.fullmatch(r"-[0-9]+", index) and value:
        return f"{word!r} has a negative index. Features are numbered from 0 or 1."
    if not (re.fullmatch(r"[0-9]+", index) and value):
        return f"{word!r} is not index:value. The file may be cut off, or not LIBSVM (--format)."
    if int(index) >= MAX_FEATURES:
        return too_wide(int(index))
    return f"the value in {word!r} is not a finite 32-bit number. Mend it or leave the pair out."


def has_pairs(file: SourceFile, lines: list[str]) -> bool:
    """Tell whether at least a third of the words are index:value."""
    if len(lines) > 1 and _SIZES_LINE.match(f"{lines[0]}\n".encode()):
        lines = lines[1:]
    words = [word for line in lines for word in line.partition(" #")[0].split()]
    return 3 * sum(bool(re.fullmatch(r"(-?\d+|qid):\S*", word)) for word in words) >= len(words)


FORMAT = Format(
    "LIBSVM",
    ("libsvm", "svm", "svmlight"),
    records=read_libsvm,
    recognise=has_pairs,
    cut=Piece.cut_at_lines,
    holds="indices",
)
