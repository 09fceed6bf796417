"""One-vs-rest against LIBLINEAR, and against its problem written out in plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.svm import LinearSVC

from hotdist import Model, Taxonomy, evaluate, train
from hotdist.dataset.rows import Rows
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from hotdist.kernels.squared_hinge import Terms
from hotdist.lazy_sparse import SparseRows
from hotdist.objective.scopes import Scopes
from hotdist.objective.tree import ColumnTree
from hotdist.settings.training import TrainSettings
from hotdist.solvers.loss import HeldOut
from hotdist.solvers.one_vs_rest.bundles import BundleSolver, Goal, Labels
from hotdist.solvers.rounds import StoppingRule
from hotdist.training import one_vs_rest
from hotdist.training.fit import fit
from hotdist.training.in_memory import RowsInMemory
from hotdist.training.loaded_rows import load_rows
from hotdist.training.plan import FitPlan
from tests.training.problems import Sample, random_sample, random_taxonomy, tasks_in_rounds

pytestmark = pytest.mark.kernels

seeds = st.integers(0, 10_000)
group_sizes = st.sampled_from([None, 2, 3, 6])


def fitted(data, held_out=None, on_round=None, **options):
    settings, runner = TrainSettings(method="one-vs-rest", **options), InlineRunner(1)
    plan = FitPlan.of(data, settings)
    with load_rows(data, plan, runner) as loaded:
        return fit(loaded, plan, held_out, on_round=on_round)


def members(scorer):
    """Classifiers × columns: the columns that lie wholly within each node or group."""
    tiers, below = scorer.layout, scorer.layout.paths.toarray().T > 0
    leaves = below & scorer.tree.is_leaf
    found = np.zeros((len(tiers.columns), len(scorer.tree)), bool)
    for c in reversed(range(len(found))):
        if tiers.columns[c] >= 0:
            found[c] = below[tiers.columns[c]]
        else:
            inside = found[tiers.panel_of == tiers.child_panels[c]].any(axis=0)
            found[c] = ~(leaves & ~inside).any(axis=1)
    return found


def targets(scorer, data):
    """Rows × classifiers: +1, −1, or 0 where a row is out of scope or its label leaves it open."""
    tiers, within = scorer.layout, members(scorer)
    if data.multi_label:
        has = sp.vstack([part.label_sets for part in data.parts]).toarray()[:, scorer.tree.nodes]
        positive, y = has @ within.T, -np.ones((len(has), len(within)))
    else:
        labels = np.concatenate([part.labels for part in data.parts])
        columns = scorer.tree.label_columns(len(data.taxonomy))[labels]
        positive = within.T[columns]
        y = (scorer.layout.paths.toarray().T[columns] @ within.T > 0) - 1.0
    y[positive] = 1
    for group in np.flatnonzero(tiers.child_panels >= 0):
        y[np.ix_(~positive[:, group], tiers.panel_of == tiers.child_panels[group])] = 0
    return y


def check(result, data, costs, optimum=True):
    """The upper bound is J of the saved weights, and the bounds hold the optimum."""
    scorer, bounds = result.scorer, result.bounds
    x = scorer.input_map.apply(sp.vstack([p.features for p in data.parts], format="csr")).toarray()
    x, y = x.astype(float), targets(scorer, data)

    def objective(flat):
        w = flat.reshape(y.shape[1], -1)
        hinge = np.maximum(0, y * y - y * (x @ w.T))
        slope = w - 2 * (costs[:, None] * y * hinge).T @ x
        return flat @ flat / 2 + costs @ (hinge**2).sum(axis=1), slope.ravel()

    saved = scorer.weights.toarray().astype(float).ravel()
    assert bounds.upper == pytest.approx(objective(saved)[0], rel=1e-10)
    assert bounds.at_zero == pytest.approx(objective(0 * saved)[0], rel=1e-10)
    if optimum:
        least = minimize(objective, saved, jac=True, method="L-BFGS-B", tol=1e-13).fun
        assert bounds.lower <= least * (1 + 1e-12)


def with_label_sets(sample, seed):
    random, size = np.random.default_rng(seed), len(sample.taxonomy)
    given = random.random((len(sample.labels), size)) < 1 / size
    given[np.arange(len(given)), sample.labels] = True
    given[-3:] = given[:, 0] = False
    sets = sample.taxonomy.close(sp.csr_array(given))
    labels = np.where(given.any(axis=1), sample.labels, -1).astype(np.int32)
    keys = np.arange(len(labels), dtype=np.uint64)
    return RowsInMemory(
        [Rows(sample.features, labels, sample.weights, keys, sets)], sample.taxonomy
    )


@pytest.mark.parametrize("cost", [0.01, 1, 30])
def test_leaves_alone_in_one_tier_bracket_liblinear(cost):
    sample = random_sample(1, rows=300, features=30, nodes=40, inner=False)
    x, labels = sample.features.toarray().astype(float), sample.labels
    peer = LinearSVC(C=cost, dual=False, tol=1e-12).fit(x, labels, sample.weights)
    hinges = np.maximum(
        0, 1 - np.where(labels[:, None] == peer.classes_, 1, -1) * peer.decision_function(x)
    )
    penalty = (np.sum(peer.coef_**2) + np.sum(peer.intercept_**2)) / 2
    least = penalty + cost * sample.weights @ (hinges**2).sum(axis=1)
    for tol in 0.01, 1e-6:
        result = fitted(sample.data(), C=cost, tol=tol, ancestor_share=0)
        assert result.bounds.lower <= least <= result.bounds.upper * (1 + 1e-9)
        assert result.bounds.gap <= tol
    predicted = result.scorer.tree.nodes[result.scorer.predict_columns(sample.features)]
    assert np.mean(predicted == peer.predict(x)) > 0.99


@given(seeds, group_sizes, st.sampled_from(["leaf", "partial"]), st.sampled_from([0.02, 1, 20]))
def test_bounds_hold_on_random_trees(seed, group_size, inner_labels, cost):
    sample = random_sample(seed, rows=70, nodes=4 + seed % 45)
    data, held_out = sample.data(inner_labels=inner_labels), HeldOut(0, 0.2, seed)
    result = fitted(data, held_out, C=cost, group_size=group_size, class_weight={"b": 3})
    in_b = np.array([sample.taxonomy.paths[label][0] == "b" for label in sample.labels])
    kept = ~held_out.mask(np.arange(70, dtype=np.uint64))
    check(result, data, cost * sample.weights.astype(float) * kept * np.where(in_b, 3, 1))
    assert result.bounds.gap <= 0.01


@given(seeds, group_sizes)
def test_bounds_hold_for_label_sets(seed, group_size):
    sample = random_sample(seed, rows=70, nodes=4 + seed % 45)
    data = with_label_sets(sample, seed)
    result = fitted(data, group_size=group_size)
    check(result, data, sample.weights.astype(float))
    assert result.bounds.gap <= 0.01
    columns = result.scorer.layout.columns
    assert sorted(result.scorer.tree.nodes[columns[columns >= 0]]) == list(
        range(1, len(data.taxonomy))
    )


@given(seeds, group_sizes)
def test_a_leaf_takes_shares_of_its_groups_and_ancestors(seed, group_size):
    sample = random_sample(seed, rows=70, nodes=4 + seed % 45)
    result = fitted(sample.data(), group_size=group_size, ancestor_share=0.3)
    scorer, tiers = result.scorer, result.scorer.layout
    below = (scorer.layout.paths.toarray().T > 0)[:, scorer.tree.leaves]
    within = members(scorer)[:, scorer.tree.leaves]
    lends = ~scorer.tree.is_leaf & (below.sum(axis=1) > (group_size if tiers.n_tiers > 1 else 0))
    raw = scorer.input_map.apply(sample.features).toarray() @ scorer.weights.toarray().T
    expected = raw @ (within * np.where(tiers.child_panels >= 0, 1.5, within.sum(1) == 1)[:, None])
    for leaves in below[lends]:
        expected += 0.3 * raw[:, (within == leaves).all(axis=1).argmax(), None] * leaves
    every_group = replace(scorer, layout=replace(tiers, beam=100))
    found = every_group.scores(sample.features)[:, scorer.tree.leaves]
    np.testing.assert_allclose(found, expected, atol=1e-4)

    refitted = fitted(sample.data(), group_size=group_size, ancestor_share=0.7).scorer
    changed = one_vs_rest.with_ancestor_share(result, 0.7).scorer
    np.testing.assert_allclose(
        changed.scores(sample.features), refitted.scores(sample.features), atol=1e-5
    )


@given(seeds, st.integers(2, 20))
def test_groups_are_near_their_size_and_many_get_another_tier(seed, size):
    taxonomy = random_taxonomy(np.random.default_rng(seed), 300)
    tree = ColumnTree.grow(taxonomy, taxonomy.is_leaf.astype(int), True)
    scopes = Scopes.build(tree, tree.is_leaf, size, np.zeros((len(tree), 2)))
    sizes = np.diff(scopes.starts)
    assert sizes.min() >= 2
    assert sizes[0] <= 4 * size
    assert sizes[1:].max() <= 2 * size + 1


def test_a_wide_node_is_cut_into_groups_of_like_children():
    random, labels = np.random.default_rng(0), np.repeat(np.arange(64), 5)
    kinds = random.permutation(64) % 4
    x = np.hstack([np.eye(4)[kinds[labels]], np.eye(64)[labels]]) + 0.05 * random.random((320, 68))
    taxonomy = Taxonomy((f"{label:02}",) for label in range(64))
    features, nodes = sp.csr_array(x.astype(np.float32)), labels.astype(np.int32) + 1
    scorer = fitted(
        Sample(taxonomy, features, nodes, np.ones(320, np.float32)).data(), group_size=16
    ).scorer
    groups = members(scorer)[scorer.layout.child_panels >= 0]
    assert sorted(tuple(set(kinds[group])) for group in groups) == [(0,), (1,), (2,), (3,)]
    assert (scorer.predict_columns(features) == labels).all()


@pytest.mark.parametrize(("cost", "length"), [(1e6, 1), (1, 1e4), (1e-9, 1)])
def test_upper_is_true_at_any_scale(cost, length):
    sample = random_sample(3, rows=30, features=60, noise=0.3)
    sample.features *= np.float32(length)
    result = fitted(sample.data(), C=cost)
    check(result, sample.data(), cost * sample.weights.astype(float), optimum=False)
    assert result.bounds.gap <= 0.01


def test_pruning_goes_as_far_as_asked():
    sample, sizes = random_sample(4, rows=200, features=60, nodes=20), []
    for prune in 0, None, 0.2:
        result = fitted(sample.data(), prune=prune)
        check(result, sample.data(), sample.weights.astype(float))
        assert (result.bounds.gap <= 0.01) == (not prune)
        sizes.append(result.scorer.weights.nnz)
    assert np.abs(result.scorer.weights.data).min() >= 0.2
    assert sizes[0] == np.prod(result.scorer.weights.shape)
    assert sizes[0] > 1.1 * sizes[1] > 1.1**2 * sizes[2]


def test_an_absolute_gap_is_shared_out():
    bounds = fitted(
        random_sample(5, rows=90, nodes=40).data(), group_size=4, absolute_gap=0.01
    ).bounds
    assert 0 < bounds.upper - bounds.lower <= 0.01


def test_a_fit_that_is_cut_short_has_true_bounds():
    sample = random_sample(6, rows=90, nodes=40)
    result = fitted(sample.data(), C=10, max_rounds=1)
    check(result, sample.data(), 10 * sample.weights.astype(float))
    assert result.bounds.gap > 0.01
    assert len(result.bounds.history) == 1


@pytest.mark.parametrize("blocks", [1, 3])
def test_rounds_over_blocks_of_rows_reach_the_same_optimum(blocks):
    sample = random_sample(7, rows=120, nodes=30)
    with tasks_in_rounds(blocks):
        result = fitted(sample.data(), tol=1e-3)
    check(result, sample.data(), sample.weights.astype(float))
    assert result.bounds.gap <= 1e-3


def test_dense_entries_give_what_sparse_ones_do():
    random = np.random.default_rng(8)
    x = random.normal(size=(50, 20)).astype(np.float32) / 4
    x[:, 11:] *= random.random((50, 9)) < 0.4
    csr, spans = sp.csr_array(x), np.array([(n, n + 1, n + 1) for n in range(3)], np.int32)
    rows = SparseRows(csr.indptr.astype(np.int64), csr.indices.astype(np.uint16), csr.data)
    labels = Labels(np.arange(51), random.integers(3, size=50, dtype=np.int32), spans)
    goal = Goal(StoppingRule(1e-6, 100), 150, 0)
    sparse, dense = (
        BundleSolver(Terms(rows, n_dense, np.ones(50)), 20, labels, goal, 0).solve(spans[:, :2])
        for n_dense in (0, 11)
    )
    assert dense.is_met
    assert dense.best.to_dense(20) == pytest.approx(sparse.best.to_dense(20), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"group_size": 3}, {"kernel": "rbf", "landmarks": 60}])
def test_a_saved_model_gives_every_kind_of_answer(options, tmp_path):
    sample = random_sample(9, rows=300, features=30, nodes=16, noise=0.5)
    sample.train(tmp_path / "model", method="one-vs-rest", calibrate=True, **options)
    model, rows = Model.load(tmp_path / "model"), sample.features
    predicted = model.predict(rows)
    assert np.mean(np.array(model.taxonomy.names)[sample.labels] == predicted) > 0.85
    assert model.training["converged"]
    assert model.head.rows > 0
    assert [ranked[0][0] for ranked in model.top_k(rows, 3)] == predicted
    assert model.probabilities(rows)[:, model.taxonomy.depths == 1].sum(axis=1) == pytest.approx(1)
    assert model.predict(rows, confidence=0.999) != predicted
    assert [each["prediction"] for each in model.explain(rows[:3])] == predicted[:3]


def test_rda_is_refused():
    with pytest.raises(InputError, match="--solver"):
        random_sample(0).train(method="one-vs-rest", solver="rda")


@pytest.mark.slow
def test_wordnet(corpora):
    model = train(corpora / "wordnet/train.csv.xz", method="one-vs-rest", calibrate=False)
    assert model.training["converged"]
    assert evaluate(model, corpora / "wordnet/test.csv.xz")["error"] < 0.53
