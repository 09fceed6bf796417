"""A sample of a dataset's rows, or those rows under other features, with no second ingest."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.manifest import json_checksum
from hotdist.dataset.rows import Rows, TrainingData
from hotdist.dataset.shards import as_records
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.features.terms import TermFrequencies
from hotdist.features.tfidf import Tfidf
from hotdist.features.tokens import TermOptions
from hotdist.features.union import FeatureUnion

_LENGTH_MARGIN = 1.1


class FeatureView(Dataset):
    """A dataset whose rows are featurised as they are read. Its non-zeros are estimates."""

    def __init__(
        self, stored: Dataset, featurizer: FeatureUnion, feature_counts: np.ndarray, per_row: float
    ) -> None:
        super().__init__(stored.url, stored.manifest)
        self._arguments = stored, featurizer, feature_counts, per_row
        entries = [kind.stored()[0] for kind in featurizer.kinds.values()]
        facts = [self.fingerprint, entries, featurizer.weights, featurizer.n_features]
        self.fingerprint = json_checksum(facts)[:32]
        self.featurizer, self.feature_counts = featurizer, feature_counts
        self.n_features = featurizer.n_features
        self.shards = [
            shard.model_copy(update={"nonzeros": math.ceil(per_row * shard.rows)})
            for shard in self.shards
        ]

    def __reduce__(self) -> tuple[object, ...]:
        return FeatureView, self._arguments

    def read_shard(self, shard: int) -> Rows:
        with self._columns(shard, self.featurizer.stored_inputs(self.featurizer)) as columns:
            return self._rows(self.featurizer.transform(as_records(columns)), columns)


class FirstShards(TrainingData):
    """A sample of the rows behind a dataset's view, with all that the view adds after them.

    The labels' counts are estimates, and their weights are those of the whole.
    """

    def __init__(self, view: TrainingData, dataset: Dataset, count: int) -> None:
        self._view, self.dataset, self._count = view, dataset, count
        self._numbers = [*range(count), *range(len(dataset.shards), len(view.shards))]
        self.shards = [view.shards[number] for number in self._numbers]
        self.label_counts = np.ceil(view.label_counts * count / len(dataset.shards)).astype(int)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._view, name)

    def __reduce__(self) -> tuple[object, ...]:
        return FirstShards, (self._view, self.dataset, self._count)

    def read_shard(self, shard: int) -> Rows:
        return self._view.read_shard(self._numbers[shard])


def with_text_features(
    dataset: Dataset,
    options: TermOptions,
    runner: Runner,
    names: Sequence[str] = (),
    sample: int | None = None,
) -> Dataset:
    """Return the same rows, in the same order, with a new vocabulary. It has all terms of `names`.

    With `sample`, the vocabulary comes from that many of the shards.
    """
    own = dataset.featurizer
    if "text" not in own.kinds:
        raise InputError(f"{storage.redact(dataset.url)} holds no text to make features of.")
    shards = range(len(dataset.shards))[:sample]
    total = reduce(add, runner.map(_terms_of, shards, dataset, options))
    other_counts = dataset.feature_counts[own.kinds["text"].width :]
    # A shard is a random sample, so its rows are hardly longer than the mean.
    per_row = _LENGTH_MARGIN * total.nonzeros / total.rows + len(other_counts)
    if names:
        total = total.keeping(pa.array(names, pa.large_string()))
    terms, rows = total.commonest()
    featurizer = replace(own, kinds=own.kinds | {"text": Tfidf.of_terms(total, terms, rows)})
    return FeatureView(dataset, featurizer, np.append(rows, other_counts), per_row)


def _terms_of(shard: int, dataset: Dataset, options: TermOptions) -> TermFrequencies:
    records, _ = dataset.read_records(shard, ["text"])
    # A row that was split among its paths is still one document.
    _, once = np.unique(records["row"].to_numpy(), return_index=True)
    return TermFrequencies.of(records["text"].take(once).fill_null(""), options)
