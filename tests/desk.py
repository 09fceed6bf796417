"""A folder to put files in and ingest them from. Results are read back with plain PyArrow."""

import io
import tarfile
import zipfile
from collections import Counter
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotdist import Dataset, ingest
from hotdist.dataset.batches import Batch, plan_batches, read_batches
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from hotdist.io.records import make_records
from hotdist.io.sources import as_sources


@dataclass
class Ingested:
    dataset: Dataset

    def __post_init__(self):
        self.summary = self.dataset.summary()
        self.table = pq.read_table(self.dataset.folder).sort_by(
            [("row", "ascending"), ("node", "ascending")]
        )

    def __getitem__(self, column):
        return self.table[column].to_pylist()

    @property
    def nodes(self):
        return self.dataset.taxonomy.names[1:]

    @property
    def vectors(self):
        pairs = zip(self["indices"], self["values"], strict=True)
        return [dict(zip(indices, values, strict=True)) for indices, values in pairs]

    @property
    def matrix(self):
        dense = np.zeros((len(self.table), self.dataset.n_features), np.float32)
        for row, vector in enumerate(self.vectors):
            dense[row, list(vector)] = list(vector.values())
        return dense

    def batches(self, sources, labelled=True, **overrides):
        """Read other files as a model of this dataset would, with one batch for each piece."""
        known = self.dataset.featurizer, self.dataset.taxonomy
        pieces = plan_batches(
            as_sources(sources), *known, labelled=labelled, runner=InlineRunner(), **overrides
        )
        return [joined(list(read_batches(piece, *known)), known[0]) for piece in pieces]


def joined(parts, featurizer):
    batch = parts[0] if parts else Batch(make_records([]), featurizer, [])
    if len(parts) > 1:
        paths = [paths for part in parts for paths in part.label_paths or ()]
        records = pa.concat_batches([part.records for part in parts])
        dropped = sum((part.dropped for part in parts), Counter())
        batch = replace(batch, records=records, label_paths=paths, dropped=dropped)
    assert batch.features.shape == (len(batch.ids), featurizer.n_features)
    return batch


class Desk:
    def __init__(self, folder):
        self.folder = Path(folder)
        self._numbers = count()

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(as_bytes(content))
        return path

    def ingest(self, sources, **options):
        out = self.folder / f"dataset-{next(self._numbers)}"
        options = {"cluster": InlineRunner(), "shards": 1} | options
        return Ingested(ingest(sources, out, **options))

    def read(self, name, content, tree=None, **options):
        if tree is not None:
            options["taxonomy"] = self.write("tree.txt", tree)
        return self.ingest(self.write(name, content), **options)

    def refuse(self, sources, **options):
        """Return the message with which ingest refuses, having checked that it left nothing."""
        with pytest.raises(InputError) as refusal:
            ingest(sources, self.folder / "refused", cluster=InlineRunner(), **options)
        assert not (self.folder / "refused").exists()
        return str(refusal.value).replace(f"{self.folder}/", "")

    def refusal(self, name, content, tree=None, **options):
        if tree is not None:
            options["taxonomy"] = self.write("tree.txt", tree)
        return self.refuse(self.write(name, content), **options)


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def parquet(columns, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue()


def archive(suffix, files):
    sink = io.BytesIO()
    if suffix == "zip":
        with zipfile.ZipFile(sink, "w") as packed:
            for name, content in files.items():
                packed.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    else:
        with tarfile.open(fileobj=sink, mode=f"w:{suffix.partition('.')[2]}") as packed:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(as_bytes(content))
                packed.addfile(entry, io.BytesIO(as_bytes(content)))
    return sink.getvalue()


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a few kilobytes take the paths of a large corpus: many pieces, many chunks."""
    for module in ("pieces", "planning", "readers.parquet"):
        monkeypatch.setattr(f"hotdist.io.{module}.CHUNK_BYTES", 700)
