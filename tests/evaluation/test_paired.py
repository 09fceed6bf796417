"""The paired comparison, against `evaluate`, McNemar's formula and swaps done one by one."""

import numpy as np
import pytest

from hotdist.evaluation.metrics import Outcome
from hotdist.evaluation.paired import compare
from hotdist.execution import InlineRunner
from hotdist.pipeline.kept_rows import KeptRows, keep_rows
from hotdist.settings.prediction import SearchSettings

SEARCH = SearchSettings()
OF_PATHS = ["error", "tree_distance", "macro_f1", "hierarchical_f1"]
OF_SETS = [*OF_PATHS, "micro_f1", "mean_f1", "precision_at_1", "precision_at_3"]


def answers(*right):
    true = {("a",)}
    return [Outcome(true, true if is_right else {("b",)}) for is_right in right]


def test_the_noise_of_the_error_is_mcnemars():
    own, other = answers(*[0] * 9, *[1] * 4, 0, *[1] * 86), answers(*[1] * 9, *[0] * 5, *[1] * 86)
    found = compare(own, other, np.arange(100), np.ones(100), "error")
    assert found == pytest.approx((100, 100, 0.10, 0.05, 13**0.5 / 100, 0.04))


def test_copies_count_once():
    own, other = answers(0, 0, 1, 1), answers(1, 1, 0, 1)
    once = compare(own, other, np.arange(4), np.ones(4), "error")
    tenfold = compare(own * 10, other * 10, np.tile(np.arange(4), 10), np.ones(40), "error")
    assert tenfold[1:] == pytest.approx(once[1:])


@pytest.fixture(params=["paths", "label sets"])
def judged(request, tmp_path):
    names = ("model", "test_file") if request.param == "paths" else ("set_model", "tagged_file")
    model, file = map(request.getfixturevalue, names)
    keep_rows(model, [str(file)], {}, 1, str(tmp_path / "rows"), InlineRunner())
    return model, KeptRows.read(str(tmp_path / "rows")), OF_SETS if model.label_sets else OF_PATHS


def test_losses_are_those_of_evaluate(judged):
    model, rows, names = judged
    tally = rows.tally(model, SEARCH)
    metrics, own = tally.metrics(), tally.outcomes
    for name in names:
        loss = metrics[name] if name in ("error", "tree_distance") else 1 - metrics[name]
        assert compare(own, own, rows.keys, rows.weights, name).loss == pytest.approx(loss)


@pytest.mark.parametrize("metric", ["hierarchical_f1", "macro_f1"])
def test_the_noise_is_the_spread_under_random_swaps(judged, metric):
    model, rows, _ = judged
    rng, count = np.random.default_rng(0), 200
    tally = rows.tally(model, SEARCH)
    own, constant = tally.outcomes[:count], tally.constant_outcomes(rows.labels)
    pairs = [(one, constant[row] if row % 5 == 0 else one) for row, one in enumerate(own)]

    def difference(swapped):
        first, second = zip(
            *(pair[::-1] if swap else pair for pair, swap in zip(pairs, swapped, strict=True)),
            strict=True,
        )
        return compare(first, second, np.arange(count), np.ones(count), metric)

    spread = np.std([difference(rng.random(count) < 0.5).excess for _ in range(60)])
    assert difference([False] * count).noise == pytest.approx(spread, rel=0.3)
