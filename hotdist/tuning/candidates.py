"""What the tuner chooses among: a feature space, and a method with its options."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from hotdist.settings.text import TextSettings

SHARE = "ancestor_share"  # it changes the scores and not the fit, so one fit serves all its values


@dataclass(frozen=True)
class Space:
    """The features that a candidate is fitted on."""

    text: TextSettings | None = None  # None for rows that have no words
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


def _text_name(text: TextSettings) -> str:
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
