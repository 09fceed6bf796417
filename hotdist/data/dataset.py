"""An ingested dataset: Parquet shards and their manifest."""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from hotdist import storage
from hotdist.data.files import DAMAGE
from hotdist.data.manifest import FORMAT, MANIFEST, Manifest, Shard, damaged, json_checksum
from hotdist.data.reading import Reading
from hotdist.data.records import Records
from hotdist.data.rows import Rows
from hotdist.data.shards import as_records, checked_features, decode_shard, own_array
from hotdist.data.vocabulary import TermFrequencies, Vocabulary
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.settings.ingest import InnerLabels, TextSettings
from hotdist.storage import Location
from hotdist.taxonomy import Taxonomy

RAREST_SHOWN = 5
_COUNTS = "feature-counts.i64"  # the ids of the features in use, then their counts
_MALFORMED = (ValueError, KeyError, TypeError, RuntimeError, pa.ArrowException, *DAMAGE)


class Dataset:
    """A handle on a dataset. It holds no rows, so it is cheap to send to workers."""

    def __init__(self, url: str, manifest: Manifest) -> None:
        self.url = url
        self.manifest = manifest
        self.shards: list[Shard] = manifest.shards
        self.n_features: int = manifest.n_features
        self.n_rows: int = sum(shard.rows for shard in manifest.shards)
        self.inner_labels: InnerLabels = manifest.inner_labels
        self.label_counts = np.array(manifest.label_counts, np.int64)
        self.label_weights = np.array(manifest.label_weights, np.float64)
        with self._blaming(storage.join(url, MANIFEST)):
            self.taxonomy = Taxonomy.from_json(manifest.taxonomy)
            if not len(self.taxonomy) == len(self.label_counts) == len(self.label_weights):
                raise ValueError("its counts do not match its taxonomy")
            if self.label_counts[0] or self.label_counts.sum() != self.n_rows:
                raise ValueError("its counts do not match its shards")

    @classmethod
    def open(cls, url: Location) -> Self:
        address = storage.absolute(url)
        return cls(address, Manifest.read(address))

    @staticmethod
    def is_at(url: Location) -> bool:
        """Whether `url` is a dataset's folder, even a damaged one, and not raw files."""
        address = storage.join(url, MANIFEST)
        if "?" in address or not storage.exists(address):
            return False
        names = storage.list_names(url)
        has_shards = any(name.startswith("shards-") for name in names)
        return has_shards or FORMAT.encode() in storage.read_bytes(address)[:100]

    def __repr__(self) -> str:
        size = f"{self.n_rows:,} rows, {self.n_features:,} features"
        return f"<Dataset {storage.redact(self.url)}: {size}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.url, self.manifest)

    @property
    def folder(self) -> str:
        """Where the shards are."""
        return storage.join(self.url, self.manifest.folder)

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same rows, labels and features, wherever and whenever ingested."""
        shards = [shard.sha256 for shard in self.shards]
        return json_checksum([shards, self.taxonomy.paths, self.n_features, self.inner_labels])[:32]

    @cached_property
    def reading(self) -> Reading:
        with self._features_file() as members:
            reading = Reading.from_members(members)
            if reading.n_features != self.n_features:
                raise ValueError("it has another number of features")
        return reading

    @cached_property
    def feature_counts(self) -> np.ndarray:
        """How many rows use each feature."""
        with self._features_file() as members:
            ids, counts = np.frombuffer(members[_COUNTS], "<i8").reshape(2, -1)
            if not np.all((ids >= 0) & (ids < self.n_features) & (counts > 0)):
                raise ValueError("its feature counts are out of range")
        dense = np.zeros(self.n_features, np.int64)
        dense[ids] = counts
        return dense

    @property
    def is_text(self) -> bool:
        return self.reading.is_text

    @contextmanager
    def _blaming(self, url: str) -> Iterator[None]:
        try:
            yield
        except _MALFORMED as error:
            raise damaged(url, f"is damaged: {error}".rstrip(".")) from None

    @contextmanager
    def _features_file(self) -> Iterator[dict[str, bytes]]:
        content = self.manifest.features.read(self.folder)
        with self._blaming(storage.join(self.folder, self.manifest.features.name)):
            archive = zipfile.ZipFile(io.BytesIO(content))
            yield {name: archive.read(name) for name in archive.namelist()}

    @contextmanager
    def _columns(self, shard: int, names: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
        stored = self.shards[shard]
        content = stored.read(self.folder)
        with self._blaming(storage.join(self.folder, stored.name)):
            columns = decode_shard(content, ["row", "key", "node", "weight", *names])
            del content
            nodes, weights = columns["node"].to_numpy(), columns["weight"].to_numpy()
            if len(nodes) != stored.rows:
                raise ValueError("it has another number of rows")
            in_tree = nodes.view(np.uint32).max() < len(self.taxonomy)
            if not (in_tree and self.label_counts[nodes].all()):
                raise ValueError("a label is not among the manifest's")
            if not np.all((weights >= 0) & np.isfinite(weights)):
                raise ValueError("a weight is negative or not finite")
            yield columns

    def read_shard(self, shard: int) -> Rows:
        """Return a shard's rows, checked so that no kernel can be led out of bounds."""
        with self._columns(shard, ["indices", "values"]) as columns:
            return _rows(checked_features(columns, self.n_features), columns)

    def read_records(self, shard: int, inputs: Sequence[str]) -> tuple[Records, np.ndarray]:
        """Return a shard's ids and those of a reading's `inputs`, and each row's node."""
        vectors = ["values"] if "indices" in inputs else []
        with self._columns(shard, ["id", *inputs, *vectors]) as columns:
            if vectors:
                checked_features(columns, self.n_features)
            return as_records(columns), own_array(columns["node"])

    def with_text_features(self, settings: TextSettings, runner: Runner) -> "Dataset":
        """Return an unsaved view of the same rows, in the same order, with a new vocabulary."""
        if not self.is_text:
            raise InputError(f"{storage.redact(self.url)} holds no text to make features of.")
        total, nonzeros = TermFrequencies(), []
        columns = len(self.reading.scaling or ())
        shards = range(len(self.shards))
        for shard, seen in zip(shards, runner.map(_terms_of, shards, self, settings), strict=True):
            total.add(seen)
            rows = self.shards[shard].rows
            nonzeros.append(seen.nonzeros * rows // seen.rows + columns * rows)
        vocabulary, counts = Vocabulary.fit(total, settings)
        reading = replace(self.reading, vocabulary=vocabulary, n_features=len(vocabulary) + columns)
        counts = np.append(counts, self.feature_counts[self.n_features - columns :])
        return TextView(self.url, self.manifest, reading, counts, nonzeros)

    def summary(self) -> dict[str, Any]:
        """Describe the dataset in plain values, fit for JSON."""
        tree, counts = self.taxonomy, self.label_counts
        classes = np.flatnonzero(counts)
        rarest = classes[np.argsort(counts[classes], kind="stable")[:RAREST_SHOWN]]
        unused = np.flatnonzero(tree.subtree_sums(counts) == 0)
        return {
            "dataset": storage.redact(self.url),
            "rows": self.n_rows,
            "rows_read": self.manifest.rows_read,
            "dropped": dict(self.manifest.dropped),
            "features": self.n_features,
            "nonzeros": sum(shard.nonzeros for shard in self.shards),
            "shards": len(self.shards),
            "nodes": len(tree) - 1,
            "leaves": int(tree.is_leaf.sum()),
            "depth": int(tree.depths.max()),
            "nodes_by_level": np.bincount(tree.depths)[1:].tolist(),
            "classes": len(classes),
            "inner_labels": self.inner_labels,
            "inner_rows": int(counts[~tree.is_leaf].sum()),
            "rarest_classes": {tree.names[node]: int(counts[node]) for node in rarest},
            "nodes_without_rows": [tree.names[node] for node in unused],
            "fingerprint": self.fingerprint,
        } | self.manifest.understood


class TextView(Dataset):
    """A dataset whose texts are featurised as they are read. Its non-zeros are upper estimates."""

    def __init__(
        self,
        url: str,
        manifest: Manifest,
        reading: Reading,
        feature_counts: np.ndarray,
        nonzeros: list[int],
    ) -> None:
        super().__init__(url, manifest)
        assert reading.vocabulary is not None
        self.fingerprint = json_checksum([self.fingerprint, dict(reading.vocabulary.settings)])[:32]
        self.reading, self.feature_counts = reading, feature_counts
        self.n_features = reading.n_features
        sized = zip(self.shards, nonzeros, strict=True)
        self.shards = [shard.model_copy(update={"nonzeros": count}) for shard, count in sized]

    def __reduce__(self) -> tuple[Any, ...]:
        nonzeros = [shard.nonzeros for shard in self.shards]
        return TextView, (self.url, self.manifest, self.reading, self.feature_counts, nonzeros)

    def read_shard(self, shard: int) -> Rows:
        with self._columns(shard, self.reading.inputs) as columns:
            return _rows(self.reading.transform(as_records(columns)), columns)


def _rows(features: Any, columns: Mapping[str, pa.Array]) -> Rows:
    return Rows(features, *(own_array(columns[name]) for name in ("node", "weight", "key")))


def _terms_of(shard: int, dataset: Dataset, settings: TextSettings) -> TermFrequencies:
    records, _ = dataset.read_records(shard, ["text"])
    # A row that was split among its paths is still one document.
    _, once = np.unique(records["row"].to_numpy(), return_index=True)
    return TermFrequencies.of(records["text"].take(once).fill_null(""), settings)


def encode_features(reading: Reading, feature_counts: np.ndarray) -> bytes:
    """Return the dataset's file of feature settings and counts."""
    used = np.flatnonzero(feature_counts)
    counts = np.stack([used, feature_counts[used]]).astype("<i8").tobytes()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in (reading.to_members() | {_COUNTS: counts}).items():
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED, compresslevel=1)
    return content.getvalue()
