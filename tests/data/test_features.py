import unicodedata

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import StandardScaler

from hotdist.data.reading import Reading
from hotdist.execution import InlineRunner
from hotdist.settings.ingest import TextSettings

TEXTS = [
    *(unicodedata.name(chr(code), "").title() for code in range(32, 3000, 40)),
    "Crème brûlée's über-Größe 42 x_y a b c",
    "Привет мир привет 日本語 テキスト",
]
TABLE = "text,label\n" + "".join(f"{text},c{row % 3}\n" for row, text in enumerate(TEXTS))
UNSEEN = ["latin letter zzzz", "qqqq", ""]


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
    rows = desk.read("rows.csv", TABLE, shards=3, **ours)
    oracle = TfidfVectorizer(sublinear_tf=True, **theirs)
    expected = oracle.fit_transform(TEXTS).toarray()
    reading = Reading.from_members(rows.dataset.reading.to_members())
    names = [name.strip("[]") for name in reading.feature_names(range(reading.n_features))]
    assert names == oracle.get_feature_names_out().tolist()
    np.testing.assert_allclose(rows.matrix, expected, atol=1e-6)
    np.testing.assert_array_equal(rows.dataset.feature_counts, np.count_nonzero(expected, axis=0))
    np.testing.assert_allclose(
        reading.transform_texts(UNSEEN).toarray(), oracle.transform(UNSEEN).toarray(), atol=1e-6
    )


def test_words_and_characters_weigh_the_same(desk):
    words, chars, both = (
        desk.read("rows.csv", TABLE, text_features=kind).matrix
        for kind in ("words", "chars", "both")
    )
    np.testing.assert_allclose(both, np.hstack([words, chars]) / np.sqrt(2), atol=1e-6)


def test_the_cap_keeps_the_terms_in_most_rows(desk):
    whole = desk.read("rows.csv", TABLE).dataset.feature_counts
    capped = desk.read("rows.csv", TABLE, max_features=10).dataset.feature_counts
    assert sorted(capped) == sorted(whole)[-10:]


def test_marks_stay_inside_words_and_accents_have_one_form(desk):
    reading = desk.read("rows.csv", "text,label\nहिन्दी cafe\u0301 CAFÉ,a\n").dataset.reading
    assert reading.feature_names(range(reading.n_features)) == ["café", "हिन्दी"]


def test_dropped_rows_lend_no_terms(desk):
    reading = desk.read("rows.csv", "text,label\nkept,a\ndropped,\n").dataset.reading
    assert reading.feature_names(range(reading.n_features)) == ["kept"]


def test_other_text_features_need_no_second_ingest(desk):
    options = {"text_features": "both", "word_ngrams": 2}
    stored = desk.read("rows.csv", TABLE, shards=2).dataset
    view = stored.with_text_features(TextSettings(**options), InlineRunner())
    again = desk.read("rows.csv", TABLE, shards=2, **options).dataset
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
    in_memory = rows.dataset.reading.transform_matrix(numbers)
    np.testing.assert_array_equal(in_memory.toarray(), rows.matrix)
