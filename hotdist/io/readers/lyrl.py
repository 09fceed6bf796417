"""RCV1-v2 as published in LYRL2004: vectors that start with a story's id, and a file of topics."""

import re
from collections.abc import Iterator

import pyarrow as pa

from hotdist.errors import InputError
from hotdist.io.files import SourceFile
from hotdist.io.pieces import Format, Piece
from hotdist.io.readers.libsvm import has_pairs, read_libsvm
from hotdist.io.records import NEXT_LABEL, Records, with_column
from hotdist.io.sources import find_files
from hotdist.io.text import read_lines


def _read(piece: Piece) -> Iterator[Records]:
    topics = _read_topics(piece) if piece.labelled else {}
    for records in read_libsvm(piece):
        stories = records["label"]  # a story's id stands where LIBSVM has the label
        labels = pa.array([topics.get(story) for story in stories.to_pylist()], stories.type)
        yield with_column(with_column(records, "id", stories), "label", labels)


def _read_topics(piece: Piece) -> dict[str, str]:
    """Return each story's raw label, from lines of `topic story 1`."""
    if piece.settings.label_file is None:
        raise InputError(
            f"{piece.file} holds LYRL2004 vectors, which have no labels. Name their topics with "
            "--label-file, or pass --format libsvm if each line starts with its label."
        )
    labels: dict[str, str] = {}
    for file in find_files(piece.settings.label_file):
        for number, line in enumerate(read_lines(file, piece.settings.encoding), start=1):
            words = line.split()
            if not words or words[0].startswith("#"):
                continue
            if len(words) != 3:
                problem = "expected a topic, a story and 1, as in 'E11 2286 1'."
                raise InputError(f"{file}, line {number}: {problem}")
            topic, story, applies = words
            if applies != "0":
                labels[story] = labels[story] + NEXT_LABEL + topic if story in labels else topic
    return labels


def _recognise(file: SourceFile, lines: list[str]) -> bool:
    named = file.suffix == "dat" or "lyrl" in file.name
    return bool(named and re.match(r"\d+  \d+:", lines[0]) and has_pairs(file, lines))


# A file is not cut, since each piece would load all the topics.
FORMAT = Format("LYRL2004 vectors", records=_read, recognise=_recognise, holds="indices")
