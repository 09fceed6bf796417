"""An ingested dataset: Parquet shards and their manifest."""

# mypy takes a cached property for read-only, and so for no attribute of `TrainingData`.
# mypy: disable-error-code="override"

import io
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp

from hotdist import storage
from hotdist.dataset.manifest import (
    FOLDER_PATTERN,
    FORMAT,
    MANIFEST,
    Manifest,
    Shard,
    damaged,
    json_checksum,
)
from hotdist.dataset.rows import UNKNOWN_LABEL, Rows, TrainingData
from hotdist.dataset.shards import (
    as_records,
    checked_features,
    checked_sets,
    decode_shard,
    own_array,
)
from hotdist.features.union import FeatureUnion
from hotdist.io.files import DAMAGE
from hotdist.io.records import Records
from hotdist.lazy_sparse import SparseRows
from hotdist.storage import Location
from hotdist.taxonomy import ROOT, Taxonomy
from hotdist.upgrade.dataset import content_keys, has_content_keys
from hotdist.upgrade.featurizer import read_featurizer
from hotdist.upgrade.taxonomy import upgrade_taxonomy

RAREST_SHOWN = 5
_COUNTS = "feature-counts.i64"  # the ids of the features in use, then their counts
_MALFORMED = (ValueError, KeyError, TypeError, RuntimeError, pa.ArrowException, *DAMAGE)


class Dataset(TrainingData):
    """A handle on a dataset. It holds no rows, so it is cheap to send to workers."""

    def __init__(self, url: str, manifest: Manifest) -> None:
        self.url = url
        self.manifest = manifest
        self.shards: list[Shard] = manifest.shards
        self.n_features: int = manifest.n_features
        self.has_content_keys = has_content_keys(manifest.version)
        self.inner_labels: str = manifest.inner_labels
        self.multi_label: bool = manifest.node_counts is not None
        # A row with a set of labels counts at each of its deepest nodes.
        self.label_counts = np.array(manifest.label_counts, np.int64)
        self.label_weights = np.array(manifest.label_weights, np.float64)
        with self._blaming(storage.join(url, MANIFEST)):
            self.taxonomy = Taxonomy.from_json(upgrade_taxonomy(manifest.taxonomy))
            per_node = self.label_counts, self.label_weights, manifest.node_counts
            if any(one is not None and len(one) != len(self.taxonomy) for one in per_node):
                raise ValueError("its counts do not match its taxonomy")
            if self.label_counts[ROOT] or not (
                self.multi_label or self.label_counts.sum() == self.n_rows
            ):
                raise ValueError("its counts do not match its shards")

    @classmethod
    def open(cls, url: Location) -> Self:
        address = storage.absolute(url)
        return cls(address, Manifest.read(address))

    @staticmethod
    def is_at(url: Location) -> bool:
        """Tell whether `url` is a dataset's folder, even a damaged one, and not raw files."""
        address = storage.join(url, MANIFEST)
        if "?" in address or not storage.exists(address):
            return False
        names = storage.list_names(url)
        has_shards = any(re.fullmatch(FOLDER_PATTERN, name) for name in names)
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
    def node_counts(self) -> np.ndarray:
        """How many rows are at or below each node."""
        if self.manifest.node_counts is None:
            return self.taxonomy.subtree_sums(self.label_counts)
        return np.array(self.manifest.node_counts, np.int64)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the rows, labels and features, the same wherever and whenever ingested."""
        shards = [shard.sha256 for shard in self.shards]
        facts = [shards, self.taxonomy.paths, self.n_features, self.inner_labels]
        return json_checksum([*facts, *self.manifest.dense_weights.items()])[:32]

    @cached_property
    def featurizer(self) -> FeatureUnion:
        with self._features_file() as members:
            featurizer = read_featurizer(members)
            if featurizer.n_features != self.n_features:
                raise ValueError("it has another number of features")
        return featurizer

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
        return self.featurizer.is_text

    @contextmanager
    def _blaming(self, url: str) -> Iterator[None]:
        """Report whatever malformed content raises as damage to that file."""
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
        """Yield these columns of a shard, and the checked ones that every reader needs."""
        stored = self.shards[shard]
        wanted = ["row", "key", "node", "weight", *names]
        if self.multi_label:
            wanted.append("nodes")
        if not self.has_content_keys:
            wanted += self.featurizer.inputs
        if "indices" in wanted:
            wanted.append("values")
        content = stored.read(self.folder)
        with self._blaming(storage.join(self.folder, stored.name)):
            columns = decode_shard(content, list(dict.fromkeys(wanted)))
            del content
            if not self.has_content_keys:
                keys = content_keys(as_records(columns), self.featurizer)
                columns["key"] = pa.array(keys)
            nodes, weights = columns["node"].to_numpy(), columns["weight"].to_numpy()
            if len(nodes) != stored.rows:
                raise ValueError("it has another number of rows")
            in_tree = nodes.view(np.uint32).max() < len(self.taxonomy)
            if not (in_tree and (self.multi_label or self.label_counts[nodes].all())):
                raise ValueError("a label is not among the manifest's")
            if not np.all((weights >= 0) & np.isfinite(weights)):
                raise ValueError("a weight is negative or not finite")
            yield columns

    def read_keys(self, shard: int) -> np.ndarray:
        """Return a shard's keys. Where they are stored, the rest of the file is not fetched."""
        if not self.has_content_keys:
            with self._columns(shard, []) as columns:
                return own_array(columns["key"])
        url = storage.join(self.folder, self.shards[shard].name)

        def read(filesystem: fsspec.AbstractFileSystem, path: str) -> np.ndarray:
            with filesystem.open(path, cache_type="none") as file, self._blaming(url):
                table = pq.ParquetFile(file).read(["key"], use_threads=False)
                return np.asarray(table["key"].to_numpy(), np.uint64)

        return storage.attempt("read", url, read)

    def read_shard(self, shard: int) -> Rows:
        """Return a shard's rows, checked so that no kernel can be led out of bounds."""
        dense = list(self.manifest.dense_weights)
        width = self.n_features - (self.featurizer.n_dense if dense else 0)
        with self._columns(shard, ["indices", *dense]) as columns:
            features = checked_features(columns, width)
            if dense:
                features = self.featurizer.with_dense(features, as_records(columns))
            return self._rows(features, columns)

    def _rows(self, features: sp.csr_array, columns: Mapping[str, pa.Array]) -> Rows:
        rows = Rows(features, *(own_array(columns[name]) for name in ("node", "weight", "key")))
        rows.source_rows = own_array(columns["row"])
        if self.multi_label:
            rows.label_sets = checked_sets(columns["nodes"], self.node_counts)
            rows.labels[rows.labels == ROOT] = UNKNOWN_LABEL
        return rows

    def read_origins(self, shard: int) -> tuple[np.ndarray, list[str | None], list[str | None]]:
        """Return each row's place in the sources (from 0), id and text, in the shard's order."""
        with self._columns(shard, ["id", "text"]) as columns:
            return columns["row"].to_numpy(), columns["id"].to_pylist(), columns["text"].to_pylist()

    def read_records(self, shard: int, inputs: Sequence[str]) -> tuple[Records, sp.csr_array]:
        """Return a shard's ids and a featurizer's `inputs`, and its labels as rows x nodes."""
        with self._columns(shard, ["id", *inputs]) as columns:
            if "indices" in inputs:
                checked_features(columns, self.n_features)
            if self.multi_label:
                labels = self.taxonomy.deepest(checked_sets(columns["nodes"], self.node_counts))
            else:
                nodes = own_array(columns["node"])
                starts, ones = np.arange(len(nodes) + 1), np.ones(len(nodes), bool)
                labels = SparseRows(starts, nodes, ones).to_csr(len(self.taxonomy))
            return as_records(columns), labels

    @property
    def inner_rows(self) -> int:
        """How many rows have a path that stops above a leaf."""
        return 0 if self.multi_label else int(self.label_counts[~self.taxonomy.is_leaf].sum())

    def rarest_classes(self) -> dict[str, int]:
        """Return the rows of the classes that have fewest. In label sets, any node is a class."""
        rows = self.node_counts if self.multi_label else self.label_counts
        nodes = np.argsort(rows, kind="stable")
        classes = nodes[(rows[nodes] > 0) & (nodes != ROOT)]
        return {self.taxonomy.names[node]: int(rows[node]) for node in classes[:RAREST_SHOWN]}

    def nodes_without_rows(self) -> list[str]:
        return [self.taxonomy.names[node] for node in np.flatnonzero(self.node_counts == 0)]

    def summary(self) -> dict[str, Any]:
        """Describe the dataset in plain values, fit for JSON."""
        tree = self.taxonomy
        class_rows = self.node_counts if self.multi_label else self.label_counts
        return {
            "dataset": storage.redact(self.url),
            "version": self.manifest.version,
            "rows": self.n_rows,
            "rows_read": self.manifest.rows_read,
            "dropped": dict(self.manifest.dropped),
            "features": self.n_features,
            "nonzeros": self.nonzeros,
            "shards": len(self.shards),
            "nodes": len(tree) - 1,
            "leaves": int(tree.is_leaf.sum()),
            "depth": int(tree.depths.max()),
            "nodes_by_level": np.bincount(tree.depths)[1:].tolist(),
            "classes": int(np.count_nonzero(class_rows[1:])),
            "multi_label": self.multi_label,
            "inner_labels": self.inner_labels,
            "inner_rows": self.inner_rows,
            "rarest_classes": self.rarest_classes(),
            "nodes_without_rows": self.nodes_without_rows(),
            "fingerprint": self.fingerprint,
        } | self.manifest.understood.model_dump(exclude_unset=True)


def encode_features(featurizer: FeatureUnion, feature_counts: np.ndarray) -> bytes:
    """Return the dataset's file of feature settings and counts."""
    used = np.flatnonzero(feature_counts)
    counts = np.stack([used, feature_counts[used]]).astype("<i8").tobytes()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in (featurizer.to_members() | {_COUNTS: counts}).items():
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED, compresslevel=1)
    return content.getvalue()
