import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hotdist.model.calibration import Calibration
from hotdist.model.search import back_off, beam_search, best_leaves, likeliest_path
from hotdist.objective.tree import TOP
from tests.model.samples import children, ragged

seeds = st.integers(0, 10_000)


def beliefs(seed, rule="descent"):
    _, tree = ragged(seed)
    scores = np.random.default_rng(seed).normal(size=(20, len(tree)))
    return tree, Calibration((1.0,)).log_probabilities(scores, tree, rule)


def plain_beam(row, tree, width):
    beam = [TOP]
    while any(children(tree, column) for column in beam):
        offered = [child for column in beam for child in children(tree, column) or [column]]
        beam = sorted(offered, key=lambda column: -row[column])[:width]
    return beam


@given(seed=seeds, width=st.integers(1, 20))
def test_beam_search_agrees_with_a_plain_one(seed, width):
    tree, logs = beliefs(seed)
    expected = [plain_beam(row, tree, width) for row in logs]
    assert beam_search(logs, tree, width).tolist() == expected


@given(seed=seeds)
def test_a_beam_as_wide_as_the_tree_is_exact(seed):
    tree, logs = beliefs(seed)
    assert np.array_equal(beam_search(logs, tree, len(tree)), best_leaves(logs, tree, len(tree)))


@given(seed=seeds, confidence=st.floats(0.501, 1), rule=st.sampled_from(["descent", "leaf"]))
def test_backing_off_finds_the_deepest_node_that_reaches_the_confidence(seed, confidence, rule):
    tree, logs = beliefs(seed, rule)
    found = back_off(logs, likeliest_path(logs, tree), best_leaves(logs, tree, 1)[:, 0], confidence)
    reaching = [np.flatnonzero(np.exp(row) >= confidence) for row in logs]
    deepest = [max(some, key=tree.depths.__getitem__, default=TOP) for some in reaching]
    assert found.tolist() == deepest


def test_a_confidence_of_zero_keeps_every_leaf():
    tree, logs = beliefs(0, "leaf")
    leaves = best_leaves(logs, tree, 1)[:, 0]
    assert np.array_equal(back_off(logs, likeliest_path(logs, tree), leaves, 0), leaves)
