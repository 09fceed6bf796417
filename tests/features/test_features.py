import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import StandardScaler

from hotdist.dataset.views import with_text_features
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from hotdist.features.numbers import Numbers
from hotdist.upgrade.featurizer import read_featurizer
from tests.desk import parquet

TEXTS = [
    *(unicodedata.name(chr(code), "").title() for code in range(32, 3000, 40)),
    "Crème brûlée's über-Größe 42 x_y a b c",
    "Привет мир привет 日本語 テキスト",
]
TABLE = "text,label\n" + "".join(f"{text},c{row % 3}\n" for row, text in enumerate(TEXTS))
UNSEEN = ["latin letter zzzz", "qqqq", ""]
CSR_PARTS = ("indptr", "indices", "data")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"min_documents": 2}, {"min_df": 2}),
        ({"word_ngrams": 3}, {"ngram_range": (1, 3)}),
        ({"text_features": "chars"}, {"analyzer": "char_wb", "ngram_range": (2, 5)}),
    ],
)
def test_tf_idf_is_that_of_scikit_learn(desk, small_chunks, ours, theirs):
    rows = desk.read("rows.csv", TABLE, shards=3, text_rules="scikit-learn", **ours)
    oracle = TfidfVectorizer(sublinear_tf=True, **theirs)
    expected = oracle.fit_transform(TEXTS).toarray()
    featurizer = read_featurizer(rows.dataset.featurizer.to_members())
    names = [name.strip("[]") for name in featurizer.feature_names(range(featurizer.n_features))]
    assert names == oracle.get_feature_names_out().tolist()
    np.testing.assert_allclose(rows.matrix, expected, atol=1e-6)
    np.testing.assert_array_equal(rows.dataset.feature_counts, np.count_nonzero(expected, axis=0))
    np.testing.assert_allclose(
        featurizer.matrix(UNSEEN).toarray(), oracle.transform(UNSEEN).toarray(), atol=1e-6
    )


def test_words_and_characters_weigh_the_same(desk):
    words, chars, both = (
        desk.read("rows.csv", TABLE, text_features=kind, word_ngrams=1).matrix
        for kind in ("words", "chars", "both")
    )
    np.testing.assert_allclose(both, np.hstack([words, chars]) / np.sqrt(2), atol=1e-6)


def test_the_cap_keeps_the_terms_in_most_rows(desk):
    whole = desk.read(
        "rows.csv", TABLE, text_features="words", word_ngrams=1
    ).dataset.feature_counts
    capped = desk.read("rows.csv", TABLE, max_features=10).dataset.feature_counts
    assert sorted(capped) == sorted(whole)[-10:]


def test_marks_stay_inside_words_and_accents_have_one_form(desk):
    featurizer = desk.read(
        "rows.csv", "text,label\nहिन्दी cafe\u0301 CAFÉ,a\n", text_rules="scikit-learn"
    ).dataset.featurizer
    assert featurizer.feature_names(range(featurizer.n_features)) == ["café", "हिन्दी"]


def test_dropped_rows_lend_no_terms(desk):
    featurizer = desk.read(
        "rows.csv", "text,label\nkept,a\ndropped,\n", text_features="words"
    ).dataset.featurizer
    assert featurizer.feature_names(range(featurizer.n_features)) == ["kept"]


def test_other_text_features_need_no_second_ingest(desk):
    stored = desk.read("rows.csv", TABLE, shards=2, text_rules="scikit-learn").dataset
    again = desk.read("rows.csv", TABLE, shards=2).dataset
    view = with_text_features(stored, again.featurizer.term_options, InlineRunner())
    np.testing.assert_array_equal(view.feature_counts, again.feature_counts)
    for shard in range(2):
        assert (view.read_shard(shard).features != again.read_shard(shard).features).nnz == 0
    assert view.fingerprint != stored.fingerprint


def test_numbers_are_standardised_as_by_scikit_learn(desk, small_chunks):
    numbers = np.random.default_rng(0).normal([0, 1e9, -5, 0.1], [1, 2, 1e-3, 0], (60, 4))
    numbers[3, 0] = np.nan
    lines = (",".join(map(repr, row)).replace("nan", "") + ",a\n" for row in numbers.tolist())
    rows = desk.read("rows.csv", "p,q,r,constant,label\n" + "".join(lines))
    expected = np.nan_to_num(StandardScaler().fit_transform(numbers)) / np.sqrt(3)
    np.testing.assert_allclose(rows.matrix, expected, atol=1e-5)
    assert rows.summary["empty_number_cells"] == 1
    in_memory = rows.dataset.featurizer.matrix(numbers)
    np.testing.assert_array_equal(in_memory.toarray(), rows.matrix)


def number_rows(desk, numbers, **options):
    header = ",".join(f"x{column}" for column in range(numbers.shape[1])) + ",label\n"
    lines = (",".join(map(repr, row)) + ",a\n" for row in numbers.tolist())
    return desk.read("rows.csv", header + "".join(lines), **options)


@pytest.mark.parametrize(("wild", "count"), [(999999, 1), (-1e30, 1), (999, 15)])
def test_wild_cells_move_no_other_cell_and_outweigh_no_row(desk, small_chunks, wild, count):
    random = np.random.default_rng(0)
    tame = np.column_stack([random.normal(5, 2, 300), random.random(300) < 0.1])
    rows = number_rows(desk, np.vstack([np.full((count, 2), wild), tame]))
    expected = StandardScaler().fit_transform(tame) / np.sqrt(2)
    np.testing.assert_allclose(rows.matrix[count:], expected, atol=1e-5)
    new = rows.dataset.featurizer.matrix(np.array([[1e30, -1e30]])).toarray()
    assert np.abs([*rows.matrix, *new]).max() < 2 * np.abs(expected).max()


def test_a_wild_cell_need_not_be_among_the_sampled_rows(desk, monkeypatch):
    monkeypatch.setattr("hotdist.features.numbers._SAMPLED_ROWS", (50, 50))
    numbers = np.random.default_rng(0).normal(size=(500, 3))
    numbers[[0, 1, 2], [0, 1, 2]] = 999999
    deviations = number_rows(desk, numbers).matrix[3:].std(axis=0)
    np.testing.assert_allclose(deviations, 3**-0.5, rtol=0.3)


def test_rare_flags_and_heavy_tails_are_not_wild(desk):
    random, rows = np.random.default_rng(0), np.arange(400)
    amounts = random.lognormal(0, 2, (2, 400))
    pallets = np.where(rows < 30, random.uniform(200, 500, 400), random.random(400))
    flags = rows == 7, rows % 50 == 0
    numbers = np.column_stack([*flags, amounts[0], amounts[1] * (rows < 30), pallets])
    expected = StandardScaler().fit_transform(numbers) / np.sqrt(5)
    np.testing.assert_allclose(number_rows(desk, numbers).matrix, expected, atol=1e-5)


def test_a_wild_vector_is_shortened_and_shrinks_no_other(desk):
    table = parquet({"v": [[999999, 0], *[[3, 4]] * 20], "label": ["a"] * 21})
    featurizer = desk.read("rows.parquet", table, vector_columns="v").dataset.featurizer
    found = featurizer.matrix([{"v": [999999, 0]}, {"v": [3, 4]}]).toarray()
    np.testing.assert_allclose(found, [[3.2, 0], [0.6, 0.8]], rtol=1e-6)


def test_a_scaling_that_was_stored_without_limits_clips_nothing():
    members = {"scaling.f64": np.array([1.0, 0.5], "<f8").tobytes()}
    block = Numbers.load({"columns": ["x"]}, members)
    assert block.encode([[1001]]).values.tolist() == [500]
    assert block.stored()[1] == members


def same_bits(ours, theirs):
    return all(np.array_equal(getattr(ours, a), getattr(theirs, a)) for a in CSR_PARTS)


@pytest.mark.parametrize("rules", ["folded", "scikit-learn"])
def test_one_text_gets_the_very_features_that_files_get(desk, rules):
    known = [chr(code) for code in range(1, 0x20000) if unicodedata.category(chr(code))[0] != "C"]
    random = np.random.default_rng(0)
    others = ["\x1c", "\x85", "\u200b", "\x7f", "İ", "Σ", " ", " ", "a", "e", "_"] * 200
    letters = random.permutation([c for c in known if c.isspace() or c.lower() != c] + others)
    letters = [*letters, *random.choice(known, 3000)]
    texts = ["".join(letters[start : start + 40]) for start in range(0, len(letters), 40)]
    texts += ["ΟΔΟΣ οδος İstanbul", "to be or not to be " * 50, " ".join(TEXTS), "x"]
    table = parquet({"text": texts, "label": ["a"] * len(texts)})
    rows = desk.read(
        "rows.parquet",
        table,
        text_features="both",
        word_ngrams=2,
        min_documents=2,
        text_rules=rules,
    )
    featurizer, stored = rows.dataset.featurizer, rows.dataset.read_shard(0).features
    in_shard = pq.read_table(rows.dataset.folder)["text"].to_pylist()
    assert same_bits(sp.vstack([featurizer.matrix([text]) for text in in_shard]), stored)
    assert same_bits(featurizer.matrix(in_shard[:9]), stored[:9])
    assert same_bits(featurizer.matrix(in_shard * 9)[: len(texts)], stored)


def test_records_and_frames_are_read_as_files_are(desk):
    table = "title,body,price,label\nred,a spade,3,a\nblue,,,b\n,green spade,5,b\n"
    rows = desk.read("rows.csv", table, text_columns=["title", "body"], number_columns="price")
    frame = pd.read_csv(desk.folder / "rows.csv").rename(columns=str.upper)
    records = [{"title": "red", "body": "a spade", "price": "3"}, {"Title": "blue"}]
    encode = rows.dataset.featurizer.matrix
    for given in (frame, frame.convert_dtypes(), frame.to_dict("records"), pa.table(frame)):
        np.testing.assert_array_equal(encode(given).toarray(), rows.matrix)
    np.testing.assert_array_equal(encode(records).toarray(), rows.matrix[:2])
    np.testing.assert_array_equal(encode(["blue"]).toarray(), rows.matrix[1:2])
    assert encode([None]).nnz == 0
    for bad, message in [
        (frame[["TITLE"]], "no column 'body'"),
        ([{"name": "red"}], "none of the model's columns"),
        ([{"price": "dear"}], "'price' should hold numbers"),
        ({"title": "red"}, "not one record"),
    ]:
        with pytest.raises(InputError, match=message):
            encode(bad)
