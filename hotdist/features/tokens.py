"""The terms of one text, in plain Python. They are those that `terms` finds with Arrow."""

import re
import unicodedata
from dataclasses import dataclass

_ASCII_WORD = re.compile(r"\w\w+", re.ASCII)
# Arrow lowers one character at a time. Python differs from that on these two alone.
_LOWERED_ALONE = {0x130: "i", 0x3A3: "σ"}


@dataclass(frozen=True)
class TermOptions:
    """The `TextSettings` that a vocabulary was made with, as they are stored.

    A new option needs a default here: the value under which stored models answer as before.
    """

    text_features: str
    word_ngrams: int
    char_ngrams: int
    min_documents: int | None
    max_features: int

    @property
    def analyzers(self) -> dict[str, int]:
        """Those in use of "words" and "chars", each with the length of its longest n-gram."""
        both = {"words": self.word_ngrams, "chars": self.char_ngrams}
        if self.text_features == "both":
            return both
        return {self.text_features: both[self.text_features]}


class _Separators(dict[int, int]):
    """For `str.translate`. Python's \\w leaves out marks, which would cut most Indic words."""

    def __missing__(self, code: int) -> int:
        inside = unicodedata.category(chr(code))[0] in "LNM" or code == ord("_")
        return self.setdefault(code, code if inside else ord(" "))


_SEPARATORS = _Separators()


def lowered(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_LOWERED_ALONE)
    return text.lower()


def word_ngrams(text: str, longest: int) -> list[str]:
    if text.isascii():
        words = _ASCII_WORD.findall(text)
    else:
        words = [word for word in text.translate(_SEPARATORS).split() if len(word) > 1]
    if longest == 1:
        return words
    lengths = range(1, longest + 1)
    return [" ".join(words[i : i + n]) for n in lengths for i in range(len(words) - n + 1)]


def char_ngrams(text: str, longest: int) -> list[str]:
    padded, lengths = [f" {token} " for token in text.split()], range(2, longest + 1)
    return [
        token[i : i + n] for token in padded for n in lengths for i in range(len(token) - n + 1)
    ]
