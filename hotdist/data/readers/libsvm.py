"""LIBSVM: `label,label index:value index:value # comment`."""

import logging
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.data.files import wrong_encoding
from hotdist.data.pieces import Piece
from hotdist.data.readers.vectors import too_wide, vector_columns
from hotdist.data.records import MAX_FEATURES, NEXT_LABEL, Records, make_records, pack

logger = logging.getLogger(__name__)

# Extreme classification files start with their numbers of rows, features and labels.
_SIZES_LINE = re.compile(rb"(?:\s*#[^\n]*\n)*+\s*(\d+[ \t]+\d+[ \t]+\d+)[ \t\r]*\n")


def read_libsvm(piece: Piece) -> Iterator[Records]:
    from hotdist.kernels.libsvm import NO_FAULT, parse_libsvm

    lines_before = 0
    for block in piece.blocks():
        if b"\n" not in block:
            block = block.replace(b"\r", b"\n")
        if unended := not block.endswith(b"\n"):
            block += b"\n"
        if not (piece.start or lines_before) and (sizes := _SIZES_LINE.match(block)):
            block = block[: sizes.start(1)] + block[sizes.end(1) :]
        if b"\0" in block[:64]:
            raise wrong_encoding(piece.where(lines_before + 1), piece.settings.encoding)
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
        vectors = vector_columns(piece, lines, starts, indices[: starts[-1]], values[: starts[-1]])
        names = _decode(piece, lines, pack(label_starts, labels[: label_starts[-1]]))
        yield make_records(lines, label=pc.replace_substring(names, ",", NEXT_LABEL), **vectors)
        lines_before += n_lines
        if unended and piece.labelled:  # a cut inside a number leaves a valid row
            logger.warning("%s has no line break at its end. Is it cut off?", piece.file)


def _decode(piece: Piece, lines: np.ndarray, labels: pa.Array) -> pa.Array:
    try:
        return labels.cast(pa.large_string())
    except pa.ArrowInvalid:
        valid = [raw.decode(errors="ignore").encode() == raw for raw in labels.to_pylist()]
        raise wrong_encoding(piece.where(lines[valid.index(False)]), "utf-8") from None


def _explain(word: str) -> str:
    index, _, value = word.partition(":")
    if re.fullmatch(r"-[0-9]+", index) and value:
        return f"{word!r} has a negative index. Features are numbered from 0 or 1."
    if not (re.fullmatch(r"[0-9]+", index) and value):
        return f"{word!r} is not index:value. The file may be cut off, or not LIBSVM (--format)."
    if int(index) >= MAX_FEATURES:
        return too_wide(int(index))
    return f"the value in {word!r} is not a finite 32-bit number. Mend it or leave the pair out."
