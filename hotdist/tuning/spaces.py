"""The feature spaces that a dataset allows: other text features, or a kernel's map."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hotdist.data.dataset import Dataset
from hotdist.execution import Runner
from hotdist.settings.ingest import TextSettings
from hotdist.training.shards import TrainingData

_CHARACTER_GRAMS_A_WORD = 5  # of each length; only to guess the time
_MOST_TERMS = 300_000


@dataclass(frozen=True, eq=False)
class Space:
    name: str
    work: float  # about how many times the dataset's own non-zeros it has
    text: TextSettings | None = None
    kernel: Mapping[str, Any] = field(default_factory=dict)  # settings of `train`

    def view(self, data: TrainingData, runner: Runner) -> TrainingData:
        if self.text is None:
            return data
        assert isinstance(data, Dataset)
        return data.with_text_features(self.text, runner)


def as_ingested(data: TrainingData) -> Space:
    vocabulary = data.reading.vocabulary
    return Space(_text_name(vocabulary.settings) if vocabulary else "linear", 1.0)


def text_spaces(data: TrainingData) -> list[Space]:
    """The cheapest first."""
    if not (isinstance(data, Dataset) and data.reading.vocabulary):
        return []
    own = data.reading.vocabulary.settings
    cap = {"max_features": min(own.max_features, _MOST_TERMS)}
    choices = [
        own.model_copy(update={"text_features": kind, "word_ngrams": words} | cap)
        for kind, words in [("words", 1), ("words", 2), ("both", 2), ("chars", 1)]
    ]
    return [
        Space(_text_name(text), _terms_a_word(text) / _terms_a_word(own), text)
        for text in choices
        if _text_name(text) != _text_name(own)
    ]


def kernel_space(data: TrainingData, kernel: str, gamma: float, landmarks: int) -> Space:
    rows = sum(shard.rows for shard in data.shards)
    landmarks, gamma = min(landmarks, rows), float(f"{gamma:.3g}")
    work = landmarks * rows / (rows + sum(shard.nonzeros for shard in data.shards))
    settings = {"kernel": kernel, "gamma": gamma, "landmarks": landmarks}
    return Space(f"{kernel} gamma={gamma:g} landmarks={landmarks}", work, kernel=settings)


def _text_name(text: TextSettings) -> str:
    words = "words" if text.word_ngrams == 1 else f"word 1-{text.word_ngrams}-grams"
    chars = f"character 2-{text.char_ngrams}-grams"
    return {"words": words, "chars": chars, "both": f"{words} + {chars}"}[text.text_features]


def _terms_a_word(text: TextSettings) -> float:
    words = text.word_ngrams * (text.text_features != "chars")
    chars = _CHARACTER_GRAMS_A_WORD * (text.char_ngrams - 1) * (text.text_features != "words")
    return words + chars
