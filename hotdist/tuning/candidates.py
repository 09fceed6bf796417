"""What the tuner chooses among: a feature space, and one fit in it or an average of several."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from hotdist.settings.text import TextSettings

Options = tuple[tuple[str, Any], ...]  # settings of `train`, in a form that can be hashed


@dataclass(frozen=True)
class Space:
    text: TextSettings | None = None  # None for rows that have no words
    block_weights: tuple[tuple[str, float], ...] = ()  # empty unless there are several blocks
    node_names: bool = False
    kernel: str = "linear"
    gamma: float | None = None
    landmarks: int | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """Those of `train` that the space stands for."""
        kernel = {"kernel": self.kernel, "gamma": self.gamma, "landmarks": self.landmarks}
        return (kernel if self.kernel != "linear" else {}) | (
            {"node_names": True} if self.node_names else {}
        )

    @property
    def name(self) -> str:
        parts = [_text_name(self.text)] if self.text else []
        parts += [f"{kind} × {weight:g}" for kind, weight in self.block_weights if kind != "text"]
        if self.kernel != "linear":
            parts.append(f"{self.kernel} gamma={self.gamma:g} landmarks={self.landmarks}")
        return " + ".join(parts + ["node names"] * self.node_names) or "linear"


def _text_name(text: TextSettings) -> str:
    words = "words" if text.word_ngrams == 1 else f"word 1-{text.word_ngrams}-grams"
    chars = f"character 2-{text.char_ngrams}-grams"
    name = {"words": words, "chars": chars, "both": f"{words} + {chars}"}[text.text_features]
    return name + (f" (in {text.min_documents}+ rows)" if text.min_documents else "")


@dataclass(frozen=True)
class Candidate:
    space: Space
    members: tuple[Options, ...]
    shares: tuple[float, ...] = (1.0,)

    @classmethod
    def of(cls, space: Space, **options: object) -> Self:
        """An option of None keeps its default."""
        return cls(space, (tuple(sorted(x for x in options.items() if x[1] is not None)),))

    @property
    def options(self) -> dict[str, Any]:
        """Of the first member, which is the best."""
        return dict(self.members[0])

    @property
    def is_average(self) -> bool:
        return len(self.members) > 1

    def changed(self, changes: dict[str, Any]) -> Self:
        """Change fields of the space, or settings of the one fit."""
        of_space = {field.name for field in fields(Space)}
        space = replace(self.space, **{k: x for k, x in changes.items() if k in of_space})
        return self.of(space, **self.options | {k: changes[k] for k in changes.keys() - of_space})

    @property
    def name(self) -> str:
        names = list(map(member_name, self.members))
        if self.is_average:
            names = [
                f"{share:g} × ({name})" for share, name in zip(self.shares, names, strict=True)
            ]
        return f"{' + '.join(names)}, {self.space.name}"


def member_name(options: Options) -> str:
    values = (f"{name}={x}" if isinstance(x, str) else f"{name}={x:g}" for name, x in options)
    return " ".join([dict(options)["method"], *(x for x in values if not x.startswith("method="))])


def on_grid(c: float, steps: int = 0) -> float:
    """Round to …, 0.3, 1, 3, 10, …, and go some steps along it."""
    return float(f"{10 ** ((round(2 * math.log10(c)) + steps) / 2):.1g}")
