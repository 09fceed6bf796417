"""The text features that ingest chooses, and what they let a model tell apart."""

import math
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hotdist
from hotdist.dataset.ingestion import text_choice
from hotdist.execution import InlineRunner
from hotdist.features.terms import TermFrequencies
from hotdist.features.tfidf import Tfidf
from hotdist.features.tokens import TermOptions, folded
from tests.desk import parquet

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
HERE = {"cluster": InlineRunner()}
RICH = TermOptions("both", 2, 5, 1, 10**6, "folded")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("one-letter-words/train.csv", "train.csv"),
        ("one-letter-words/mixed.csv", "mixed.csv"),
        ("one-letter-words/jobs.csv", "jobs.csv"),
        ("text-folding/train.csv", "test.csv"),
        ("unspaced-text/train.csv", "test.csv"),
    ],
)
def test_awkward_texts_need_no_flags(train, test):
    model = hotdist.train(CASES / train, **HERE)
    metrics = hotdist.evaluate(model, (CASES / train).with_name(test), **HERE)
    assert (metrics["error"], metrics["no_known_feature"]) == (0, 0)


def test_tied_leaves_keep_their_parent():
    model = hotdist.train(CASES / "tied-leaves-lose-parent/train.csv", **HERE)
    answers = model.predict(["cotton shirt", "wool sweater", "denim jacket"])
    assert {answer.partition("/")[0] for answer in answers} == {"Clothes"}


def test_unknown_words_lower_a_probability_and_alone_give_no_answer(desk):
    model = hotdist.train(CASES / "unknown-words-ignored/train.csv", **HERE)
    texts = ["tea", "tea tree replenishing shampoo", "cordless drill", ""]
    alone, among_others, *unknown = model.answers(texts, confidence=0.01)
    assert alone["probability"] > among_others["probability"] + 0.05
    assert [(row["prediction"], row["no_known_feature"]) for row in unknown] == [(None, True)] * 2
    assert model.predict(texts, precision=0.6)[2:] == ["", ""]
    rows = desk.write("new.csv", "text,label\ncordless drill,Drinks > Tea\ncofee,Drinks > Tea\n")
    assert hotdist.evaluate(model, rows, **HERE)["no_known_feature"] == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Vitamin C, type 2", "vitamin c type 2"),
        ("C++/C# (F#) a+b #tag + 18+", "c++ c# f# a b tag 18+"),
        ("Nike™ ＵＳＢ ｹｰﾌﾞﾙ Straße ŁÓDŹ", "nike usb ケーブル strasse lodz"),
        ("МОЙ мои ёж हिन्दी", "мой мои еж हिन्दी"),
    ],
)
def test_the_words_of_a_text(text, words):
    assert TermOptions("words", 1, 5, 1, 1, "folded").terms_of(text) == [words.split()]


@given(
    st.lists(st.text("aИ\u0306\u0301ﬁ¨™ı+#_.\xad\xa0 水\n", max_size=12), min_size=1, max_size=9)
)
def test_arrow_and_python_agree_bit_for_bit(texts):
    counts = TermFrequencies.of(pa.array(["a", *texts[::2]], pa.large_string()), RICH)
    vocabulary = Tfidf.of_terms(counts, *counts.commonest())
    by_arrow = vocabulary._transform(pa.array(texts, pa.large_string()))
    for ours, theirs in zip(vocabulary.encode([texts]), by_arrow, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert [folded(folded(text)) for text in texts] == [*map(folded, texts)]


def test_curly_quotes_and_long_dashes_give_the_terms_of_plain_ones():
    typed = "what\u2019s a \u201cT\u2011shirt\u201d \u2013 size 8"
    assert RICH.terms_of(typed) == RICH.terms_of('what\'s a "T-shirt" - size 8')


def test_the_values_follow_their_definition(desk):
    table = "text,label\nred kettle,a\nred lamp,b\nred red,b\n"
    featurizer = desk.read("rows.csv", table, text_features="words").dataset.featurizer
    rare = math.log(4 / 2) + 1
    expected = {"red": 1 + math.log(2), "kettle": rare, "red kettle": 0.7 * rare}
    length = math.hypot(*expected.values(), *[rare] * 3)  # zzz, "kettle zzz" and "zzz red"
    row = featurizer.matrix(["red kettle zzz red"])
    found = dict(zip(featurizer.feature_names(row.indices), row.data * length, strict=True))
    assert found == pytest.approx(expected)


def generated_rows(n_rows, words, classes=2, letters="abcdefghijklmnopqrst", space=" "):
    chance = random.Random(0)
    vocabulary = ["".join(chance.choices(letters, k=chance.randint(2, 7))) for _ in range(3000)]
    zipf = [1 / rank for rank in range(1, 3001)]
    texts = [space.join(chance.choices(vocabulary, zipf, k=words)) for _ in range(n_rows)]
    labels = [f"g{row % classes % 10}/c{row % classes}" for row in range(n_rows)]
    return {"text": texts, "label": labels}


HAN = {"letters": [*map(chr, range(0x4E00, 0x4E40))], "space": ""}


@pytest.mark.parametrize(
    ("rows", "flags", "analyzers"),
    [
        (generated_rows(50, 5), {}, {"words": 2, "chars": 5}),
        (generated_rows(50, 100), {}, {"words": 2}),
        (generated_rows(50, 5, **HAN), {}, {"chars": 5}),
        (generated_rows(50, 100, **HAN), {}, {"chars": 5}),
        (generated_rows(50, 5), {"text_features": "words"}, {"words": 2}),
        (generated_rows(50, 5), {"word_ngrams": 1, "char_ngrams": 3}, {"words": 1, "chars": 3}),
        (generated_rows(50, 5), {"max_features": 100}, {"words": 1}),
        (generated_rows(50, 5), {"text_rules": "scikit-learn"}, {"words": 1}),
    ],
)
def test_features_suit_the_texts_unless_flags_say_otherwise(desk, rows, flags, analyzers):
    featurizer = desk.read("rows.parquet", parquet(rows), **flags).dataset.featurizer
    assert featurizer.term_options.analyzers == analyzers


def test_a_smaller_budget_gets_fewer_features_and_is_kept(desk, monkeypatch):
    source, sizes = desk.write("rows.parquet", parquet(generated_rows(2000, 6, classes=100))), []
    for budget in (10**7, 10**6, 400_000, 1):
        monkeypatch.setattr(text_choice, "_MOST_WEIGHTS", budget)
        by_method = [
            hotdist.train(source, method=method, max_rounds=1, calibrate=False, prune=0, **HERE)
            for method in ("orthogonal-by-level", "flat")
        ]
        sizes.append([model.featurizer.n_features for model in by_method])
        assert budget == 1 or all(model.summary()["weights"] <= budget for model in by_method)
    descending, flat = zip(*sizes, strict=True)
    assert descending[0] == flat[0] > flat[1] >= flat[2] >= flat[3] == descending[3]
    assert descending[1] > flat[1]


def test_a_sample_foretells_the_vocabulary():
    texts = generated_rows(4000, 6)["text"]
    sample = TermFrequencies.of(pa.array(texts[:1000], pa.large_string()), RICH)
    for n_rows, expected in zip(
        (100, 4000), sample.expected_terms(np.array([100, 4000])), strict=True
    ):
        seen = Counter(
            (kind, term)
            for text in texts[-n_rows:]
            for kind, terms in enumerate(RICH.terms_of(text))
            for term in terms
        )
        assert 0.9 * len(seen) < expected < 1.5 * len(seen)
