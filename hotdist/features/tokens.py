"""What the terms of a text are, in plain Python. `terms` finds the very same ones with Arrow."""

import re
import unicodedata
from dataclasses import asdict, dataclass
from typing import Any, Literal

TextRules = Literal["folded", "scikit-learn"]

# Soft hyphens, joiners, marks of direction, variation selectors and Arabic's stretching stroke.
_INVISIBLE = "\xad\u0640\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
# Other scripts need their marks, and Cyrillic й and ў are letters of their own.
_ACCENT = "[\u0300-\u0305\u0307-\u036f]|(?<![иу])\u0306"
_IGNORED = re.compile(f"[{_INVISIBLE}]|{_ACCENT}")
_TRADE_MARK = re.compile("[™℠]")  # which would become letters of the word before
# Letters that people type for one another, although Unicode does not relate them. The last two are
# the Persian forms of Arabic letters.
_TYPED_AS = {"ı": "i", "ł": "l", "ø": "o", "đ": "d", "\u06a9": "\u0643", "\u06cc": "\u064a"}
# Phones and word processors curl quotes and lengthen dashes unasked.
_TYPED_AS |= dict(zip("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---", strict=True))
# Arrow lowers one character at a time. Python differs from that on these two alone.
_LOWERED_ALONE = {0x130: "i", 0x3A3: "σ"}

# These run on texts in which every other character has become a space.
_WORD = re.compile(r"[^ +#]+(?:[+#]+(?![^ ]))?")
_LONG_WORD = re.compile(r"[^ +#]{2,}")


@dataclass(frozen=True)
class TermOptions:
    """The `TextSettings` that a vocabulary was made with, with every choice made.

    A new option needs a default here: the value under which stored models answer as before.
    """

    text_features: str
    word_ngrams: int
    char_ngrams: int
    min_documents: int | None
    max_features: int
    text_rules: TextRules = "scikit-learn"

    @property
    def folds(self) -> bool:
        return self.text_rules == "folded"

    @property
    def keeps_rare_words(self) -> bool:
        """Whether only longer runs must occur twice. Beside those, rare words are few."""
        return self.folds and self.word_ngrams > 1 and self.min_documents is None

    @property
    def analyzers(self) -> dict[str, int]:
        """Those in use of "words" and "chars", each with the length of its longest n-gram."""
        both = {"words": self.word_ngrams, "chars": self.char_ngrams}
        if self.text_features == "both":
            return both
        return {self.text_features: both[self.text_features]}

    def stored(self) -> dict[str, Any]:
        """Leave out a default, since the fingerprints in checkpoints are made of this."""
        return {name: x for name, x in asdict(self).items() if self.folds or name != "text_rules"}

    def terms_of(self, text: str) -> list[list[str]]:
        """Return a text's terms for each of the `analyzers`."""
        text = folded(text) if self.folds else _lowered(text)
        found = []
        if self.text_features != "chars":
            words = (_WORD if self.folds else _LONG_WORD).findall(text.translate(_SEPARATORS))
            found.append(_word_ngrams(words, self.word_ngrams))
        if self.text_features != "words":
            found.append(_char_ngrams(text, self.char_ngrams))
        return found


def folded(text: str) -> str:
    """Return a text without its letter case, width, ligatures, accents and invisible characters."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKD", _TRADE_MARK.sub(" ", text)).casefold()
    for letter, typed in _TYPED_AS.items():
        text = text.replace(letter, typed)
    return unicodedata.normalize("NFC", _IGNORED.sub("", text))


def _lowered(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_LOWERED_ALONE)
    return text.lower()


class _Separators(dict[int, int]):
    """For `str.translate`. Python's \\w leaves out marks, which would cut most Indic words."""

    def __missing__(self, code: int) -> int:
        inside = unicodedata.category(chr(code))[0] in "LNM" or chr(code) in "_+#"
        return self.setdefault(code, code if inside else ord(" "))


_SEPARATORS = _Separators()


def _word_ngrams(words: list[str], longest: int) -> list[str]:
    lengths = range(2, longest + 1)
    return words + [" ".join(words[i : i + n]) for n in lengths for i in range(len(words) - n + 1)]


def _char_ngrams(text: str, longest: int) -> list[str]:
    padded, lengths = [f" {token} " for token in text.split()], range(2, longest + 1)
    return [
        token[i : i + n] for token in padded for n in lengths for i in range(len(token) - n + 1)
    ]
