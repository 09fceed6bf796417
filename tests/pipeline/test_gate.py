import pytest

from hotdist.pipeline.gate import missed_limits, worse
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
    assert missed_limits(GateSettings(**{key: met}), True, OWN) == []
    [reason] = missed_limits(GateSettings(**{key: missed}), True, OWN)
    assert f"gate.{key}" in reason


@pytest.mark.parametrize(
    ("gate", "current", "refused"),
    [
        ({}, {}, False),
        ({}, {"error": 0.09}, True),
        ({"tolerance": 0.01}, {"error": 0.09}, False),
        ({"compare_by": "macro_f1"}, {"macro_f1": 0.81}, True),
        ({"compare_by": "macro_f1"}, {"macro_f1": 0.79, "error": 0}, False),
    ],
)
def test_no_worse_knows_which_way_is_better(gate, current, refused):
    assert bool(worse(GateSettings(**gate), OWN, OWN | current)) == refused


def test_convergence_is_required_unless_waived():
    assert missed_limits(GateSettings(), False, OWN) == ["training did not converge"]
    assert missed_limits(GateSettings(converged=False), False, OWN) == []
