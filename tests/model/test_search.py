"""The compiled searches over sparse weights, against their plain definitions."""

import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from hotdist.errors import InputError
from hotdist.lazy_sparse import SparseRows
from hotdist.model.input_map import InputMap
from hotdist.model.layout import Layout
from hotdist.model.path_head import fit_path_head
from hotdist.model.precision import Offers
from hotdist.model.scorer import NEVER, Scorer
from hotdist.model.weights import PanelWeights, Run
from hotdist.objective.tree import TOP, ColumnTree
from tests.model.samples import HEAD, KINDS, WIDTH, children, each_model, sample, seeds

pytestmark = pytest.mark.kernels

CLOSE = {"rtol": 1e-3, "atol": 1e-5}


def ranked(case, top_k=None, beam=None):
    return HEAD.rank(case.model.scorer, case.features, top_k, beam)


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
    columns = scorer.layout.columns.tolist()
    weights = case.weights[scorer.input_map.features[[5, 0, 3]]]
    expected = weights[:, [columns.index(leaf) for leaf in tree.leaves]]
    np.testing.assert_allclose(
        scorer.weights_of(tree.leaves).toarray().T[[5, 0, 3]], expected, **CLOSE
    )


@given(seed=seeds)
def test_node_scores_are_the_raw_ones_of_what_the_beam_meets(seed):
    case = sample(seed, "tiers")
    tiers, (scores, routes) = case.model.scorer.layout, case.model.scorer.node_scores(case.features)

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
        probabilities = case.probabilities(row)
        np.testing.assert_allclose(
            np.exp(whole.logs[row]), np.sort(probabilities[leaves])[::-1], **CLOSE
        )
        met = whole.leaves[row] >= 0
        assert met.sum() == np.count_nonzero(probabilities[leaves])
        np.testing.assert_allclose(
            probabilities[whole.leaves[row, met]], np.exp(whole.logs[row, met]), **CLOSE
        )
    for k in (1, 2, 5):
        assert np.array_equal(ranked(case, k).leaves, whole.leaves[:, :k])


@given(seed=seeds, width=st.integers(1, 20))
def test_beam_search_agrees_with_a_plain_one(seed, width):
    case = sample(seed, "descent")
    tree = case.model.scorer.tree
    for row, found in enumerate(ranked(case, width, beam=width).leaves):
        beam, probabilities = [TOP], case.probabilities(row)
        while any(children(tree, column) for column in beam):
            offered = [child for column in beam for child in children(tree, column) or [column]]
            beam = sorted(offered, key=lambda column: -probabilities[column])[:width]
        assert found.tolist() == beam
        assert ranked(case, beam=width).leaves[row].tolist() == beam[:1]


@given(seed=seeds, kind=st.sampled_from(KINDS), confidence=st.floats(0.501, 0.99))
def test_backing_off_finds_the_deepest_node_that_reaches_the_confidence(seed, kind, confidence):
    case = sample(seed, kind)
    ranking, depths = ranked(case), case.model.scorer.tree.depths
    offers = Offers.of(ranking, case.model.scorer, case.features)
    for row, (column, found) in enumerate(zip(*offers.choose(confidence), strict=True)):
        probabilities = np.append(case.probabilities(row), np.nan)
        reaching = np.flatnonzero(probabilities >= confidence) if case.features[[row]].nnz else []
        assert column == max(reaching, key=depths.__getitem__, default=TOP)
        np.testing.assert_allclose(found, probabilities[column], **CLOSE)
    assert np.array_equal(offers.choose(0)[0], ranking.leaves[:, 0])


@each_model
def test_the_probability_of_a_given_column(seed, kind):
    case = sample(seed, kind)
    columns = np.random.default_rng(seed).integers(len(case.model.scorer.tree), size=6)
    logs = HEAD.column_logs(case.model.scorer, case.features, columns)
    expected = [case.probabilities(row)[column] for row, column in enumerate(columns)]
    np.testing.assert_allclose(np.exp(logs), expected, **CLOSE)


def test_links_to_what_was_not_scored_before_are_refused():
    for seed, kind, links, message in [
        (1, "descent", "mixing", "not its ancestor"),
        (5, "tiers", "shares", "not on its route"),
    ]:
        scorer = sample(seed, kind).model.scorer
        matrix = getattr(scorer.layout, links).to_csr(len(scorer.layout.columns))
        layout = replace(scorer.layout, **{links: SparseRows.for_storing(matrix.T)})
        with pytest.raises(InputError, match=message):
            replace(scorer, layout=layout)


def test_a_weight_of_a_classifier_outside_its_panel_is_refused():
    scorer = sample(1, "descent").model.scorer
    weights, widths = scorer.by_panel, np.diff(scorer.layout.panel_starts)
    narrowest = widths.argmin()
    assert widths[narrowest] < widths.max()
    weights.rows.indices[weights.rows.starts[weights.supports.starts[narrowest + 1]] - 1] += 1
    with pytest.raises(InputError, match="do not fit"):
        replace(scorer)


@each_model
def test_runs_give_the_weights_that_a_matrix_gives(seed, kind):
    scorer, rng = sample(seed, kind).model.scorer, np.random.default_rng(seed)
    weights, starts, runs = scorer.weights.toarray(), scorer.layout.panel_starts, []
    for first, stop in pairwise(np.union1d(starts, rng.integers(starts[-1], size=4))):
        part = weights[first:stop].T
        if rng.random() < 0.2:
            part[:] = 0
            continue
        support = np.flatnonzero(part.any(axis=1))
        runs.insert(0, Run(first, support, SparseRows.for_storing(sp.csr_array(part[support]))))
    inputs = scorer.input_map
    gathered = replace(
        scorer, by_panel=PanelWeights.from_runs(starts, inputs.width, inputs.n_dense, runs)
    )
    assert np.array_equal(gathered.weights.toarray(), weights)
    assert gathered.by_panel.count == np.count_nonzero(weights)
    assert not runs


def test_nothing_of_the_size_of_rows_or_features_times_nodes_is_built():
    """Either would take over 400 MB here."""
    rng, n_columns, width = np.random.default_rng(0), 37_448, 30_000
    parents = (np.arange(n_columns) // 8 - 1).astype(np.int32)
    tree = ColumnTree(parents, np.arange(1, n_columns + 1, dtype=np.int32))
    weights = sp.random_array((n_columns, width), density=1e-4, dtype=np.float32, rng=rng)
    input_map = InputMap(np.arange(width, dtype=np.int32), False)
    scorer = Scorer.from_matrix(Layout.of_tree(tree, "descent"), input_map, weights)
    features = sp.random_array((3000, width), density=0.01, format="csr", dtype=np.float32, rng=rng)

    def use(rows):
        leaves = scorer.predict_columns(rows)
        fitted = fit_path_head(scorer, rows, tree.nodes[leaves], np.ones(len(leaves)))
        fitted.column_logs(scorer, rows, leaves)
        return fitted.rank(scorer, rows, top_k=5, beam=5)

    use(features[:2])
    tracemalloc.start()
    try:
        assert use(features).leaves.shape == (3000, 5)
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("most_words", [0, 0.2, 1000])
def test_a_support_is_searched_alike_by_its_words_and_by_bisection(monkeypatch, most_words):
    monkeypatch.setattr("hotdist.model.search._MOST_EXPANDED", 0)
    monkeypatch.setattr("hotdist.model.search._MOST_WORDS_PER_FEATURE", most_words)
    rng, width = np.random.default_rng(0), 1000
    tree = ColumnTree(np.array([-1, -1, 0, 0, 1, 1], np.int32), np.arange(1, 7, dtype=np.int32))
    densities = np.array([0.3, 0.3, 0.01, 0.01, 0.1, 0.1])[:, None]
    weights = (rng.normal(size=(6, width)) * (rng.random((6, width)) < densities)).astype("f4")
    input_map = InputMap(np.arange(width, dtype=np.int32), bias=False)
    scorer = Scorer.from_matrix(Layout.of_tree(tree, "descent"), input_map, sp.csr_array(weights))
    assert not scorer.search.expands
    assert np.allclose(scorer.scores(sp.eye_array(width, format="csr", dtype="f4")), weights.T)
