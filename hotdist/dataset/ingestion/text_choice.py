"""Choose the richest text features that training can afford, from a sample of the texts."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.features.terms import FEW_ROWS, TermFrequencies
from hotdist.features.tokens import TermOptions
from hotdist.objective.tree import ColumnTree
from hotdist.settings.text import MOST_TERMS, TextSettings

# Either takes about a gigabyte, and half a minute on two cores.
_MOST_WEIGHTS, _MOST_NONZEROS = 20_000_000, 30_000_000
_BYTES_PER_WEIGHT = 80  # with a wide margin, since too many would be refused
SHORT_TEXT_WORDS = 40  # in a longer text, characters and rare terms add little and cost much
# Scripts that put no spaces between words. From the first share of the rows on, they get
# characters. From the second share of the letters on, words are not worth having.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_SOME_UNSPACED, _MOSTLY_UNSPACED = 0.02, 0.5

_WORDS = TermOptions("words", 1, 5, None, MOST_TERMS, "folded")


@dataclass(frozen=True)
class Workload:
    """What decides the size of a fit, besides its features."""

    rows: int
    panel_rows: np.ndarray  # for each panel, the rows that reach it
    panel_widths: np.ndarray
    most_weights: float

    @classmethod
    def of(
        cls,
        tree: ColumnTree,
        label_counts: np.ndarray,
        rows: int,
        sparse_weights: bool,
        free_bytes: int,
    ) -> "Workload":
        """Describe a fit with a panel for each group of siblings, or else with one for all."""
        room = min(_MOST_WEIGHTS, free_bytes / _BYTES_PER_WEIGHT)
        if not sparse_weights:
            return cls(rows, np.array([rows]), np.array([len(tree)]), room)
        below = tree.subtree_sums(np.where(tree.is_leaf, label_counts[tree.nodes], 0))
        reaching = np.minimum(np.add.reduceat(below, tree.group_starts[:-1]), rows)
        return cls(rows, reaching, np.diff(tree.group_starts), room)

    def affords(self, options: TermOptions, sample: TermFrequencies) -> bool:
        """Tell whether these features fit the budget. A panel has weights for its rows' terms."""
        terms = np.minimum(sample.expected_terms(self.panel_rows), options.max_features)
        if (options.min_documents or (2 if self.rows >= FEW_ROWS else 1)) > 1:
            terms = np.minimum(terms, sample.expected_repeated_terms(self.rows))
        nonzeros = sample.nonzeros / sample.rows * self.rows
        return terms @ self.panel_widths <= self.most_weights and nonzeros <= _MOST_NONZEROS


def choose_terms(settings: TextSettings, texts: pa.Array, workload: Workload) -> TermOptions:
    """Fill in the options that the user left open. `texts` are a sample of the rows."""
    given = settings.model_dump(include=set(TextSettings.model_fields), exclude_none=True)
    if settings.text_rules != "folded":
        return replace(_WORDS, **given)
    *richer, plainest = dict.fromkeys(replace(each, **given) for each in _choices(texts))
    counted: dict[str, TermFrequencies] = {}
    for options in richer:
        if (kind := str(options.analyzers)) not in counted:
            counted[kind] = TermFrequencies.of(texts, options)
        # The commonest terms are runs of two characters, which a user's limit would fill up with.
        fits_limit = counted[kind].expected_terms(np.array([workload.rows]))[0] <= given.get(
            "max_features", np.inf
        )
        if fits_limit and workload.affords(options, counted[kind]):
            return options
    return plainest


def _choices(texts: pa.Array) -> list[TermOptions]:
    """Return the features that suit such texts, the richest first."""
    unspaced = pc.count_substring_regex(texts, _UNSPACED).to_numpy()
    letters = pc.count_substring_regex(texts, r"\pL").to_numpy()
    words = pc.count_substring_regex(texts, r"\S+").to_numpy() + unspaced / 2
    is_short = words.mean() <= SHORT_TEXT_WORDS
    both = replace(_WORDS, text_features="both", word_ngrams=2)
    if np.mean(unspaced > 0) >= _SOME_UNSPACED:
        is_mostly = unspaced.sum() >= _MOSTLY_UNSPACED * letters.sum()
        rich = replace(_WORDS, text_features="chars") if is_mostly else both
        plain = replace(rich, word_ngrams=1, char_ngrams=2)
        capped = [replace(plain, max_features=most) for most in (100_000, 30_000, 10_000, 3_000)]
        choices = [rich, replace(rich, char_ngrams=3), plain, *capped]
        return [replace(rich, min_documents=1), *choices] if is_short else choices
    pairs = replace(_WORDS, word_ngrams=2)
    if not is_short:
        return [pairs, _WORDS]
    richest = replace(both, min_documents=1)
    lean = replace(both, word_ngrams=1, char_ngrams=3)
    return [richest, replace(richest, char_ngrams=4), lean, pairs, _WORDS]
