"""What the log says while kernels are being compiled."""

import logging
import math
from types import SimpleNamespace

import pytest

from benchmarks.testbed import wait_until
from hotdist import compile_notice
from hotdist.dataset.ingestion import progress
from hotdist.training.tasks import TaskRound


@pytest.fixture(autouse=True)
def _nothing_said_yet(monkeypatch, caplog):
    monkeypatch.setattr(compile_notice, "_seen_at", -math.inf)
    caplog.set_level(logging.INFO, "hotdist")


def test_no_time_left_is_given_until_compiling_is_a_small_share(monkeypatch, caplog):
    now = 0

    def pieces():
        nonlocal now
        now = 30
        compile_notice.note()
        yield 1
        now = 300
        yield 2

    for module in (progress, compile_notice):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now))
    assert list(progress.with_progress(pieces(), 3, "%d of %d")) == [1, 2]
    assert caplog.messages[1:] == ["1 of 3", "2 of 3, about 150 s left"]


def test_tasks_give_no_time_left_while_kernels_compile():
    played = TaskRound(1, 2.0, 1.0, 0.5, 10.0)
    played.tasks, played.seconds_left = 4, 30.0
    assert str(played) == "1 of 4 tasks done in 10.0 s, about 30 s left"
    compile_notice.note()
    assert str(played) == "1 of 4 tasks done in 10.0 s"


def test_the_coordinator_says_once_that_workers_compile(two_workers, tmp_path, caplog):
    def compile_until(path):
        compile_notice.under_way += 1
        wait_until(path.exists, "the test to end", seconds=60)
        compile_notice.under_way -= 1

    with two_workers.pool() as pool:
        for _ in range(2):
            pool.submit(compile_until, tmp_path / "end")
        wait_until(lambda: "`hotdist compile`" in caplog.text, "the notice", seconds=30)
        (tmp_path / "end").touch()
        assert len(list(pool.completed())) == 2
    assert caplog.text.count("`hotdist compile`") == 1
