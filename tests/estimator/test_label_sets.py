import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import KFold, cross_val_score

from hotdist import HierarchicalSVC
from hotdist.errors import InputError
from hotdist.estimator import get_scorer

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


def test_what_may_be_levels_stays_levels_with_a_warning():
    with pytest.warns(UserWarning, match="multi_path='keep'"):
        svm = HierarchicalSVC().fit(X, MARKS)
    assert svm.model_.set_rule is None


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


def test_on_workers(fitted, two_workers):
    rows = da.from_array(X, chunks=150)
    with Client(two_workers._open().client.scheduler.address):
        svm = HierarchicalSVC("one-vs-rest", taxonomy=PATHS).fit(rows, MARKS)
        assert np.mean(svm.predict(rows) == fitted.predict(X)) > 0.99
