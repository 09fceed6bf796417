"""A dataset's rows under other features, with no second ingest."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.manifest import Manifest, json_checksum
from hotdist.dataset.rows import Rows
from hotdist.dataset.shards import as_records
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.features.terms import TermFrequencies
from hotdist.features.tfidf import Tfidf
from hotdist.features.union import FeatureUnion
from hotdist.settings.text import TextSettings

_LENGTH_MARGIN = 1.1


class FeatureView(Dataset):
    """A dataset whose rows are featurised as they are read. Its non-zeros are estimates."""

    def __init__(
        self,
        url: str,
        manifest: Manifest,
        featurizer: FeatureUnion,
        feature_counts: np.ndarray,
        nonzeros: list[int],
    ) -> None:
        super().__init__(url, manifest)
        blocks = [block.stored()[0] for block in featurizer.blocks.values()]
        self.fingerprint = json_checksum(
            [self.fingerprint, blocks, featurizer.weights, featurizer.n_features]
        )[:32]
        self.featurizer, self.feature_counts = featurizer, feature_counts
        self.n_features = featurizer.n_features
        sized = zip(self.shards, nonzeros, strict=True)
        self.shards = [shard.model_copy(update={"nonzeros": count}) for shard, count in sized]

    def __reduce__(self) -> tuple[object, ...]:
        nonzeros = [shard.nonzeros for shard in self.shards]
        parts = self.url, self.manifest, self.featurizer, self.feature_counts, nonzeros
        return FeatureView, parts

    def read_shard(self, shard: int) -> Rows:
        with self._columns(shard, self.featurizer.stored_inputs(self.featurizer)) as columns:
            return self._rows(self.featurizer.transform(as_records(columns)), columns)


def with_text_features(
    dataset: Dataset,
    settings: TextSettings,
    runner: Runner,
    names: Sequence[str] = (),
    sample: int | None = None,
) -> Dataset:
    """Return the same rows, in the same order, with a new vocabulary. It has all terms of `names`.

    With `sample`, the vocabulary comes from that many of the shards.
    """
    own = dataset.featurizer
    if "text" not in own.blocks:
        raise InputError(f"{storage.redact(dataset.url)} holds no text to make features of.")
    others = own.n_features - own.blocks["text"].width
    total = reduce(
        add, runner.map(_terms_of, range(len(dataset.shards))[:sample], dataset, settings)
    )
    # A shard is a random sample, so its rows are hardly longer than the mean.
    per_row = _LENGTH_MARGIN * total.nonzeros / total.rows + others
    nonzeros = [math.ceil(per_row * shard.rows) for shard in dataset.shards]
    if names:
        total = total.keeping(pa.array(names, pa.large_string()), settings)
    terms, rows = total.commonest(settings)
    text = Tfidf.of_terms(terms, rows, total.rows, settings)
    counts = np.append(rows, dataset.feature_counts[own.blocks["text"].width :])
    featurizer = replace(own, blocks=own.blocks | {"text": text})
    return FeatureView(dataset.url, dataset.manifest, featurizer, counts, nonzeros)


def _terms_of(shard: int, dataset: Dataset, settings: TextSettings) -> TermFrequencies:
    records, _ = dataset.read_records(shard, ["text"])
    # A row that was split among its paths is still one document.
    _, once = np.unique(records["row"].to_numpy(), return_index=True)
    return TermFrequencies.of(records["text"].take(once).fill_null(""), settings.term_options())
