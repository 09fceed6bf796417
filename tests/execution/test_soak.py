import json

import pytest

from benchmarks import soak
from benchmarks.testbed import can_make_namespaces


@pytest.mark.slow
def test_a_short_soak(capsys):
    code = soak.main(["--faults", "5", "--seed", "13", "--json"])
    said = capsys.readouterr()
    assert code == 0, said.err
    found = json.loads(said.out)
    assert (found["faults"], found["runs_finished"], found["bounds_violated"]) == (5, 5, 0)
    kinds = {kind for result in found["results"] for kind, _ in result["faults"]}
    cuts = {"cut link of worker", "cut links between workers"}  # this seed deals both
    assert (cuts <= kinds) == can_make_namespaces()


def test_a_wrong_bound_is_counted(problem):
    near, far = 1e-6 * problem.optimum, 1e-3 * problem.optimum
    for error, count in [(near, 0), (far, 2)]:
        bounds = {"lower": problem.optimum + error, "upper": problem.optimum - error}
        assert problem.bounds_violated(bounds) == count
