"""RCV1-v2 as published in LYRL2004: vectors that start with a story's id, and a file of topics."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from hotdist.errors import InputError
from hotdist.io.files import SourceFile, read_lines
from hotdist.io.format import Format
from hotdist.io.pieces import Piece, in_chunks
from hotdist.io.readers.libsvm import has_pairs, read_libsvm
from hotdist.io.records import NEXT_LABEL, Records, with_column
from hotdist.io.sources import find_files


def read_lyrl(piece: Piece) -> Iterator[Records]:
    topics = _read_topics(piece) if piece.labelled else None
    for records in read_libsvm(piece):
        ids = records["label"]
        records = with_column(records, "id", ids)
        if topics is not None:
            stories, labels = topics
            records = with_column(records, "label", labels.take(pc.index_in(ids, stories)))
        yield records


def _read_topics(piece: Piece) -> tuple[pa.Array, pa.Array]:
    """Return each story's id and its raw label, from lines of `topic story 1`."""
    if piece.settings.label_file is None:
        raise InputError(
            f"{piece.file} holds LYRL2004 vectors, which have no labels. Name their topics with "
            "--label-file, or pass --format libsvm if each line starts with its label."
        )
    pairs = [pa.table({"topic": [], "story": []}, _PAIR)]
    for file in find_files(piece.settings.label_file):
        number = 1
        lines = read_lines(file, piece.settings.encoding)
        for chunk in in_chunks((line, len(line)) for line in lines):
            text = pc.utf8_trim_whitespace(pa.array(chunk, pa.large_string()))
            filled = pc.and_not(pc.not_equal(text, ""), pc.starts_with(text, "#"))
            words = pc.ascii_split_whitespace(text)
            bad = pc.index(pc.and_(filled, pc.not_equal(pc.list_value_length(words), 3)), True)
            if bad.as_py() >= 0:
                where = f"{file}, line {number + bad.as_py()}"
                raise InputError(f"{where}: expected a topic, a story and 1, as in 'E11 2286 1'.")
            words = words.filter(filled)
            words = words.filter(pc.not_equal(pc.list_element(words, 2), "0"))
            pairs.append(
                pa.table([pc.list_element(words, 0), pc.list_element(words, 1)], _PAIR.names)
            )
            number += len(chunk)
    stories = pa.concat_tables(pairs).group_by("story", use_threads=False)
    topics = stories.aggregate([("topic", "list")])
    labels = pc.binary_join(topics["topic_list"], pa.scalar(NEXT_LABEL, pa.large_string()))
    return topics["story"].combine_chunks(), labels.combine_chunks()


_PAIR = pa.schema({"topic": pa.large_string(), "story": pa.large_string()})


def _recognise(file: SourceFile, lines: list[str]) -> bool:
    named = file.suffix == "dat" or "lyrl" in file.name
    return bool(named and re.match(r"\d+  \d+:", lines[0]) and has_pairs(file, lines))


# A file is not cut, since each piece would load all the topics.
FORMAT = Format("LYRL2004 vectors", records=read_lyrl, recognise=_recognise, holds="indices")
