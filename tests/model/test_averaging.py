"""An average of scorers, against the sum of its members' dense scores."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from hotdist.errors import InputError
from hotdist.model.averaging import average_scorers
from tests.model.samples import sample, seeds

CLOSE = {"rtol": 1e-3, "atol": 1e-4}


def sibling_of(scorer, seed, **changes):
    noise = np.random.default_rng(seed).normal(size=scorer.weights.shape).astype(np.float32)
    return replace(scorer, weights=sp.csc_array(noise), **changes)


@given(seed=seeds, rules=st.tuples(*[st.sampled_from(["descent", "leaf"])] * 2))
def test_an_averages_scores_are_the_weighted_sum_of_its_members(seed, rules):
    case = sample(seed, rules[0])
    members = [case.model.scorer, sibling_of(case.model.scorer, seed, rule=rules[1], mixing=None)]
    tree, scores = members[0].tree, [each.scores(case.features) for each in members]
    average = average_scorers(members, [0.7, 0.3])
    assert average.rule == ("leaf" if "leaf" in rules else "descent")
    if average.rule == "leaf":
        pairs = zip(scores, rules, strict=True)
        scores = [
            (tree.path_sums(x) if rule == "descent" else x) * tree.is_leaf for x, rule in pairs
        ]
    expected = 0.7 * scores[0] + 0.3 * scores[1]
    np.testing.assert_allclose(average.scores(case.features), expected, **CLOSE)


def test_models_in_equal_tiers_are_averaged_and_other_tiers_refused():
    scorer = sample(5, "tiers").model.scorer
    other = sibling_of(scorer, 0)
    assert scorer.tiers.count > 1
    mean = (scorer.weights + other.weights).toarray() / 2
    np.testing.assert_allclose(average_scorers([scorer, other]).weights.toarray(), mean, **CLOSE)
    with pytest.raises(InputError, match="tiers are equal"):
        average_scorers(
            [scorer, replace(other, tiers=replace(other.tiers, shares=2 * other.blend))]
        )
    with pytest.raises(InputError, match="same nodes and features"):
        average_scorers([scorer, sample(6, "tiers").model.scorer])
