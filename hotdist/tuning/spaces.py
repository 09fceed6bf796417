"""A dataset's rows in a feature space."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial

import numpy as np

from hotdist.dataset.dataset import Dataset
from hotdist.dataset.manifest import json_checksum
from hotdist.dataset.node_names import WithNodeNames, name_rows
from hotdist.dataset.rows import Rows
from hotdist.dataset.views import with_text_features
from hotdist.execution import Cached, InlineRunner, Runner
from hotdist.settings.text import TextSettings
from hotdist.training.shards import TrainingData
from hotdist.tuning.candidates import Space

VOCABULARIES_KEPT = 3  # on a worker, with their rows: the ingested one, the leader's, and one more


def as_ingested(data: TrainingData) -> Space:
    """Return the space of the stored features."""
    blocks, weights = data.featurizer.blocks, data.featurizer.weights
    has_words = isinstance(data, Dataset) and "text" in blocks
    text = TextSettings.parse(blocks["text"].stored()[0]) if has_words else None
    return Space(text, tuple((kind, weights.get(kind, 1.0)) for kind in blocks if len(blocks) > 1))


def has_node_names(data: TrainingData) -> bool:
    return isinstance(data, Dataset) and data.featurizer.is_text and bool(name_rows(data)[0])


def rows_in(space: Space, data: TrainingData, runner: Runner) -> TrainingData:
    """Return all the rows, which are featurised as they are read."""
    view = _with_terms(data, _terms_of(space, data), len(data.shards), runner)
    return _Selection(view, space, len(data.shards), None)


def _terms_of(space: Space, data: TrainingData) -> TextSettings | None:
    """Return the settings of the vocabulary that a space needs, or None for the stored one."""
    return space.text if space.node_names or space.text != as_ingested(data).text else None


def _with_terms(
    data: TrainingData, text: TextSettings | None, shards: int, runner: Runner
) -> TrainingData:
    """Make a vocabulary. It has the names' terms in any case, so trying names takes no new one."""
    if text is None:
        return data
    assert isinstance(data, Dataset)
    return with_text_features(data, text, runner, name_rows(data)[1], shards)


class ResidentSpaces:
    """What a worker keeps between trials: the featurised rows of the last few vocabularies."""

    def __init__(self, data: TrainingData) -> None:
        self.data = data
        self._lock = threading.Lock()
        self._entry = lru_cache(VOCABULARIES_KEPT)(self._new_entry)

    def __reduce__(self) -> tuple[object, ...]:
        return ResidentSpaces, (self.data,)

    def rows_in(self, space: Space, shards: int) -> TrainingData:
        """Return the rows of the first `shards` shards."""
        with self._lock:
            view, resident = self._entry(_terms_of(space, self.data), shards)
        return _Selection(view.get(), space, shards, resident)

    def _new_entry(
        self, text: TextSettings | None, shards: int
    ) -> tuple[Cached[TrainingData], dict[int, Cached[Rows]]]:
        return Cached(partial(_with_terms, self.data, text, shards, InlineRunner(1))), {}


class _Selection:
    """A view's first shards, with the node names and block weights of a space."""

    def __init__(
        self,
        view: TrainingData,
        space: Space,
        shards: int,
        resident: dict[int, Cached[Rows]] | None,
    ) -> None:
        self.dataset, self._space, self._count, self._resident = view, space, shards, resident
        self._data = data = WithNodeNames(view) if space.node_names else view  # type: ignore[arg-type]
        self._numbers = [*range(shards), *range(len(view.shards), len(data.shards))]
        self.shards: Sequence = [data.shards[number] for number in self._numbers]
        self.taxonomy, self.inner_labels = data.taxonomy, data.inner_labels
        self.multi_label, self.node_counts = data.multi_label, data.node_counts
        self.label_counts, self.label_weights = data.label_counts, data.label_weights
        self.feature_counts, self.featurizer = data.feature_counts, data.featurizer
        self.fingerprint = data.fingerprint
        if space.block_weights not in ((), as_ingested(view).block_weights):
            self.featurizer = data.featurizer.weighted(dict(space.block_weights))
            self.fingerprint = json_checksum([data.fingerprint, space.block_weights])[:32]

    def __reduce__(self) -> tuple[object, ...]:
        return _Selection, (self.dataset, self._space, self._count, None)

    @cached_property
    def _factors(self) -> np.ndarray | None:
        new, old = self.featurizer, self._data.featurizer
        if new.weights == old.weights:
            return None
        ratios = [new.weights[kind] / old.weights.get(kind, 1) for kind in new.blocks]
        return np.repeat(
            np.array(ratios, np.float32), [block.width for block in new.blocks.values()]
        )

    def read_shard(self, shard: int) -> Rows:
        number = self._numbers[shard]
        read = Cached(partial(self._data.read_shard, number))
        rows = (read if self._resident is None else self._resident.setdefault(number, read)).get()
        if self._factors is None:
            return rows
        x = rows.features
        scaled = (x.data * self._factors[x.indices], x.indices, x.indptr)
        return replace(rows, features=type(x)(scaled, shape=x.shape))
