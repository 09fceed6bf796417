import pytest

from hotdist.evaluation.paired import Difference
from hotdist.pipeline.gate import by_chance, is_worse, renews_reference
from hotdist.settings.pipeline import GateSettings

OWN = {"rows": 100, "error": 0.1, "tree_distance": 0.3, "macro_f1": 0.8, "hierarchical_f1": 0.9}


@pytest.mark.parametrize(
    ("key", "met", "missed"),
    [
        ("max_error", 0.1, 0),
        ("max_tree_distance", 0.3, 0.29),
        ("min_macro_f1", 0.8, 0.81),
        ("min_hierarchical_f1", 0.9, 1),
        ("min_rows", 100, 101),
    ],
)
def test_a_threshold_includes_its_limit(key, met, missed):
    assert GateSettings(**{key: met}).missed_limits(True, OWN) == []
    [reason] = GateSettings(**{key: missed}).missed_limits(True, OWN)
    assert f"gate.{key}" in reason


def difference(excess, noise, rows=1000, cancelled=0.0):
    return Difference(rows, rows, 0.2 + excess, 0.2, noise, cancelled)


@pytest.mark.parametrize(
    ("gate", "found", "against_reference", "refused"),
    [
        ({}, difference(0.001, 0.001), True, False),
        ({}, difference(0.010, 0.003), False, True),
        ({"tolerance": 0.01}, difference(0.010, 0.003), False, False),
        ({}, difference(0.02, 0.008), False, False),
        ({}, difference(0.02, 0.008), True, True),
        ({}, difference(0.02, 0.008, rows=500), True, False),
        ({}, difference(0.02, 0.011, cancelled=0.05), True, False),
        ({"compare_by": "macro_f1"}, difference(0.02, 0.008), True, False),
    ],
)
def test_noise_excuses_a_loss_up_to_a_limit(gate, found, against_reference, refused):
    settings = GateSettings(**gate)
    chance = by_chance(settings, found, against_reference)
    assert is_worse(settings, found, chance) == refused


@pytest.mark.parametrize(("row_growth", "refused"), [(1, False), (0.97, False), (0.9, True)])
def test_less_is_excused_of_a_model_that_has_lost_rows(row_growth, refused):
    settings, found = GateSettings(), difference(0.012, 0.008, cancelled=0.05)
    assert is_worse(settings, found, by_chance(settings, found, True, row_growth)) == refused


@pytest.mark.parametrize(
    ("excess", "growth", "renews"),
    [(0, 1.1, True), (0.001, 2, False), (-0.01, 1, False), (-0.02, 1, True)],
)
def test_only_a_model_that_is_no_worse_becomes_the_reference(excess, growth, renews):
    assert renews_reference(GateSettings(), difference(excess, 0.006), growth) == renews


def test_convergence_is_required_unless_waived():
    assert GateSettings().missed_limits(False, OWN) == ["training did not converge"]
    assert GateSettings(converged=False).missed_limits(False, OWN) == []
