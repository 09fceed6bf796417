"""A model's answers in Python, against plain readings of its weights."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from hotdist import Model
from hotdist.errors import InputError
from hotdist.model import scorer
from hotdist.model.explanation import column_name
from tests.model.samples import KINDS, WIDTH, children, each_model, path_to, sample

STORED = Path(__file__).parents[1] / "fixtures" / "models"


def random_model(seed, kind):
    case = sample(seed, kind, rows=12, bias=False)
    return case.model, case.rows, case.weights


@each_model
def test_every_way_of_asking_gives_the_rules_answer(seed, kind):
    case = sample(seed, kind)
    model, rows = case.model, case.rows
    expected = [model.taxonomy.names[model.scorer.tree.nodes[case.choice(x)]] for x in range(6)]
    assert model.predict(rows) == model.predict(rows, confidence=0) == expected
    assert [model.predict([row])[0] for row in rows] == expected
    assert model.explain(rows[:1])[0]["prediction"] == expected[0]


@each_model
def test_a_nodes_probability_is_that_of_the_answers_at_or_below_it(seed, kind):
    model, rows, _ = random_model(seed, kind)
    for probabilities, ranked in zip(
        model.probabilities(rows), model.top_k(rows, 1000), strict=True
    ):
        assert ranked == sorted(ranked, key=lambda pair: -pair[1])
        own = np.array([dict(ranked).get(name, 0) for name in model.taxonomy.names])
        np.testing.assert_allclose(probabilities, model.taxonomy.subtree_sums(own), atol=1e-9)


@each_model
def test_the_features_for_and_against_a_choice_add_up_to_its_margin(seed, kind):
    case = sample(seed, kind, bias=False)
    model, tree = case.model, case.model.scorer.tree
    columns = {column_name(model, column): column for column in range(len(tree))}
    for choice in model.explain(case.rows[:1], features=WIDTH)[0]["choices"]:
        pros, cons = (sum(part for _, part in choice[side]) for side in ("for", "against"))
        assert 0 <= choice["margin"] == pytest.approx(pros - cons, abs=1e-4)
        ours, runner_up = columns[choice["node"]], columns[choice["runner_up"]]
        assert choice["probability"] == pytest.approx(case.probabilities(0)[ours], abs=1e-4)
        scores = dict(enumerate(case.scores[0]))
        if kind != "descent":  # a node goes by its best leaf
            scores = {}
            for leaf, score in sorted(case.leaf_scores(0).items(), key=lambda pair: pair[1]):
                scores |= dict.fromkeys(path_to(tree, leaf), score)
        others = [scores.get(x, -np.inf) for x in children(tree, tree.parents[ours]) if x != ours]
        assert scores[runner_up] == max(others)
        assert choice["margin"] == pytest.approx(scores[ours] - scores[runner_up], abs=1e-4)


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("seed", [0, 1, 4])
def test_a_nodes_strongest_features_are_those_most_above_its_siblings_mean(seed, kind):
    model, _, weights = random_model(seed, kind)
    tree, found = model.scorer.tree, model.strongest_features(2)
    if kind == "leaf":
        sums = tree.path_sums(weights)
        below = [[x for x in tree.leaves if c in path_to(tree, x)] for c in range(len(tree))]
        weights = np.column_stack([sums[:, leaves].mean(axis=1) for leaves in below])
    for column, parent in enumerate(tree.parents):
        if len(siblings := children(tree, parent)) > 1:
            excess = weights[:, column] - weights[:, siblings].mean(axis=1)
            expected = {str(x): excess[x] for x in np.argsort(-excess)[:2] if excess[x] > 1e-6}
            given = {x: part for x, part in found.pop(column_name(model, column)) if part > 1e-6}
            assert given == pytest.approx(expected, abs=1e-5)
    assert not found


def test_a_kernel_models_feature_is_worth_what_the_margin_loses_without_it():
    model = Model.load(STORED / "kernel-v1.hotdist")
    centre = model.featurizer.kinds["numbers"].centre
    [[whole, *_], [without_x, *_]] = (
        row["choices"] for row in model.explain([[-1.8, 1.9], [centre[0], 1.9]])
    )
    assert whole["node"] == without_x["node"] == "ring"
    assert dict(whole["for"])["x"] == pytest.approx(whole["margin"] - without_x["margin"], abs=1e-5)
    with pytest.raises(InputError, match="no weight for each feature"):
        model.strongest_features()


@pytest.mark.parametrize("kind", KINDS)
def test_answers_do_not_depend_on_how_rows_are_cut_into_runs(monkeypatch, kind):
    model, rows, _ = random_model(0, kind)
    whole = model.top_k(rows, 3), model.probabilities(rows).tolist()
    monkeypatch.setattr(scorer, "_ROWS_AT_ONCE", 5)
    assert (model.top_k(rows, 3), model.probabilities(rows).tolist()) == whole
    assert model.predict([]) == model.top_k([], 2) == []


def test_sparse_rows_may_be_wider_or_narrower_than_the_model():
    model, rows, _ = random_model(0, "descent")
    assert model.predict(sp.csc_array(np.hstack([rows, rows]))) == model.predict(rows)
    rows[:, 5:] = 0
    assert model.predict(sp.coo_matrix(rows[:, :5])) == model.predict(rows)


def test_a_data_frames_columns_are_found_by_name():
    model = Model.load(STORED / "kernel-v1.hotdist")
    frame = pd.DataFrame({"note": ["a", "b"], "y": [0.5, 0], "x": [-1.8, 0]})
    assert model.predict(frame) == ["ring/left", "core"]
    with pytest.raises(InputError, match="no column 'x'"):
        model.predict(frame[["y"]])


def out_of_order():
    rows = sp.csr_array((2, WIDTH))
    rows.indptr[1] = 5
    return rows


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("one text", "list of texts"),
        (["a text"], "not on text"),
        (np.ones(WIDTH), "one row for each"),
        (np.ones((2, WIDTH + 1)), "10 columns"),
        ([[0] * WIDTH, [np.nan] * WIDTH], "index 1"),
        ([[1e300] * WIDTH], "past float32"),
        (out_of_order(), "indptr"),
    ],
)
def test_rows_of_the_wrong_kind_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        random_model(0, "descent")[0].predict(rows)
