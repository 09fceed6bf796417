"""The tuner, on generated rows whose best choice is known."""

import numpy as np
import pytest
import scipy.sparse as sp

from hotdist import HotdistError, Model, Taxonomy, tune
from hotdist.execution import InlineRunner
from hotdist.objective.methods import METHODS
from tests.training.problems import Sample, random_sample


def rings(seed, rows):
    """No line parts the inner disc from the ring around it."""
    points = np.random.default_rng(seed).normal(size=(rows, 2)).astype(np.float32)
    taxonomy = Taxonomy([["inner"], ["outer", "left"], ["outer", "right"]])
    labels = np.where(np.hypot(*points.T) < 1, 1, 3 + (points[:, 0] > 0)).astype(np.int32)
    return Sample(taxonomy, sp.csr_array(points), labels, np.ones(rows, np.float32))


def test_a_kernel_is_chosen_where_no_line_will_do():
    model, test = tune(rings(0, 300).data(), cluster=InlineRunner()), rings(1, 500)
    assert model.training["settings"]["kernel"] != "linear"
    truth = np.array(test.taxonomy.names)[test.labels]
    assert np.mean(model.predict(test.features) == truth) > 0.92
    board = model.training["leaderboard"]
    assert {entry["settings"]["method"] for entry in board} == set(METHODS)
    assert [entry["status"] == "chosen" for entry in board] == [True] + [False] * (len(board) - 1)
    assert board[0]["settings"].items() <= model.training["settings"].items()
    assert model.training["rows"] == 300
    assert model.calibration.rows


def test_characters_are_chosen_where_no_word_comes_twice(cli, tmp_path):
    stems = {"animal/cat": "miaow", "animal/dog": "woof", "tool/saw": "rasp", "tool/axe": "chop"}
    lines = [f"the {stem}{n}x,{label}" for n in range(40) for label, stem in stems.items()]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *lines]) + "\n")
    outcome = cli("tune", tmp_path / "rows.csv", "--out", tmp_path / "model")
    assert "character 2-5-grams" in outcome.out.splitlines()[1]
    assert Model.load(tmp_path / "model").predict(["woofy", "choppy"]) == ["animal/dog", "tool/axe"]


def test_scores_come_from_rows_that_the_fit_did_not_see():
    noise = random_sample(0, rows=200, features=400, nodes=4, noise=1e4)
    board = tune(noise.data(), cluster=InlineRunner()).training["leaderboard"]
    assert min(entry["score"] for entry in board if entry["score"] is not None) > 0.4


@pytest.mark.parametrize(("metric", "best"), [("tree_distance", min), ("macro_f1", max)])
def test_the_metric_picks_the_winner(metric, best):
    data = random_sample(3, rows=150, nodes=6).data(inner_labels="partial")
    board = tune(data, cluster=InlineRunner(), metric=metric).training["leaderboard"]
    peers = [each for each in board if each["held_out_rows"] == board[0]["held_out_rows"]]
    assert len(peers) > 1
    assert board[0]["metric"] == metric
    assert board[0]["score"] == best(each["score"] for each in peers)


def test_a_spent_budget_still_gives_a_converged_model(two_workers):
    model = tune(rings(0, 100).data(), cluster=two_workers, budget_seconds=1e-3)
    first, *others = model.training["leaderboard"]
    assert model.training["converged"]
    assert first["status"] == "chosen"
    assert all("time budget" in entry["status"] for entry in others)


def test_too_few_rows_are_refused():
    with pytest.raises(HotdistError, match="50 rows"):
        tune(rings(0, 20).data(), cluster=InlineRunner())


def test_folds_without_weight_are_left_out():
    sample = random_sample(0, rows=60, nodes=2)
    sample.weights[3:] = 0
    assert tune(sample.data(), cluster=InlineRunner()).training["converged"]
    sample.weights[1:] = 0
    with pytest.raises(HotdistError, match="No rows can be held out"):
        tune(sample.data(), cluster=InlineRunner())
