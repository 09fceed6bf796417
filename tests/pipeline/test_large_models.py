"""Pipelines whose models are in parts, and those that start from the current model."""

import os
from pathlib import Path

import pytest

from hotdist import Model
from hotdist.execution import InlineRunner
from hotdist.model.parts import PartWeights, listed_parts
from hotdist.pipeline.run import run_pipeline
from tests.pipeline.tickets import noisy_tickets, tickets, write_tickets

CURRENT = "out/current.hotdist"
TEXTS = [row["text"] for row in tickets(7, 20)]


def run(pipeline, **train):
    overrides = {f"train.{name}": value for name, value in train.items()}
    return run_pipeline(pipeline, cluster=InlineRunner(), overrides=overrides, accept_change=True)


def run_in_tiers(pipeline, cost):
    return run(pipeline, method="one-vs-rest", group_size=2, C=cost)


@pytest.mark.usefixtures("in_parts")
def test_a_model_in_parts_is_published_rolled_back_and_pruned(pipeline, cli):
    listed, models = [], []
    for cost in (1, 2, 3):
        assert run_in_tiers(pipeline, cost).status == "promoted"
        listed.append(listed_parts(CURRENT))
        models.append(Model.load(CURRENT))
    assert set(os.listdir(f"{CURRENT}.parts")) == listed[1] | listed[2]
    assert not listed[0] & listed[1]
    assert models[0].predict(TEXTS) == [row["label"] for row in tickets(7, 20)]

    assert cli("runs", "prune", pipeline, "--keep", 1).code == 0
    assert len(list(Path("out/runs").glob("*/model.hotdist.parts"))) == 2
    assert cli("runs", "rollback", pipeline).code == 0
    assert Model.load(CURRENT).top_k(TEXTS, 2) == models[1].top_k(TEXTS, 2)


@pytest.mark.usefixtures("in_parts")
@pytest.mark.parametrize("copy", [CURRENT, "out/runs/*/model.hotdist"])
def test_the_two_copies_of_a_part_mend_each_other(pipeline, copy):
    run_in_tiers(pipeline, 1)
    part = next(Path().glob(f"{copy}.parts/*.part"))
    whole = part.read_bytes()
    part.write_bytes(whole[::-1])
    assert run_in_tiers(pipeline, 1).status == "unchanged"
    assert part.read_bytes() == whole


@pytest.mark.usefixtures("in_parts")
def test_a_quiet_night_reads_each_copy_once(pipeline, monkeypatch):
    run_in_tiers(pipeline, 1)
    check_all, checked = PartWeights.check_all, []
    monkeypatch.setattr(
        PartWeights, "check_all", lambda x: checked.append(x.folder) or check_all(x)
    )
    assert run_in_tiers(pipeline, 1).status == "unchanged"
    assert len(checked) == len(set(checked)) == 2


@pytest.mark.parametrize(
    ("rows", "changes", "is_warm"),
    [
        (slice(0, 620), {}, True),
        (slice(5, 620), {}, False),
        (slice(0, 900), {}, False),
        (slice(0, 620), {"C": 2}, False),
    ],
    ids=["a few more", "some gone", "many more", "other settings"],
)
def test_a_run_starts_warm_where_the_rows_have_only_grown(pipeline, caplog, rows, changes, is_warm):
    caplog.set_level("INFO", "hotdist")
    every = noisy_tickets(1, 900)
    write_tickets("labelled/1.csv", every[:600])
    run(pipeline, tol=0.001)
    write_tickets("labelled/1.csv", every[rows])
    found = run(pipeline, tol=0.001, **changes).result("train")
    assert ("starting from the model of run" in caplog.text) == is_warm
    if is_warm:
        cold = run(pipeline, tol=0.001, seed=1).result("train")
        assert found["rounds"] < cold["rounds"]
        assert max(found["lower"], cold["lower"]) <= min(found["upper"], cold["upper"])
