"""A model knows its own training rows, so they do not pass for new ones."""

from pathlib import Path

import numpy as np
import pytest

import hotdist
from hotdist.execution import InlineRunner
from hotdist.model import training_record
from hotdist.model.training_record import TrainedRows
from tests.pipeline.tickets import tickets, write_tickets

FIXTURES = Path(__file__).parents[1] / "fixtures"
QUICK = {"cluster": InlineRunner(), "calibrate": False, "tol": 0.1}


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tickets("rows.csv", tickets(1, 200))
    return list(tickets(1, 200))


def test_evaluate_says_what_share_was_trained_on_and_knows_the_split(rows, cli):
    model = hotdist.train("rows.csv", "m", test_fraction=0.25, split_seed=3, **QUICK)
    trained = model.training["rows"]
    assert f"{trained / 200:.2%} were trained on" in cli("evaluate", "m", "rows.csv").out
    held_out = cli("evaluate", "m", "rows.csv", "--side", "test", "--json").json
    assert (held_out["rows"], held_out["trained_share"]) == (200 - trained, 0)
    shouted = [row | {"id": "", "text": row["text"].upper() + ". "} for row in rows]
    write_tickets("copies.csv", shouted)
    assert hotdist.evaluate(model, "copies.csv")["trained_share"] == trained / 200
    assert "too sure" in cli("calibrate", "m", "rows.csv", "--out", "c").err
    assert cli("calibrate", "m", "rows.csv", "--side", "test", "--out", "c").code == 0


def test_a_side_needs_a_split_that_the_model_shares(rows, cli):
    hotdist.train("rows.csv", "m", **QUICK)
    assert "--test-fraction" in cli("evaluate", "m", "rows.csv", "--side", "test").err
    old = ["evaluate", FIXTURES / "models/text-v1.hotdist", "rows.csv", "--test-fraction", 0.2]
    assert "before hotdist 0.2.0" in cli(*old, "--side", "test").err
    assert cli(*old, "--side", "test", "--no-checks", "--json").json["trained_share"] is None


def test_a_sample_of_keys_gives_the_share_in_a_large_dataset(monkeypatch):
    monkeypatch.setattr(training_record, "MOST_KEYS", 2_000)
    keys = np.random.default_rng(0).integers(2**64, size=40_000, dtype=np.uint64)
    remembered = TrainedRows.of(np.split(keys[:20_000], 10))
    assert remembered.keys.tolist() == sorted(keys[:20_000].tolist())[:2_000]
    found, told = remembered.count(keys[14_000:34_000])
    assert found / told == pytest.approx(0.3, abs=0.03)


def test_a_warm_start_from_corrections_alone_is_refused(rows, cli):
    hotdist.train("rows.csv", "m", **QUICK)
    write_tickets("fixes.csv", rows[:20] + list(tickets(2, 300)))
    refusal = cli("train", "fixes.csv", "--warm-start", "m", "--out", "n")
    assert (refusal.code, Path("n").exists()) == (1, False)
    assert "hold about 10%" in refusal.err
    assert "does not remember its rows" in refusal.err
    write_tickets("grown.csv", rows + list(tickets(2, 300)))
    assert hotdist.train("grown.csv", warm_start="m", **QUICK).training["rows"] == 500
