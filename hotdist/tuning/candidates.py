"""What the tuner chooses among, and a dataset's rows in a candidate's feature space."""

import math
import threading
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from hotdist.dataset.dataset import Dataset
from hotdist.dataset.manifest import json_checksum
from hotdist.dataset.node_names import WithNodeNames, has_terms_of_names, name_texts
from hotdist.dataset.rows import Rows, TrainingData
from hotdist.dataset.views import with_text_features
from hotdist.execution import Cached, InlineRunner, Runner
from hotdist.features.tokens import TermOptions

SHARE = "ancestor_share"  # it changes the scores and not the fit, so one fit serves all its values

VOCABULARIES_KEPT = 3  # on a worker, with their rows: the ingested one, the leader's, and one more
_CHARACTER_GRAMS_PER_WORD = 3  # of each length
_Kept = dict[int, Cached[Rows]]  # featurised rows, by shard


@dataclass(frozen=True)
class Space:
    """The features that a candidate is fitted on."""

    text: TermOptions | None = None  # None for rows that have no words
    kind_weights: tuple[tuple[str, float], ...] = ()  # of features, if there are several kinds
    node_names: bool = False
    kernel: str = "linear"
    gamma: float | None = None
    landmarks: int | None = None

    @property
    def name(self) -> str:
        parts = [_text_name(self.text)] if self.text else []
        parts += [f"{kind} × {weight:g}" for kind, weight in self.kind_weights if kind != "text"]
        if self.kernel != "linear":
            parts.append(f"{self.kernel} gamma={self.gamma:g} landmarks={self.landmarks}")
        if self.node_names:
            parts.append("node names")
        return " + ".join(parts) or "linear"

    @property
    def terms_per_word(self) -> int:
        """About how many times as many terms it has as single words would give."""
        if not (text := self.text):
            return 1
        words, chars = text.word_ngrams, _CHARACTER_GRAMS_PER_WORD * (text.char_ngrams - 1)
        return {"words": words, "chars": chars, "both": words + chars}[text.text_features]


def _text_name(text: TermOptions) -> str:
    words = "words" if text.word_ngrams == 1 else f"word 1-{text.word_ngrams}-grams"
    chars = f"character 2-{text.char_ngrams}-grams"
    name = {"words": words, "chars": chars, "both": f"{words} + {chars}"}[text.text_features]
    return f"{name} (in {text.min_documents}+ rows)" if text.min_documents else name


@dataclass(frozen=True)
class Candidate:
    space: Space
    method: str
    options: frozenset[tuple[str, float]] = frozenset()  # C, and the method's own

    def __getitem__(self, name: str) -> Any:
        """Return an option or a field of the space, or None if it is not set."""
        return dict(self.options).get(name, getattr(self.space, name, None))

    def changed(self, **changes: Any) -> Self:
        """Return a copy with other options or fields of the space. None removes an option."""
        of_space = {name: changes.pop(name) for name in changes.keys() & vars(self.space)}
        options = (dict(self.options) | changes).items()
        kept = frozenset((name, value) for name, value in options if value is not None)
        return replace(self, space=replace(self.space, **of_space), options=kept)

    @property
    def without_share(self) -> Self:
        """The candidate that stands for all those that have this one's fit."""
        return self.changed(**{SHARE: None})

    @property
    def settings(self) -> dict[str, Any]:
        """Its options for `train`."""
        settings = {"method": self.method, **dict(sorted(self.options))}
        if self.space.kernel != "linear":
            settings |= {name: self[name] for name in ("kernel", "gamma", "landmarks")}
        if self.space.node_names:
            settings["node_names"] = True
        return settings

    @property
    def name(self) -> str:
        """What the leaderboard calls it. Stored journals know it by this too."""
        options = " ".join(f"{name}={value:g}" for name, value in sorted(self.options))
        return f"{self.method} {options}, {self.space.name}"


def on_grid(c: float, steps: int = 0) -> float:
    """Round to …, 0.3, 1, 3, 10, …, and go some steps along it."""
    return float(f"{10 ** ((round(2 * math.log10(c)) + steps) / 2):.1g}")


def as_ingested(data: TrainingData) -> Space:
    """Return the space of the stored features."""
    kinds, weights = data.featurizer.kinds, data.featurizer.weights
    text = data.featurizer.term_options if isinstance(data, Dataset) else None
    return Space(text, tuple((kind, weights.get(kind, 1.0)) for kind in kinds if len(kinds) > 1))


def rows_in(space: Space, data: TrainingData, runner: Runner) -> TrainingData:
    """Return all the rows, which are featurised as they are read."""
    view = _with_terms(data, _terms_of(space, data), len(data.shards), runner)
    return _RowsInSpace(view, space, len(data.shards))


def _terms_of(space: Space, data: TrainingData) -> TermOptions | None:
    """Return the settings of the vocabulary that a space needs, or None for the stored one."""
    lacks_names = space.node_names and not has_terms_of_names(data)
    return space.text if lacks_names or space.text != as_ingested(data).text else None


def _with_terms(
    data: TrainingData, text: TermOptions | None, shards: int, runner: Runner
) -> TrainingData:
    """Make a vocabulary. It has the names' terms in any case, so trying names takes no new one."""
    if text is None:
        return data
    assert isinstance(data, Dataset)
    return with_text_features(data, text, runner, name_texts(data), shards)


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

    def _new_entry(self, text: TermOptions | None, shards: int) -> tuple[Cached[Any], _Kept]:
        return Cached(partial(_with_terms, self.data, text, shards, InlineRunner(1))), {}


class _RowsInSpace(TrainingData):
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
