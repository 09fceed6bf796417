"""A dataset's rows in a feature space."""

import threading
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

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
_Kept = dict[int, Cached[Rows]]  # featurised rows, by shard


def as_ingested(data: TrainingData) -> Space:
    """Return the space of the stored features."""
    kinds, weights = data.featurizer.kinds, data.featurizer.weights
    has_words = isinstance(data, Dataset) and "text" in kinds
    text = TextSettings.parse(kinds["text"].stored()[0]) if has_words else None
    return Space(text, tuple((kind, weights.get(kind, 1.0)) for kind in kinds if len(kinds) > 1))


def has_node_names(data: TrainingData) -> bool:
    return isinstance(data, Dataset) and data.featurizer.is_text and bool(name_rows(data)[0])


def rows_in(space: Space, data: TrainingData, runner: Runner) -> TrainingData:
    """Return all the rows, which are featurised as they are read."""
    view = _with_terms(data, _terms_of(space, data), len(data.shards), runner)
    return _RowsInSpace(view, space, len(data.shards))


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
            view, kept = self._entry(_terms_of(space, self.data), shards)
        return _RowsInSpace(view.get(), space, shards, kept)

    def _new_entry(self, text: TextSettings | None, shards: int) -> tuple[Cached[Any], _Kept]:
        return Cached(partial(_with_terms, self.data, text, shards, InlineRunner(1))), {}


class _RowsInSpace:
    """A dataset's first shards, with the node names and the kinds' weights of a space."""

    def __init__(self, dataset: Any, space: Space, shards: int, kept: _Kept | None = None) -> None:
        self.dataset, self._space, self._count, self._kept = dataset, space, shards, kept
        self._data = data = WithNodeNames(dataset) if space.node_names else dataset
        self._numbers = [*range(shards), *range(len(dataset.shards), len(data.shards))]
        self.shards = [data.shards[number] for number in self._numbers]
        self._factors = None  # for each feature
        if space.kind_weights not in ((), as_ingested(dataset).kind_weights):
            old = data.featurizer
            self.featurizer = new = old.weighted(dict(space.kind_weights))
            self.fingerprint = json_checksum([data.fingerprint, space.kind_weights])[:32]
            ratios = [new.weights[kind] / old.weights.get(kind, 1) for kind in new.kinds]
            widths = [kind.width for kind in new.kinds.values()]
            self._factors = np.array(ratios, np.float32).repeat(widths)

    def __getattr__(self, name: str) -> Any:
        """Take the rest of `TrainingData` from the rows behind."""
        return getattr(self._data, name)

    def __reduce__(self) -> tuple[object, ...]:
        return _RowsInSpace, (self.dataset, self._space, self._count)

    def read_shard(self, shard: int) -> Rows:
        number = self._numbers[shard]
        read = Cached(partial(self._data.read_shard, number))
        rows: Rows = (read if self._kept is None else self._kept.setdefault(number, read)).get()
        if self._factors is None:
            return rows
        x = rows.features
        scaled = (x.data * self._factors[x.indices], x.indices, x.indptr)
        return replace(rows, features=type(x)(scaled, shape=x.shape))
