"""Weights, k and the other options, each against an equal problem stated another way."""

import numpy as np
import pytest

from hotdist import HotdistError, Taxonomy, train
from hotdist.execution import InlineRunner
from hotdist.training import loaded_rows
from tests.training.problems import Sample, random_sample


@pytest.fixture
def sample():
    return random_sample(7, rows=60, nodes=8, inner=False)


def optimum(sample, **options):
    return pytest.approx(sample.train(tol=1e-5, **options).training["upper"], rel=3e-5)


def reweighted(sample, factors):
    weights = (sample.weights * factors).astype(np.float32)
    return Sample(sample.taxonomy, sample.features, sample.labels, weights)


def test_a_rows_weight_counts_as_copies_of_it(sample):
    copies = np.repeat(np.arange(60), (2 * sample.weights).astype(int))
    ones = np.ones(len(copies), np.float32)
    repeated = Sample(sample.taxonomy, sample.features[copies], sample.labels[copies], ones)
    assert optimum(sample).expected == optimum(repeated, C=0.5)


def test_a_class_weight_covers_the_nodes_below_it(sample):
    below_a = np.array([sample.taxonomy.paths[label][0] == "a" for label in sample.labels])
    weighted = reweighted(sample, np.where(below_a, 3, 1))
    assert optimum(sample, class_weight={"a": 3}).expected == optimum(weighted)


def test_balanced_classes_weigh_the_same(sample):
    totals = np.bincount(sample.labels, sample.weights)
    weighted = reweighted(sample, totals.sum() / np.count_nonzero(totals) / totals[sample.labels])
    assert optimum(sample, class_weight="balanced").expected == optimum(weighted)


def test_the_averaged_loss_divides_c(sample):
    divided = optimum(sample, C=50 / sample.weights.sum())
    assert optimum(sample, C=50, average_loss=True).expected == divided


def test_an_own_k_equals_the_options_that_give_it(sample):
    paths = sample.taxonomy.paths[1:]
    above = np.array([[u == v[: len(u)] for v in paths] for u in paths])
    k = 0.3 * (above | above.T)
    np.fill_diagonal(k, above.sum(axis=1))
    assert optimum(sample, k=k).expected == optimum(sample, alpha=0.3, diagonal="subtree")


def test_at_a_tiny_c_zero_weights_do_not_pass_for_converged(sample):
    model = sample.train(C=1e-5)
    assert model.training["converged"]
    assert np.abs(model.scorer.weights).max() > 0


def test_an_absolute_gap_replaces_the_relative_one(sample):
    training = sample.train(absolute_gap=1e-3, tol=0.5).training
    assert training["upper"] - training["lower"] <= 1e-3


def test_on_round_sees_each_round_and_can_end_the_run(sample):
    seen = []
    model = sample.train(solver="rda", on_round=lambda each: seen.append(each) or each.round == 3)
    assert [each.upper for each in seen] == [each["upper"] for each in model.training["history"]]
    assert (model.training["rounds"], model.training["converged"]) == (3, False)


def test_an_option_with_no_effect_is_named(sample, caplog):
    sample.train(method="flat", alpha=0.1, group_size=5, max_rounds=1)
    assert "--alpha has no effect with --method flat" in caplog.text
    assert "--group-size has no effect" in caplog.text


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"C": 0}, "'C'.*greater than 0"),
        ({"metod": "flat"}, "Did you mean 'method'"),
        ({"class_weight": {"z": 2}}, "'z' does not name"),
        ({"C": 1e308}, "overflows"),
        ({"method": "multitask", "beta": 1e13}, "'beta'"),
        ({"k": np.eye(8), "diagonal": "subtree"}, "takes the place of"),
        ({"resume": True}, "needs `out`"),
        ({"encoding": "latin-1"}, "ingested already"),
    ],
)
def test_bad_options_are_refused(sample, options, reason):
    with pytest.raises(HotdistError, match=reason):
        sample.train(**options)


def test_one_class_or_no_weight_is_refused(sample):
    with pytest.raises(HotdistError, match="weight is zero"):
        reweighted(sample, 0).train()
    sample.labels[:] = sample.labels[0]
    with pytest.raises(HotdistError, match="only one class"):
        sample.train()


def test_partial_labels_train_only_the_levels_named():
    sample = random_sample(0, rows=30, nodes=2)
    sample.taxonomy = Taxonomy([["a", "x"], ["a", "y"], ["b"]])
    sample.labels[:] = np.arange(30) % 4 + 1
    data = sample.data(inner_labels="partial")
    model = train(data, cluster=InlineRunner())
    assert set(model.predict(sample.features)) <= {"a/x", "a/y", "b"}
    with pytest.raises(HotdistError, match="stop above a leaf"):
        train(data, cluster=InlineRunner(), method="flat")


def test_weights_beyond_the_memory_at_hand_are_refused(sample, monkeypatch):
    monkeypatch.setattr(loaded_rows, "memory_at_hand", lambda: 100)
    with pytest.raises(
        HotdistError, match=r"8 nodes on 9 features needs .* of memory.*one-vs-rest"
    ):
        sample.train()


@pytest.mark.parametrize("solver", ["dual", "rda"])
@pytest.mark.parametrize(
    "options",
    [{"method": "multitask", "beta": 1e6}, {"method": "path-01", "sharing": 1e6}, {"C": 1e10}],
    ids=str,
)
def test_extreme_settings_claim_no_more_than_they_proved(solver, options):
    separable = random_sample(1, rows=20, features=40, noise=0.01)
    training = separable.train(solver=solver, max_rounds=30, **options).training
    assert 0 <= training["lower"] <= training["upper"]
    assert not training["converged"] or training["lower"] >= 0.99 * training["upper"]


def test_badly_scaled_features_are_named(sample, caplog):
    sample.features *= 1000
    sample.train(max_rounds=1)
    assert "No weights were better than zero" in caplog.text
    assert "scaled alike" in caplog.text
    sample.features *= 1e20
    with pytest.raises(HotdistError, match="Scale the features"):
        sample.train()
