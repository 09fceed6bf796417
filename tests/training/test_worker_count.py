"""The dual solver's use of workers: how many, what travels, and the rounds that blocks cost."""

import logging
import pickle
from dataclasses import replace

import numpy as np
import pytest

from hotdist import ingest, train
from hotdist.execution import InlineRunner, WorkerResources
from hotdist.execution.inline import InlineBlocks
from hotdist.solvers.loss import Totals
from hotdist.training import worker_count
from hotdist.training.worker_count import Link, WorkerCount, measure_link
from tests.training.problems import random_sample

GB = 10**9


def chosen(nonzeros, workers=16, memory=64 * GB, weights=2_000_000):
    shards = [int(6 * nonzeros / 64)] * 64
    count = WorkerCount(InlineRunner(), nonzeros, weights, shards, round_bytes=GB // 10)
    return count([WorkerResources(4, GB // 2, memory)] * workers)


def test_more_rows_and_faster_links_get_more_workers(monkeypatch):
    monkeypatch.setattr(worker_count, "measure_link", lambda _: Link(0.02, GB))
    counts = [chosen(nonzeros) for nonzeros in (1e6, 2e8, 1e10)]
    assert 1 == counts[0] < counts[1] < counts[2] == 16
    monkeypatch.setattr(worker_count, "measure_link", lambda _: Link(0.02, GB / 100))
    assert chosen(2e8) == 1


def test_enough_workers_are_used_to_hold_the_rows(monkeypatch):
    monkeypatch.setattr(worker_count, "measure_link", lambda _: Link(0.02, GB / 1000))
    room = 0.65 * 2 * GB - GB // 2 - GB // 10
    assert 6e8 * 6 / room <= chosen(6e8, memory=2 * GB) <= 6e8 * 6 / room + 1
    assert chosen(6e9, memory=2 * GB) == 16


def test_a_small_job_uses_one_worker_and_says_so_but_rda_uses_all(two_workers, caplog, monkeypatch):
    sample, blocks, add = random_sample(0), [], Totals.__add__
    monkeypatch.setattr(Totals, "__add__", lambda a, b: blocks.append(2) or add(a, b))
    caplog.set_level(logging.INFO, "hotdist")
    train(sample.data(), cluster=two_workers, calibrate=False)
    assert "uses 1 of the 2 workers" in caplog.text
    assert not blocks
    train(sample.data(), cluster=two_workers, solver="rda", max_rounds=3, calibrate=False)
    assert len(blocks) == 3
    assert min(measure_link(two_workers)) > 0


@pytest.mark.parametrize("scale", [1e-44, 1, 1e30])
def test_sums_travel_as_float32_with_a_true_bound_on_their_error(scale):
    sums = scale * np.random.default_rng(0).normal(size=10_000)
    exact = Totals(0.0, 0.0, sums, np.zeros(1))
    small, whole = (pickle.dumps(replace(exact, may_round=flag)) for flag in (True, False))
    assert len(small) < 0.51 * len(whole)
    np.testing.assert_array_equal(pickle.loads(whole).sums, sums)
    total = pickle.loads(pickle.dumps(pickle.loads(small) + pickle.loads(small)))
    assert 0 < np.linalg.norm(total.sums - 2 * sums) <= total.rounding


@pytest.mark.parametrize("tol", [1e-2, 1e-4])
def test_rounded_sums_keep_the_bounds_true_and_any_gap_within_reach(monkeypatch, tol):
    sample, run, seen = random_sample(3), InlineBlocks.run, []
    exact = sample.train(tol=1e-6, prune=0).training
    monkeypatch.setattr(InlineBlocks, "run", lambda *given: pickle.loads(pickle.dumps(run(*given))))
    assert sample.train(tol=tol, blocks=3, on_round=seen.append).training["converged"]
    assert all(each.lower <= exact["upper"] for each in seen)


# A few more than were measured, so that a change which costs rounds is noticed.
MOST_ROUNDS = {
    "rcv1": {("dual", 1): 10, ("dual", 8): 30, ("rda", 1): 60, ("rda", 8): 60},
    "20news": {("dual", 1): 10, ("dual", 8): 31, ("rda", 1): 50},
    "clinc150": {("dual", 1): 10, ("dual", 8): 35, ("rda", 1): 50, ("rda", 8): 50},
    "occupations": {("rda", 1): 85},
}
SOURCES = {
    "rcv1": ("train.libsvm.xz", {"taxonomy": "rcv1/rcv1.topics.hier.orig", "multi_path": "drop"}),
    "20news": ("20news-bydate.tar.xz", {"include": "*-train/*", "encoding": "latin-1"}),
    "clinc150": ("train.csv", {}),
    "occupations": ("train.csv.xz", {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MOST_ROUNDS)
def test_real_corpora_take_no_more_rounds_than_they_did(name, corpora, tmp_path, request):
    file, options = SOURCES[name]
    if name == "20news":
        options = options | {"taxonomy": request.config.rootpath / "data_catalog/20news-tree.txt"}
    if "taxonomy" in options:
        options = options | {"taxonomy": str(corpora / options["taxonomy"])}
    if name != "rcv1":  # the limits are those of single words
        options = options | {"text_rules": "scikit-learn"}
    runner = InlineRunner(1)
    data = ingest(corpora / name / file, tmp_path / "data", shards=8, cluster=runner, **options)
    for (solver, blocks), most in MOST_ROUNDS[name].items():
        solving = {"method": "orthogonal", "solver": solver, "blocks": blocks}
        found = train(data, cluster=runner, calibrate=False, prune=0, **solving).training
        assert found["converged"]
        assert found["rounds"] <= most
