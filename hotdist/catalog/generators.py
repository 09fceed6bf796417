"""Corpora that need no download."""

import csv
import io
import sys
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pydantic import Field, model_validator

from hotdist import storage
from hotdist.settings.base import Settings
from hotdist.taxonomy import MAX_NODES

ROWS_PER_FILE = 50_000
TERMS_PER_ROW = 40
TERMS_PER_NODE = 64
TOPICAL_SHARE = 0.3
# These names are a code point or a syllable's spelling, and would make up most of the rows.
NUMBERED_NAMES = ("CJK ", "HANGUL SYLLABLE ", "TANGUT IDEOGRAPH-")


def write_unicode_names(folder: str, _: Settings) -> None:
    table = io.StringIO()
    rows = csv.writer(table)
    rows.writerow(["code", "name", "category"])
    for code in range(sys.maxunicode + 1):
        name = unicodedata.name(chr(code), "")
        if name and not name.startswith(NUMBERED_NAMES):
            category = unicodedata.category(chr(code))
            rows.writerow([f"U+{code:04X}", name, f"{category[0]}/{category}"])
    storage.write_bytes(storage.join(folder, "names.csv"), table.getvalue().encode())


class TopicParameters(Settings):
    rows: int = Field(20_000, ge=1)
    test_rows: int = Field(5_000, ge=1)
    seed: int = Field(0, ge=0)
    features: int = Field(10_000, ge=2, le=10_000_000)
    depth: int = Field(3, ge=1, le=16)
    branching: int = Field(4, ge=2)

    @model_validator(mode="after")
    def _tree_fits(self) -> "TopicParameters":
        if self.branching**self.depth > MAX_NODES // 2:
            raise ValueError(f"branching ** depth may be at most {MAX_NODES // 2:,}.")
        return self


def write_topics(folder: str, shape: TopicParameters) -> None:
    """Write sparse rows whose terms come from the nodes on their path and from a common stock."""
    for side, (name, total) in enumerate([("train", shape.rows), ("test", shape.test_rows)]):
        for part, done in enumerate(range(0, total, ROWS_PER_FILE)):
            random = np.random.default_rng([shape.seed, side, part])
            url = storage.join(folder, f"{name}-{part:05d}.parquet")
            _write_topic_rows(url, min(ROWS_PER_FILE, total - done), shape, random)


def _write_topic_rows(
    url: str, n_rows: int, shape: TopicParameters, random: np.random.Generator
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from scipy import sparse

    choices = random.integers(shape.branching, size=(n_rows, shape.depth))
    nodes = np.zeros((n_rows, shape.depth + 1), np.int64)  # numbered as in a heap
    for level in range(shape.depth):
        nodes[:, level + 1] = nodes[:, level] * shape.branching + choices[:, level] + 1

    size = (n_rows, TERMS_PER_ROW)
    speakers = np.take_along_axis(nodes, random.integers(1, shape.depth + 1, size), axis=1)
    stock = np.random.default_rng(shape.seed).integers(shape.features, size=2**20)
    topical = stock[(speakers * TERMS_PER_NODE + random.integers(0, TERMS_PER_NODE, size)) % 2**20]
    common = (shape.features ** random.random(size)).astype(np.int64) - 1  # Zipf's law
    terms = np.where(random.random(size) < TOPICAL_SHARE, topical, common)

    starts = np.arange(n_rows + 1) * TERMS_PER_ROW
    rows = sparse.csr_array((np.ones(terms.size, np.float32), terms.ravel(), starts))
    rows.sum_duplicates()
    offsets = pa.array(rows.indptr, pa.int32())
    rows.data /= np.repeat(sparse.linalg.norm(rows, axis=1), np.diff(rows.indptr))
    columns = {
        "label": ["/".join(f"t{choice}" for choice in path) for path in choices.tolist()],
        "indices": pa.ListArray.from_arrays(offsets, rows.indices.astype(np.int32)),
        "values": pa.ListArray.from_arrays(offsets, rows.data),
    }
    with storage.writing(url) as file:
        pq.write_table(pa.table(columns), file)


@dataclass(frozen=True)
class Generator:
    write: Callable[..., None]
    parameters: type[Settings]
    edition: str  # changes when the same parameters would give other rows


GENERATORS = {
    "unicode-names": Generator(write_unicode_names, Settings, unicodedata.unidata_version),
    "topics": Generator(write_topics, TopicParameters, "1"),
}
