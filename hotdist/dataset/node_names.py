"""A taxonomy's own names and descriptions as more training rows."""

import re
import zlib

import numpy as np

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.manifest import Shard, json_checksum
from hotdist.dataset.rows import Rows, ShardSize, TrainingData, node_sets
from hotdist.dataset.views import with_text_features
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.settings.text import TextSettings
from hotdist.solvers.loss import FIRST_TRAINING_ONLY_KEY
from hotdist.taxonomy import ROOT

NAMES_PER_SHARD = 20_000
_TERMS_PER_CHARACTER = 12  # at most: words, and character n-grams of every length


def name_rows(dataset: Dataset) -> tuple[list[int], list[str]]:
    """Return a node and a text for the name and the description of each possible answer.

    A code with no title says nothing about its rows, so it gives none.
    """
    tree, nodes, texts = dataset.taxonomy, [], []
    answers = tree.is_leaf | (dataset.label_counts > 0) & (dataset.inner_labels == "leaf")
    for node in np.flatnonzero(answers).tolist():
        for text in (tree.titles[node] or tree.parts[node].replace("_", " "), tree.notes[node]):
            if re.search(r"[^\W\d]{2}", text):
                nodes.append(node)
                texts.append(text)
    return nodes, texts


class WithNodeNames(TrainingData):
    """A dataset's rows, and then shards of its `name_rows`, which are never held out.

    Only terms of the dataset's vocabulary count: `with_text_features` can add those of the names.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.taxonomy, self.inner_labels = dataset.taxonomy, dataset.inner_labels
        self.featurizer, self.feature_counts = dataset.featurizer, dataset.feature_counts
        self.multi_label = dataset.multi_label
        nodes, self._texts = name_rows(dataset)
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


def names_to_train_on(data: object) -> list[str]:
    """Return the texts of `name_rows`, or say why there are none."""
    if not isinstance(data, Dataset) or not data.is_text:
        raise InputError("--node-names needs rows of text. Leave it out.")
    if not (texts := name_rows(data)[1]):
        raise InputError(
            f"--node-names needs names, and the nodes of {storage.redact(data.url)} have only "
            "codes. Give a --taxonomy with a column of names."
        )
    return texts


def with_node_names(data: object, runner: Runner) -> WithNodeNames:
    """Add the names as rows, and their terms to the vocabulary that ingest was asked for."""
    texts = names_to_train_on(data)
    assert isinstance(data, Dataset)
    if "text" not in data.featurizer.kinds:  # an embedding alone needs no vocabulary
        return WithNodeNames(data)
    given = data.manifest.settings
    settings = TextSettings.parse({k: given[k] for k in TextSettings.model_fields if k in given})
    return WithNodeNames(with_text_features(data, settings, runner, texts))
