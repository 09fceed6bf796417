"""The compiled searches over sparse weights, against their plain definitions."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from hotdist.errors import InputError
from hotdist.model.calibrating import fit_calibration
from hotdist.model.input_map import InputMap
from hotdist.model.scorer import NEVER, Scorer
from hotdist.model.search import column_logs, rank
from hotdist.objective.tree import TOP, ColumnTree
from tests.model.samples import CALIBRATION, KINDS, WIDTH, children, each_model, sample, seeds

pytestmark = pytest.mark.kernels

CLOSE = {"rtol": 1e-3, "atol": 1e-5}


def ranked(case, top_k=None, beam=None):
    return rank(case.model.scorer, CALIBRATION, case.features, top_k, beam)


@each_model
def test_predictions_follow_the_rule(seed, kind):
    case = sample(seed, kind)
    scorer, expected = case.model.scorer, [case.choice(row) for row in range(6)]
    assert scorer.predict_columns(case.features).tolist() == expected
    assert ranked(case).leaves[:, 0].tolist() == expected
    if scorer.row_scorer:
        assert [scorer.row_scorer.leaf(np.arange(WIDTH), row) for row in case.rows] == expected


@each_model
def test_scores_and_weights_are_those_of_the_dense_form(seed, kind):
    case = sample(seed, kind)
    scorer, tree = case.model.scorer, case.model.scorer.tree
    expected = case.scores
    if kind != "descent":
        expected = np.zeros((6, len(tree)))
        for row in range(6):
            expected[row, tree.leaves] = [case.leaf_scores(row).get(x, NEVER) for x in tree.leaves]
    np.testing.assert_allclose(scorer.scores(case.features), expected, **CLOSE)
    columns = scorer.tiers.columns.tolist() if scorer.tiers else range(len(tree))
    weights = case.weights[scorer.input_map.features[[5, 0, 3]]]
    expected = weights[:, [columns.index(leaf) for leaf in tree.leaves]]
    np.testing.assert_allclose(scorer.weights_of([5, 0, 3], tree.leaves), expected, **CLOSE)


@given(seed=seeds)
def test_node_scores_are_the_raw_ones_of_what_the_beam_meets(seed):
    case = sample(seed, "tiers")
    tiers, (scores, routes) = case.model.scorer.tiers, case.model.scorer.node_scores(case.features)

    def route(row, classifier):
        openers = np.flatnonzero(tiers.child_panels == tiers.panel_of[classifier])
        return min([1, *(min(case.scores[row, x], route(row, x)) for x in openers)])

    met = [(row, c) for row in range(6) for c in case.visited(row) if tiers.columns[c] >= 0]
    assert np.diff(scores.indptr).tolist() == np.bincount([row for row, _ in met]).tolist()
    assert scores.indices.tolist() == [tiers.columns[c] for _, c in met]
    np.testing.assert_allclose(scores.data, [case.scores[pair] for pair in met], **CLOSE)
    np.testing.assert_allclose(routes, [route(*pair) for pair in met], **CLOSE)


@each_model
def test_the_top_k_are_the_k_most_probable_for_every_k(seed, kind):
    case = sample(seed, kind)
    leaves, whole = case.model.scorer.tree.leaves, ranked(case, 1000)
    for row in range(6):
        chances = case.chances(row)
        np.testing.assert_allclose(np.exp(whole.logs[row]), np.sort(chances[leaves])[::-1], **CLOSE)
        met = whole.leaves[row] >= 0
        assert met.sum() == np.count_nonzero(chances[leaves])
        np.testing.assert_allclose(
            chances[whole.leaves[row, met]], np.exp(whole.logs[row, met]), **CLOSE
        )
    for k in (1, 2, 5):
        assert np.array_equal(ranked(case, k).leaves, whole.leaves[:, :k])


@given(seed=seeds, width=st.integers(1, 20))
def test_beam_search_agrees_with_a_plain_one(seed, width):
    case = sample(seed, "descent")
    tree = case.model.scorer.tree
    for row, found in enumerate(ranked(case, width, beam=width).leaves):
        beam, chances = [TOP], case.chances(row)
        while any(children(tree, column) for column in beam):
            offered = [child for column in beam for child in children(tree, column) or [column]]
            beam = sorted(offered, key=lambda column: -chances[column])[:width]
        assert found.tolist() == beam
        assert ranked(case, beam=width).leaves[row].tolist() == beam[:1]


@given(seed=seeds, kind=st.sampled_from(KINDS), confidence=st.floats(0.501, 0.99))
def test_backing_off_finds_the_deepest_node_that_reaches_the_confidence(seed, kind, confidence):
    case = sample(seed, kind)
    ranking, depths = ranked(case), case.model.scorer.tree.depths
    for row, (column, log) in enumerate(zip(*ranking.back_off(confidence), strict=True)):
        chances = np.append(case.chances(row), np.nan)
        reaching = np.flatnonzero(chances >= confidence)
        assert column == max(reaching, key=depths.__getitem__, default=TOP)
        np.testing.assert_allclose(np.exp(log), chances[column], **CLOSE)
    assert np.array_equal(ranking.back_off(0)[0], ranking.leaves[:, 0])


@each_model
def test_the_probability_of_a_given_column(seed, kind):
    case = sample(seed, kind)
    columns = np.random.default_rng(seed).integers(len(case.model.scorer.tree), size=6)
    logs = column_logs(case.model.scorer, CALIBRATION, case.features, columns)
    expected = [case.chances(row)[column] for row, column in enumerate(columns)]
    np.testing.assert_allclose(np.exp(logs), expected, **CLOSE)


def test_links_to_what_was_not_scored_before_are_refused():
    scorer = sample(1, "descent").model.scorer
    with pytest.raises(InputError, match="not its ancestor"):
        replace(scorer, mixing=scorer.mixing.T.tocsr())
    scorer = sample(5, "tiers").model.scorer
    with pytest.raises(InputError, match="not on its route"):
        replace(scorer, tiers=replace(scorer.tiers, shares=scorer.tiers.shares.T.tocsr()))


def test_nothing_of_the_size_of_rows_or_features_times_nodes_is_built():
    """Either would take over 400 MB here."""
    rng, n_columns, width = np.random.default_rng(0), 37_448, 30_000
    parents = (np.arange(n_columns) // 8 - 1).astype(np.int32)
    tree = ColumnTree(parents, np.arange(1, n_columns + 1, dtype=np.int32))
    weights = sp.random_array((n_columns, width), density=1e-4, dtype=np.float32, rng=rng)
    scorer = Scorer(tree, "descent", InputMap(np.arange(width, dtype=np.int32), False), weights)
    features = sp.random_array((3000, width), density=0.01, format="csr", dtype=np.float32, rng=rng)

    def use(rows):
        leaves = scorer.predict_columns(rows)
        fitted = fit_calibration(scorer, rows, tree.nodes[leaves], np.ones(len(leaves)))
        column_logs(scorer, fitted, rows, leaves)
        return rank(scorer, fitted, rows, top_k=5, beam=5)

    use(features[:2])
    tracemalloc.start()
    try:
        assert use(features).leaves.shape == (3000, 5)
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()
