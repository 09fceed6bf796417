import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import KFold, cross_val_score

from hotdist import HierarchicalSVC
from hotdist.errors import InputError
from hotdist.estimator import get_scorer, score_labels

PATHS = ["b/z", "a/x", "a/y", "c"]
RANDOM = np.random.default_rng(0)
MARKS = (RANDOM.random((400, 4)) < 0.35).astype(int)
X = MARKS + RANDOM.normal(scale=0.25, size=MARKS.shape)
LISTS = [[path for path, mark in zip(PATHS, row, strict=True) if mark] for row in MARKS]


@pytest.fixture(scope="module")
def fitted():
    return HierarchicalSVC("one-vs-rest", taxonomy=PATHS).fit(X, MARKS)


def test_an_indicator_matrix_is_learnt_and_answered_in_its_own_columns(fitted):
    predicted = fitted.predict(X)
    assert fitted.classes_.tolist() == PATHS
    assert f1_score(MARKS, predicted, average="micro") > 0.9
    assert fitted.score(X, MARKS) == pytest.approx(accuracy_score(MARKS, predicted))
    assert np.array_equal(fitted.decision_function(X) >= 0, predicted)
    assert np.abs(fitted.predict_proba(X) - MARKS).mean() < 0.1


@pytest.mark.parametrize("form", [list, pd.Series, lambda rows: [*map(set, rows)]])
def test_lists_of_paths_give_the_same_sets_with_their_ancestors(fitted, form):
    svm = HierarchicalSVC().fit(X, form(LISTS))
    answers = svm.predict(X)
    marks = np.array([[path in row for path in PATHS] for row in answers])
    assert np.mean(marks == fitted.predict(X)) > 0.99
    assert all(("a" in row) for row in answers if "a/x" in row)
    closed = [
        [name in {*row, *(path[0] for path in row)} for name in svm.classes_] for row in LISTS
    ]
    given = [[name in row for name in svm.classes_] for row in answers]
    for average in ("micro", "macro"):
        expected = f1_score(closed, given, average=average)
        assert get_scorer(f"{average}_f1")(svm, X, form(LISTS)) == pytest.approx(expected)


def test_sparse_matrices_and_data_frames(fitted):
    sparse = HierarchicalSVC(taxonomy=PATHS).fit(X, sp.csr_matrix(MARKS)).predict(X)
    assert np.array_equal(sparse.toarray(), fitted.predict(X))
    named = HierarchicalSVC(multi_path="keep").fit(X, pd.DataFrame(MARKS, columns=PATHS))
    assert np.array_equal(named.predict(X), fitted.predict(X))


def test_a_label_that_a_fold_never_saw_counts_as_missed():
    scores = cross_val_score(
        HierarchicalSVC(), X, [["d/new"], *LISTS[1:]], cv=KFold(2), error_score="raise"
    )
    assert 0.7 < scores.min() <= scores.max() < 1


@pytest.mark.parametrize(
    "y",
    [
        MARKS,
        MARKS.astype(bool),
        MARKS.tolist(),
        pd.DataFrame(MARKS).astype({0: bool, 1: "Int64", 2: float}),
        np.column_stack([MARKS, np.zeros(len(MARKS))]),
    ],
    ids=["int", "bool", "lists", "mixed frame", "unused label"],
)
def test_an_indicator_matrix_holds_sets_with_no_option(y):
    svm, marks = HierarchicalSVC().fit(X, y), np.asarray(y, int)
    assert svm.classes_.tolist() == list(range(marks.shape[1]))
    assert f1_score(marks, svm.predict(X), average="micro") > 0.9
    assert svm.score(X, y) == pytest.approx(accuracy_score(marks, svm.predict(X)))


def test_what_is_not_plainly_sets_or_levels_needs_the_option():
    paths = [row for row in LISTS if row and "c" not in row]
    names = [[path[-1] for path in row] for row in paths]
    for y in (paths, names):
        with pytest.raises(InputError, match="multi_path='keep'"):
            HierarchicalSVC().fit(X[: len(y)], y)
    with pytest.raises(InputError, match="multi_path='error'"):
        HierarchicalSVC("flat").fit(X, MARKS)
    with pytest.raises(InputError, match="of 0 and 1"):
        HierarchicalSVC().fit(X, 2 * MARKS - 1)
    with pytest.raises(InputError, match="indicator matrix"):
        score_labels(MARKS, MARKS)
    levels = HierarchicalSVC(multi_path="error").fit(X, MARKS[:, :2])
    assert levels.model_.label_sets is False
    assert levels.score(X, MARKS[:, :2]) > 0.8


def test_levels_that_reuse_names_need_no_option():
    codes = [[a, b] for a in range(3) for b in range(3)]
    names = [["a", f"x{n}"] for n in range(12)] + [["a", "other"], ["other"]]
    for y in (codes, names):
        assert HierarchicalSVC().fit(np.eye(len(y)), y).model_.label_sets is False


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"taxonomy": PATHS[:3]}, MARKS, "4 columns"),
        ({"taxonomy": PATHS[:3]}, LISTS, "'c' is not in the taxonomy"),
        ({}, sp.csr_array(2 * MARKS), "of 0 and 1"),
        ({}, MARKS[:, 0], "a list of paths a row"),
        ({"method": "flat"}, LISTS, "one label a row"),
    ],
)
def test_bad_sets_are_named(options, y, message):
    with pytest.raises(InputError, match=message):
        HierarchicalSVC(multi_path="keep", **options).fit(X, y)


def test_on_workers(fitted, client):
    rows = da.from_array(X, chunks=150)
    svm = HierarchicalSVC("one-vs-rest", taxonomy=PATHS).fit(rows, MARKS)
    assert np.mean(svm.predict(rows) == fitted.predict(X)) > 0.99
