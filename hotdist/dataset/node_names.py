"""A taxonomy's own names and descriptions as more training rows."""

import re
import zlib
from functools import cached_property

import numpy as np

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.manifest import Shard, json_checksum
from hotdist.dataset.rows import Rows, ShardSize, TrainingData, node_sets
from hotdist.dataset.views import with_text_features
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.solvers.loss import FIRST_TRAINING_ONLY_KEY
from hotdist.taxonomy import ROOT, Taxonomy

NAMES_PER_SHARD = 20_000
_TERMS_PER_CHARACTER = 12  # at most: words, and character n-grams of every length


def has_names(tree: Taxonomy) -> bool:
    """Tell whether nodes have names or descriptions, beyond the labels that rows give."""
    return any(tree.titles) or any(tree.notes)


def name_rows(
    tree: Taxonomy, label_counts: np.ndarray, inner_labels: str
) -> tuple[list[int], list[str]]:
    """Return a node and a text for the name and the description of each possible answer.

    A code with no title says nothing about its rows, so it gives none.
    """
    nodes, texts = [], []
    answers = tree.is_leaf | (label_counts > 0) & (inner_labels == "leaf")
    for node in np.flatnonzero(answers).tolist():
        for text in (tree.titles[node] or tree.parts[node].replace("_", " "), tree.notes[node]):
            if re.search(r"[^\W\d]{2}", text):
                nodes.append(node)
                texts.append(text)
    return nodes, texts


def name_texts(data: TrainingData) -> list[str]:
    """Return the texts of `name_rows`, or none if the rows are not of text."""
    if not (isinstance(data, Dataset) and data.is_text):
        return []
    return name_rows(data.taxonomy, data.label_counts, data.inner_labels)[1]


def uses_names_by_default(data: TrainingData) -> bool:
    return has_names(data.taxonomy) and bool(name_texts(data))


def has_terms_of_names(data: TrainingData) -> bool:
    """Tell whether ingest has put the names' terms in the vocabulary."""
    options = data.featurizer.term_options
    return options is not None and options.folds and has_names(data.taxonomy)


class WithNodeNames(TrainingData):
    """A dataset's rows, and then shards of its `name_rows`, which are never held out.

    Only terms of the dataset's vocabulary count: see `has_terms_of_names`.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.taxonomy, self.inner_labels = dataset.taxonomy, dataset.inner_labels
        self.featurizer = dataset.featurizer
        self.multi_label = dataset.multi_label
        nodes, self._texts = name_rows(dataset.taxonomy, dataset.label_counts, self.inner_labels)
        self._nodes = np.array(nodes, np.int32)
        self.fingerprint = json_checksum([dataset.fingerprint, nodes, self._texts])[:32]
        # A name weighs as much as an average row.
        self._weight = np.float32(dataset.label_weights[1:].sum() / dataset.label_counts.sum())
        self._sets = sets = self.taxonomy.close(node_sets([[x] for x in nodes], len(self.taxonomy)))
        ends = np.bincount(self.taxonomy.deepest(sets).indices, minlength=len(self.taxonomy))
        self.label_counts = dataset.label_counts + ends
        self.label_weights = dataset.label_weights + ends * float(self._weight)
        self.node_counts = dataset.node_counts + np.bincount(sets.indices, minlength=len(ends))
        self.node_counts[ROOT] += len(nodes)
        self.shards: list[Shard | ShardSize] = [*dataset.shards]
        others = sum(one.width for kind, one in self.featurizer.kinds.items() if kind != "text")
        for start in range(0, len(nodes), NAMES_PER_SHARD):
            texts = self._texts[start : start + NAMES_PER_SHARD]
            most = _TERMS_PER_CHARACTER * sum(map(len, texts)) + others * len(texts)
            self.shards.append(ShardSize(len(texts), most))

    def __reduce__(self) -> tuple[object, ...]:
        return WithNodeNames, (self.dataset,)

    @cached_property
    def feature_counts(self) -> np.ndarray:  # type: ignore[override]
        """The dataset's counts, with 1 for each term that only the names have."""
        counts = self.dataset.feature_counts.copy()
        if text := self.featurizer.kinds.get("text"):
            counts[: text.width] = np.maximum(counts[: text.width], 1)
        return counts

    def read_shard(self, shard: int) -> Rows:
        start = (shard - len(self.dataset.shards)) * NAMES_PER_SHARD
        if start < 0:
            return self.dataset.read_shard(shard)
        own = slice(start, start + NAMES_PER_SHARD)
        nodes, texts = self._nodes[own].copy(), self._texts[own]
        weights = np.full(len(nodes), self._weight)
        hashes = np.array([zlib.crc32(text.encode()) for text in texts], np.uint64)
        rows = Rows(self.featurizer.matrix(texts), nodes, weights, FIRST_TRAINING_ONLY_KEY + hashes)
        rows.source_rows = np.full(len(nodes), -1, np.int64)
        if self.multi_label:
            rows.label_sets = self._sets[own]
        return rows


def without_names(data: TrainingData) -> TrainingData:
    """Return the user's own rows. A view of a dataset has that as its `dataset`."""
    return getattr(data, "dataset", data)


def require_names(data: TrainingData) -> None:
    """Refuse --node-names for rows that have none."""
    if not isinstance(data, Dataset) or not data.is_text:
        raise InputError("--node-names needs rows of text. Leave it out.")
    if not name_texts(data):
        raise InputError(
            f"--node-names needs names, and the nodes of {storage.redact(data.url)} have only "
            "codes. Give a --taxonomy with a column of names."
        )


def with_node_names(data: TrainingData, wanted: bool | None, runner: Runner) -> TrainingData:
    """Add the names as rows, if they are wanted. By default the features stay as they are."""
    if not (uses_names_by_default(data) if wanted is None else wanted):
        return data
    require_names(data)
    assert isinstance(data, Dataset)
    options = data.featurizer.term_options
    if wanted and options and not has_terms_of_names(data):
        return WithNodeNames(with_text_features(data, options, runner, name_texts(data)))
    return WithNodeNames(data)
