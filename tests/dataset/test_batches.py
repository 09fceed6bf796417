"""Rows to predict or evaluate are read as the training rows were."""

import numpy as np
import pytest

from hotdist.errors import InputError

TRAIN = "id,text,label\n1,red kettle,A/x\n2,blue kettle,A/y\n3,green spade,B/z\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", TRAIN),
        ("rows.csv", "p,q,label\n1,10,a\n2,,b\n4,70,a\n"),
        ("rows.libsvm", "a 1:1 5:2\nb 2:3\na\n"),
    ],
)
def test_the_training_rows_come_back_the_same_from_files_and_from_the_dataset(desk, name, content):
    rows = desk.read(name, content)
    for source in (desk.folder / name, rows.dataset.url):
        (batch,) = rows.batches(source)
        np.testing.assert_array_equal(batch.features.toarray(), rows.matrix)
        assert batch.ids == ["1", "2", "3"]
        assert batch.keys.tolist() == rows["key"]
        assert ["/".join(path) for (path,) in batch.label_paths] == rows["label"]


def test_rows_are_numbered_across_files_and_pieces(desk, small_chunks):
    rows = desk.read("train.libsvm", "a 1:1\nb 1:2\n")
    files = [
        desk.write(f"{stop - first}.libsvm", "".join(f"1:{n}\n" for n in range(first, stop)))
        for first, stop in ((1, 300), (300, 300), (300, 305))
    ]
    batches = rows.batches(files, labelled=False)
    assert len(batches) > len(files)
    assert [int(name) for batch in batches for name in batch.ids] == list(range(1, 305))
    assert [value for batch in batches for value in batch.features.data] == list(range(1, 305))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("new.csv", "Text\nred kettle\n\nunseen words\n"),
        ("new.csv", "note;TEXT\nx;red kettle\ny;\nz;unseen words\n"),
        ("new.txt", "red kettle\n\nunseen words\n"),
        ("new.jsonl", '{"text": "red kettle"}\n{}\n{"text": "unseen words"}\n'),
    ],
)
def test_empty_texts_and_unseen_words_keep_their_rows(desk, name, content):
    rows = desk.read("train.csv", TRAIN, text_features="words")
    (batch,) = rows.batches(desk.write(name, content), labelled=False)
    np.testing.assert_array_equal(batch.features.toarray(), np.outer([1, 0, 0], rows.matrix[0]))


def test_a_dataset_with_its_own_vocabulary_is_featurised_anew(desk):
    rows = desk.read("train.csv", TRAIN, text_rules="scikit-learn")
    other = desk.read("test.csv", "text,label\naardvark red kettle,A/x\n")
    (batch,) = rows.batches(other.dataset)
    np.testing.assert_array_equal(batch.features.toarray(), rows.matrix[:1])


def test_a_test_dataset_that_never_uses_feature_0_is_shifted_back(desk):
    rows = desk.read("train.libsvm", "a 0:1 2:1\n")
    (batch,) = rows.batches(desk.read("test.libsvm", "a 1:5 2:6\n").dataset)
    assert batch.features.toarray().tolist() == [[0, 5, 6]]


def test_a_label_outside_the_taxonomy_is_kept_for_evaluation(desk):
    (batch,) = desk.read("train.csv", TRAIN).batches(desk.write("t.csv", "text,label\naa,A/new\n"))
    assert batch.label_paths == [[("A", "new")]]


def test_a_split_row_is_one_row_again(desk):
    rows = desk.read("rows.libsvm", "a,b 1:1\nb 1:2\n", multi_path="split")
    (batch,) = rows.batches(rows.dataset)
    assert batch.label_paths == [[("a",), ("b",)], [("b",)]]
    assert batch.weights.tolist() == [1, 1]


def test_rows_of_another_kind_are_refused(desk):
    texts, vectors = desk.read("rows.csv", TRAIN), desk.read("rows.libsvm", "a 1:1\n")
    for model, source in [
        (texts, desk.folder / "rows.libsvm"),
        (texts, vectors.dataset),
        (vectors, desk.folder / "rows.csv"),
        (vectors, texts.dataset),
    ]:
        with pytest.raises(InputError, match="does not fit the model"):
            model.batches(source)
