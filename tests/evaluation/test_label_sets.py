"""The rule for label sets and its metrics, against scikit-learn's."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_fscore_support, zero_one_loss

import hotdist
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from hotdist.model.archive import out_of
from hotdist.model.set_head import SetHead
from tests.evaluation.tagged import READING, indicators, tagged, write_tagged
from tests.model.tickets import write_table

TEXTS, LABELS = tagged(1000, seed=1)


def evaluate(model, sources, **options):
    return hotdist.evaluate(model, sources, cluster=InlineRunner(), **options)


def train(rows, **options):
    return hotdist.train(rows, cluster=InlineRunner(), **READING, **options)


def answers(model, texts=TEXTS, **options):
    """Return rows × nodes, without the root: the probabilities, and which nodes are chosen."""
    probabilities = model.head.probabilities(model.scorer, model.featurizer.matrix(texts))
    chosen = model.head.choose(probabilities, **options)
    return probabilities.toarray()[:, 1:], chosen.toarray()[:, 1:] > 0


def assert_follows_the_tree(model, probabilities, chosen):
    taxonomy = model.taxonomy
    edges = [*enumerate(taxonomy.parents.tolist()), *taxonomy.links.tolist()]
    children, parents = np.array([edge for edge in edges if edge[1] > 0]).T - 1
    assert np.all(probabilities[:, children] <= probabilities[:, parents])
    assert np.all(chosen[:, children] <= chosen[:, parents])


def test_the_metrics_are_scikit_learns(set_model, tmp_path):
    weights = np.random.default_rng(0).integers(0, 4, 1000)
    rows = write_tagged(tmp_path / "a.csv", 1000, seed=1, w=weights)
    true, (probabilities, chosen) = (
        indicators(LABELS, set_model.taxonomy.names[1:]),
        answers(set_model),
    )
    given = {"y_true": true, "y_pred": chosen, "sample_weight": weights}

    metrics = evaluate(set_model, rows, weight_column="w")

    assert 0.8 < metrics["micro_f1"] == pytest.approx(f1_score(**given, average="micro"))
    assert metrics["macro_f1"] == pytest.approx(f1_score(**given, average="macro"))
    assert metrics["error"] == pytest.approx(zero_one_loss(**given))
    ranked = np.take_along_axis(true, np.argsort(-probabilities, axis=1, kind="stable"), axis=1)
    for k in (1, 3, 5):
        expected = np.average(ranked[:, :k].mean(axis=1), weights=weights)
        assert metrics[f"precision_at_{k}"] == pytest.approx(expected)
    by_node = [
        [node[x] for node in metrics["nodes"]] for x in ("precision", "recall", "f1", "rows")
    ]
    np.testing.assert_allclose(by_node, precision_recall_fscore_support(**given))


@pytest.mark.parametrize(
    "options", [{}, {"top_k": 2}, {"precision": 0.95}, {"confidence": 0.2}, {"at_least_one": True}]
)
def test_sets_are_closed_and_no_probability_exceeds_a_parents(set_model, options):
    assert_follows_the_tree(set_model, *answers(set_model, **options))


def test_probabilities_come_true_as_often_as_they_say(set_model, tagged_file):
    true, probabilities = indicators(LABELS, set_model.taxonomy.names[1:]), answers(set_model)[0]
    for low in (0.0, 0.1, 0.5, 0.9):
        band = (probabilities >= low) & (probabilities < low + (0.4 if 0 < low < 0.9 else 0.1))
        assert true[band].mean() == pytest.approx(probabilities[band].mean(), abs=0.05)
    assert evaluate(set_model, tagged_file)["calibration_error"] < 0.04


def test_the_top_k_are_the_most_probable(set_model):
    probabilities, chosen = answers(set_model, top_k=3)
    assert np.all(chosen.sum(axis=1) == 3)
    assert np.all(
        np.where(chosen, probabilities, 1).min(axis=1) >= (probabilities * ~chosen).max(axis=1)
    )


def test_at_least_one_label_changes_only_the_empty_sets(set_model):
    strict, filled = (answers(set_model, confidence=0.99, at_least_one=x)[1] for x in (False, True))
    had_one = strict.any(axis=1)
    assert 0 < had_one.sum() < filled.any(axis=1).sum() == 1000
    assert np.array_equal(strict[had_one], filled[had_one])


@pytest.mark.parametrize("precision", [0.8, 0.97])
def test_a_target_precision_is_met_on_new_rows(set_model, tagged_file, precision):
    reached = evaluate(set_model, tagged_file, precision=precision)["micro_precision"]
    assert reached == pytest.approx(precision, abs=0.025)


def test_a_precision_out_of_reach_is_refused(set_model, tagged_file):
    with pytest.raises(InputError, match="at best"):
        evaluate(set_model, tagged_file, precision=0.999999)


def test_each_metric_gets_the_thresholds_that_suit_it(tmp_path):
    tags = [f"t{top}/l{leaf}" for leaf in range(15) for top in range(8)]
    rows, test = (write_tagged(tmp_path / f"{x}.csv", 1200, x, tags) for x in (0, 1))
    thresholds, scores = {}, {}
    for metric in ("micro_f1", "macro_f1"):
        model = train(rows, set_metric=metric)
        thresholds[metric], scores[metric] = model.head.thresholds, evaluate(model, test)
    plain = evaluate(train(rows, calibrate=False), test)
    assert np.ptp(thresholds["micro_f1"]) < 1e-9 < 0.05 < np.ptp(thresholds["macro_f1"])
    assert all(scores[metric][metric] > plain[metric] + 0.01 for metric in scores)


def test_with_nothing_held_out_a_score_above_zero_is_chosen(tmp_path):
    model = train(write_tagged(tmp_path / "a.csv", 40, seed=0))
    scores = model.scorer.node_scores(model.featurizer.matrix(TEXTS))[0].toarray()
    is_top = model.taxonomy.depths[model.scorer.tree.nodes] == 1
    chosen = answers(model)[1][:, model.scorer.tree.nodes[is_top] - 1]
    assert model.head.rows == 0
    assert np.array_equal(chosen, scores[:, is_top] >= 0)


def test_a_tree_in_tiers_answers_nearly_as_well(set_model, tagged_file, tmp_path):
    model = train(write_tagged(tmp_path / "a.csv", 1500, seed=0), group_size=3)
    assert model.scorer.layout.n_tiers > 1
    assert_follows_the_tree(model, *answers(model))
    whole, tiered = (evaluate(each, tagged_file)["micro_f1"] for each in (set_model, model))
    assert tiered > whole - 0.03


def test_a_node_with_two_parents_brings_both(tmp_path):
    parents = {"id": ["x", "y", "z", "both", "both"], "parent": ["", "", "", "x", "y"]}
    tags = ["both", "x", "z"]
    rows = write_tagged(tmp_path / "a.csv", 300, 0, tags)
    model = train(rows, taxonomy=write_table(tmp_path / "tree.csv", **parents))
    probabilities, chosen = answers(model, tagged(200, 1, tags)[0])
    assert_follows_the_tree(model, probabilities, chosen)
    assert chosen[:, model.taxonomy.parts.index("both") - 1].any()
    assert evaluate(model, rows)["micro_f1"] > 0.8


def test_unknown_labels_are_missed_and_rows_without_any_are_negatives(set_model, tmp_path):
    text = "w0x0 w0x1 w0x2"
    rows = write_table(tmp_path / "a.csv", text=[text] * 3, label=["a/a0", "a/new/er", ""])
    metrics = evaluate(set_model, rows, keep_unlabelled=True)
    assert answers(set_model, [text])[1].sum() == 2
    assert (metrics["micro_precision"], metrics["micro_recall"]) == (3 / 6, 3 / 5)
    assert (metrics["error"], metrics["unknown_labels"]) == (2 / 3, ["a/new/er"])


@pytest.mark.slow
def test_a_dataset_on_two_workers_scores_as_its_source(
    set_model, tagged_file, tmp_path, two_workers
):
    dataset = hotdist.ingest(tagged_file, tmp_path / "d", shards=3, cluster=two_workers, **READING)
    spread = hotdist.evaluate(set_model, dataset, cluster=two_workers)
    plain = evaluate(set_model, tagged_file)
    for key in ("rows", "micro_f1", "macro_f1", "precision_at_3", "calibration_error"):
        assert spread[key] == pytest.approx(plain[key])


def test_calibrating_fits_the_rule_again_for_another_metric(cli, set_model, tagged_file, tmp_path):
    rule = set_model.head
    replace(set_model, head=replace(rule, offsets=rule.offsets + 4)).save(tmp_path / "rash")
    rows = write_tagged(tmp_path / "validation.csv", 800, seed=2)
    words = tmp_path / "rash", rows, "--out", tmp_path / "mended", "--set-metric", "micro_f1"
    assert "on 800 rows" in cli("calibrate", *words).out
    before, after = (evaluate(tmp_path / name, tagged_file) for name in ("rash", "mended"))
    assert after["micro_f1"] > before["micro_f1"] + 0.05
    assert hotdist.Model.load(tmp_path / "mended").head.metric == "micro_f1"
    assert f"{after['macro_f1']:.4f}" in cli("evaluate", tmp_path / "mended", tagged_file).out


@pytest.mark.parametrize(("name", "value"), [("cuts", np.zeros(2)), ("rows", np.array(-1))])
def test_a_damaged_rule_is_refused(set_model, name, value):
    with pytest.raises(ValueError, match="rule for label sets"):
        SetHead.from_arrays(
            set_model.taxonomy, out_of("set_rule", set_model.head.stored()[1]) | {name: value}
        )


@pytest.mark.slow
def test_the_rcv1_sample_beats_tuned_thresholds(corpora):
    folder = corpora / "rcv1"
    options = {"taxonomy": folder / "rcv1.topics.hier.orig", "multi_path": "keep"}
    model = hotdist.train(folder / "train.libsvm.xz", cluster=InlineRunner(), **options)
    metrics = evaluate(model, folder / "test.libsvm.xz")
    assert metrics["micro_f1"] >= 0.828
    assert metrics["macro_f1"] >= 0.64
    assert metrics["calibration_error"] <= 0.02
