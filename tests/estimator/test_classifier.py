import pickle
import subprocess
import sys
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from hotdist import HierarchicalSVC, Model
from hotdist.errors import InputError
from hotdist.estimator import get_scorer, score_labels
from hotdist.settings.training import MethodName, TrainSettings
from tests.model.tickets import tickets

TEXTS, LABELS = tickets(400, seed=0)
X, Y = TfidfVectorizer().fit_transform(TEXTS), np.array(LABELS)


@pytest.fixture(scope="module")
def fitted():
    return HierarchicalSVC().fit(X, Y)


@parametrize_with_checks([HierarchicalSVC()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_each_training_option_is_a_parameter_with_the_same_default():
    defaults, parameters = TrainSettings().model_dump(), HierarchicalSVC().get_params()
    assert defaults.keys() - parameters.keys() == {
        *("seed", "blocks", "checkpoint_seconds", "node_names")
    }
    assert all(parameters[name] == defaults[name] for name in defaults.keys() & parameters)


@pytest.mark.parametrize("method", get_args(MethodName))
def test_every_method_learns_and_its_outputs_agree(method):
    svm = HierarchicalSVC(method).fit(X[:300], Y[:300])
    predicted, margins = svm.predict(X[300:]), svm.decision_function(X[300:])
    assert svm.score(X[300:], Y[300:]) == pytest.approx(np.mean(predicted == Y[300:]))
    assert np.mean(predicted == Y[300:]) > 0.7
    assert np.array_equal(margins > 0, predicted[:, None] == svm.classes_)
    chances = svm.predict_proba(X[300:])
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    widest = svm.set_params(beam=20).predict(X[300:])
    assert np.array_equal(svm.classes_[chances.argmax(axis=1)], widest)


def test_flat_is_crammer_and_singer():
    labels = np.char.replace(Y, "/", "-")
    ours = HierarchicalSVC("flat", bias=False, tol=1e-5).fit(X, labels)
    theirs = LinearSVC(multi_class="crammer_singer", fit_intercept=False, tol=1e-5, max_iter=10**6)
    scores = np.sort(theirs.fit(X, labels).decision_function(X))
    leads = ours.decision_function(X).max(axis=1)
    np.testing.assert_allclose(leads, scores[:, -1] - scores[:, -2], atol=0.03)


def with_wide_indices(matrix):
    matrix = sp.csr_array(matrix, copy=True)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: rows.toarray(),
        lambda rows: rows.tocsc(),
        lambda rows: rows.astype(np.float32),
        lambda rows: pd.DataFrame(rows.toarray()),
        with_wide_indices,
    ],
    ids=["dense", "csc", "float32", "pandas", "int64"],
)
def test_the_same_rows_in_any_form_give_the_same_model(fitted, form):
    svm = HierarchicalSVC().fit(form(X), pd.Series(LABELS))
    np.testing.assert_allclose(svm.predict_proba(form(X)), fitted.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("form", ["array", "frame", "ragged", "series"])
def test_one_column_a_level_gives_the_same_answers_in_that_form(fitted, form):
    def levels(labels):
        return [[*label.split("/"), "", ""][:3] for label in labels]

    y = {
        "array": np.array(levels(Y)),
        "frame": pd.DataFrame(levels(Y)).replace("", None),
        "ragged": [label.split("/") for label in Y],
        "series": pd.Series(Y).str.split("/"),
    }[form]
    svm = HierarchicalSVC().fit(X, y)
    assert pd.DataFrame(svm.predict(X)).fillna("").to_numpy().tolist() == levels(fitted.predict(X))
    assert svm.score(X, y) == fitted.score(X, Y)


def test_with_a_taxonomy_a_label_may_be_a_bare_name(tmp_path):
    (tmp_path / "tree.txt").write_text("a x\na y\nb z\nb unused\n")
    for taxonomy in (tmp_path / "tree.txt", ["a/x", "a/y", "b/z", "b/unused"]):
        svm = HierarchicalSVC(taxonomy=taxonomy).fit(np.eye(3), ["x", "y", "z"])
        assert svm.predict(np.eye(3)).tolist() == ["x", "y", "z"]
        assert svm.model_.predict(np.eye(3)) == ["a/x", "a/y", "b/z"]
        assert get_scorer("neg_tree_distance")(svm, np.eye(3)[:2], ["y", "z"]) == -3


@pytest.mark.parametrize("policy", ["partial", "drop"])
def test_an_inner_label_is_predicted_only_by_default(fitted, policy):
    assert "billing" in fitted.predict(X)
    svm = HierarchicalSVC(inner_labels=policy).fit(X, Y)
    assert "billing" not in svm.predict(X)
    assert not svm.predict_proba(X)[:, svm.classes_ == "billing"].any()


def test_a_class_weight_is_a_weight_on_each_of_its_rows(fitted):
    by_class = HierarchicalSVC(class_weight={"billing/refund": 30}, tol=1e-4).fit(X, Y)
    by_row = HierarchicalSVC(tol=1e-4).fit(X, Y, np.where(Y == "billing/refund", 30, 1))
    assert by_class.model_.training["upper"] == pytest.approx(by_row.model_.training["upper"], 1e-3)
    assert sum(by_class.predict(X) == "billing/refund") > sum(fitted.predict(X) == "billing/refund")


def test_a_grid_search_over_a_pipeline_takes_hierarchical_scorers():
    search = GridSearchCV(
        make_pipeline(TfidfVectorizer(), HierarchicalSVC(calibrate=False)),
        {"hierarchicalsvc__C": [1e-4, 1], "hierarchicalsvc__method": ["orthogonal", "flat"]},
        scoring={name: get_scorer(name) for name in ("hierarchical_f1", "neg_tree_distance")},
        refit="hierarchical_f1",
        cv=2,
        error_score="raise",
    ).fit(TEXTS, LABELS)
    assert search.best_params_["hierarchicalsvc__C"] == 1
    expected = score_labels(LABELS, search.predict(TEXTS))["hierarchical_f1"]
    assert pickle.loads(pickle.dumps(search)).score(TEXTS, LABELS) == expected


def test_labels_are_scored_as_paths():
    scores = score_labels(["a/x", "a/y", "b"], ["a/x", "a/x", "a/x"], sample_weight=[1, 2, 1])
    assert (scores["error"], scores["tree_distance"]) == (3 / 4, 7 / 4)


def test_the_model_can_be_saved_for_the_command_line(fitted, tmp_path, cli):
    fitted.model_.save(tmp_path / "model")
    assert Model.load(tmp_path / "model").predict(X) == fitted.predict(X).tolist()
    assert cli("inspect", tmp_path / "model", "--json").json["leaves"] == 6


def test_a_matrix_that_is_too_wide_is_refused_before_allocating():
    wide = sp.csr_matrix((np.ones(2), [0, 2**40], [0, 1, 2]), shape=(2, 2**40 + 1))
    with pytest.raises(InputError, match="the limit is 100,000,000"):
        HierarchicalSVC().fit(wide, [0, 1])


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="after 1 round"):
        HierarchicalSVC(max_rounds=1, tol=1e-6).fit(X, Y)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, ["a", "a", "a"], "one class"),
        ({}, ["a", None, "b"], r"y\[1\]"),
        ({}, [["a", "", "x"], ["a", "b", "c"], ["d", "", ""]], r"y\[0\].*empty level"),
        ({}, ["a", "b"], "3 rows"),
        ({"taxonomy": ["a/left", "b"]}, ["b", "b", "lefft"], r"y\[2\].*'a/left'"),
        ({"class_weight": {"c": 2}}, ["a", "a", "b"], "class_weight"),
        ({"alpha": 5}, ["a/x", "a/y", "b"], "limit"),
        ({"method": "svm"}, ["a", "a", "b"], "'orthogonal'"),
    ],
)
def test_bad_labels_and_options_are_named(options, y, message):
    with pytest.raises(InputError, match=message):
        HierarchicalSVC(**options).fit(np.eye(3), y)


@pytest.mark.slow
def test_a_fit_in_memory_starts_no_cluster():
    script = (
        "import sys, hotdist; hotdist.HierarchicalSVC().fit([[0], [1]], ['a', 'b']); "
        "assert 'distributed' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
