import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from hotdist.model.calibration import Calibration, fit_calibration
from tests.model.samples import children, path_to, ragged

RULES = ["descent", "leaf"]


def leaf_probabilities(scores, tree, rule, sharpness, damping=0):
    """The definition, one leaf at a time."""
    if rule == "leaf":
        sums = np.array([scores[:, path_to(tree, leaf)].sum(axis=1) for leaf in tree.leaves])
        spreads = sums.max(axis=0) - sums.mean(axis=0)
        return softmax(sharpness[0] * sums / spreads**damping, axis=0).T
    result = np.ones((len(scores), len(tree.leaves)))
    for place, leaf in enumerate(tree.leaves):
        for level, column in enumerate(path_to(tree, leaf)):
            group = children(tree, tree.parents[column])
            local = softmax(sharpness[min(level, len(sharpness) - 1)] * scores[:, group], axis=1)
            result[:, place] *= local[:, group.index(column)]
    return result


def drawn_rows(tree, rule, sharpness, rows, damping=0):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(rows, len(tree))).astype(np.float32)
    chances = leaf_probabilities(scores, tree, rule, sharpness, damping).cumsum(axis=1)
    return scores, tree.leaves[(chances[:, :-1] < rng.random((rows, 1))).sum(axis=1)]


@pytest.mark.parametrize("rule", RULES)
@given(seed=st.integers(0, 10_000))
def test_probabilities_follow_the_definition_and_the_tree(rule, seed):
    _, tree = ragged(seed)
    scores = np.random.default_rng(seed).normal(size=(5, len(tree))).astype(np.float32)
    chances = np.exp(Calibration((2.0, 0.5), damping=0.5).log_probabilities(scores, tree, rule))
    expected = leaf_probabilities(scores.astype(float), tree, rule, (2.0, 0.5), damping=0.5)
    np.testing.assert_allclose(chances[:, tree.leaves], expected, rtol=1e-9)
    for column in np.flatnonzero(~tree.is_leaf):
        np.testing.assert_allclose(chances[:, column], chances[:, children(tree, column)].sum(1))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
@pytest.mark.parametrize(("rule", "sharpness"), [("descent", (3.0, 1.0)), ("leaf", (2.0,))])
def test_fit_recovers_the_sharpness_that_drew_the_labels(rule, sharpness, scale):
    _, tree = ragged(1)
    scores, columns = drawn_rows(tree, rule, sharpness, 8000)
    fitted = fit_calibration(scores * scale, columns, np.ones(8000), tree, rule)
    assert fitted.rows == 8000
    assert np.array(fitted.sharpness[:2]) * scale == pytest.approx(sharpness, rel=0.1)


def test_fit_recovers_the_damping_that_drew_the_labels():
    _, tree = ragged(1)
    scores, columns = drawn_rows(tree, "leaf", (2.0,), 8000, damping=0.5)
    fitted = fit_calibration(scores, columns, np.ones(8000), tree, "leaf")
    assert (*fitted.sharpness, fitted.damping) == pytest.approx((2, 0.5), rel=0.1)


@pytest.mark.parametrize("rule", RULES)
def test_rows_without_weight_or_column_do_not_count(rule):
    _, tree = ragged(2)
    scores, columns = drawn_rows(tree, rule, (2.0,), 600)
    weights = np.ones(600)
    expected = fit_calibration(scores[:200], columns[:200], weights[:200], tree, rule)
    weights[200:400], columns[400:] = 0, -1
    assert fit_calibration(scores, columns, weights, tree, rule) == expected


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_few_right_rows_do_not_give_certainty(rule, rows):
    _, tree = ragged(3)
    scores = np.zeros((3, len(tree)), np.float32)
    scores[:, path_to(tree, tree.leaves[0])] = 1
    columns = np.full(rows, tree.leaves[0])
    fitted = fit_calibration(scores[:rows], columns, np.ones(rows), tree, rule)
    chances = np.exp(fitted.log_probabilities(scores, tree, rule))[:, tree.leaves]
    assert chances[0].argmax() == 0
    assert chances.max() < 0.99


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("value", [0, np.inf, -np.inf, np.nan])
def test_flat_or_overflowing_scores_still_give_probabilities(rule, value):
    _, tree = ragged(4)
    scores = np.zeros((4, len(tree)), np.float32)
    scores[0, tree.leaves[0]] = value
    fitted = fit_calibration(scores, tree.leaves[:4], np.ones(4), tree, rule)
    chances = np.exp(fitted.log_probabilities(scores, tree, rule))
    np.testing.assert_allclose(chances[:, tree.leaves].sum(axis=1), 1)
