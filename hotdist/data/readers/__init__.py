"""Readers, one file a format. A new format is a module here and a line in `FORMATS`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hotdist.data.keys import row_keys
from hotdist.data.pieces import Piece
from hotdist.data.readers.arff import read_arff
from hotdist.data.readers.cells import Cells
from hotdist.data.readers.delimited import read_delimited
from hotdist.data.readers.documents import read_documents, read_text_lines
from hotdist.data.readers.json_lines import read_json_lines
from hotdist.data.readers.libsvm import read_libsvm
from hotdist.data.readers.lyrl import read_lyrl
from hotdist.data.readers.parquet import read_parquet
from hotdist.data.readers.table import table_records
from hotdist.data.records import Records, with_column
from hotdist.settings.ingest import FormatName


@dataclass(frozen=True)
class Format:
    """A table's reader gives cells; any other gives records."""

    suffixes: tuple[str, ...] = ()
    records: Callable[[Piece], Iterator[Records]] | None = None
    cells: Callable[[Piece], Iterator[Cells]] | None = None
    splits_at_lines: bool = False


FORMATS: dict[FormatName, Format] = {
    "libsvm": Format(("libsvm", "svm", "svmlight"), read_libsvm, splits_at_lines=True),
    "lyrl": Format((), read_lyrl),  # in one piece, since each piece loads all the topics
    "documents": Format((), read_documents),
    "lines": Format((), read_text_lines),
    "parquet": Format(("parquet", "pq"), cells=read_parquet),
    "csv": Format(("csv", "tsv", "tab"), cells=read_delimited),
    "jsonl": Format(("jsonl", "ndjson", "json"), cells=read_json_lines, splits_at_lines=True),
    "arff": Format(("arff",), cells=read_arff),
}


def read_piece(piece: Piece) -> Iterator[Records]:
    """Yield the piece's rows in order, in chunks of bounded size, each row numbered and keyed."""
    reader = FORMATS[piece.format]
    if reader.cells:
        chunks = table_records(piece, reader.cells(piece))
    else:
        assert reader.records
        chunks = reader.records(piece)
    done = 0
    for records in chunks:
        if len(records):
            # A file's name holds its label, which may be corrected later, so it is no key.
            keys = row_keys(records, by_id=piece.format != "documents")
            records = with_column(records, "key", pa.array(keys))
            yield with_column(records, "row", pa.array(np.arange(done, done + len(records))))
            done += len(records)
