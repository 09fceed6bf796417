"""A model's answers in Python, against plain readings of its weights."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from hotdist import Model
from hotdist.data.reading import Reading
from hotdist.errors import InputError
from hotdist.model import answers
from hotdist.model.input_map import InputMap
from hotdist.model.scorer import Scorer
from hotdist.objective.tree import TOP
from tests.model.samples import children, path_to, ragged

STORED = Path(__file__).parents[1] / "fixtures" / "models"
WIDTH = 9
each_model = given(seed=st.integers(0, 10_000), rule=st.sampled_from(["descent", "leaf"]))


def random_model(seed, rule):
    """Return a model that ignores some features, rows for it, and its weights by feature."""
    taxonomy, tree = ragged(seed)
    rng = np.random.default_rng(seed)
    features = rng.permutation(WIDTH)[:7].astype(np.int32)
    weights = rng.normal(size=(len(features), len(tree))).astype(np.float32)
    by_feature = np.zeros((WIDTH, len(tree)))
    by_feature[features] = weights
    model = Model(
        taxonomy=taxonomy,
        scorer=Scorer(tree, rule, InputMap(features, bias=False), weights),
        reading=Reading.for_vectors(WIDTH),
        inner_labels="leaf",
        training={},
    )
    return model, rng.normal(size=(12, WIDTH)), by_feature


def plain_choice(scores, tree, rule):
    if rule == "leaf":
        return max(tree.leaves, key=lambda leaf: scores[path_to(tree, leaf)].sum())
    column = TOP
    while options := children(tree, column):
        column = max(options, key=scores.__getitem__)
    return column


@each_model
def test_predictions_follow_the_rule(seed, rule):
    model, rows, weights = random_model(seed, rule)
    tree = model.scorer.tree
    nodes = [tree.nodes[plain_choice(scores, tree, rule)] for scores in rows @ weights]
    expected = [model.taxonomy.names[node] for node in nodes]
    assert model.predict(rows) == model.predict(rows, confidence=0) == expected
    assert [row["prediction"] for row in model.explain(rows[:2])] == expected[:2]


@each_model
def test_a_nodes_probability_is_that_of_the_answers_at_or_below_it(seed, rule):
    model, rows, _ = random_model(seed, rule)
    for chances, ranked in zip(model.probabilities(rows), model.top_k(rows, 1000), strict=True):
        assert ranked == sorted(ranked, key=lambda pair: -pair[1])
        own = np.array([dict(ranked).get(name, 0) for name in model.taxonomy.names])
        np.testing.assert_allclose(chances, model.taxonomy.subtree_sums(own), atol=1e-9)


@each_model
def test_the_features_for_and_against_a_choice_add_up_to_its_margin(seed, rule):
    model, rows, _ = random_model(seed, rule)
    for choice in model.explain(rows[:1], features=WIDTH)[0]["choices"]:
        pros, cons = (sum(part for _, part in choice[side]) for side in ("for", "against"))
        assert 0 < choice["margin"] == pytest.approx(pros - cons, abs=1e-4)


def test_a_kernel_models_feature_is_worth_what_the_margin_loses_without_it():
    model = Model.load(STORED / "kernel-v1.hotdist")
    centre = model.reading.scaling.centre
    [[whole, *_], [without_x, *_]] = (
        row["choices"] for row in model.explain([[-1.8, 1.9], [centre[0], 1.9]])
    )
    assert whole["node"] == without_x["node"] == "ring"
    assert dict(whole["for"])["x"] == pytest.approx(whole["margin"] - without_x["margin"], abs=1e-5)
    with pytest.raises(InputError, match="no weight for each feature"):
        model.strongest_features()


def test_answers_do_not_depend_on_how_rows_are_cut_into_runs(monkeypatch):
    model, rows, _ = random_model(0, "descent")
    whole = model.top_k(rows, 3), model.probabilities(rows).tolist()
    monkeypatch.setattr(answers, "SCORES_AT_ONCE", 5 * len(model.scorer.tree))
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
