"""A run that is ended from outside goes on from its checkpoint, with other workers."""

import re
import signal
import subprocess
import sys

import pytest
from distributed import Client

from benchmarks.testbed import wait_until
from hotdist import connect, train
from hotdist.errors import ClusterError
from tests.execution.solved import check_solved


def newest_round(out):
    names = out.parent.glob(f"{out.name}.checkpoints/round-*")
    return max((int(re.search(r"\d+", path.name)[0]) for path in names), default=0)


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "stop"), [("dual", signal.SIGINT), ("rda", signal.SIGTERM)])
def test_signals_to_the_command(bed, cli, problem, solver, stop, tmp_path):
    out = tmp_path / "model"
    words = ["train", problem.dataset, "--out", out, "--scheduler", bed.address, "--resume"]
    words += ["--solver", solver, "--no-bias", "--no-calibrate", "-C", problem.objective["C"]]
    words += ["--method", problem.objective["method"]]
    words += ["--alpha", problem.objective["alpha"], "--diagonal", problem.objective["diagonal"]]

    def start(checkpoint_seconds):
        """Return once a run that cannot end by itself has played the round after the checkpoint."""
        expected = newest_round(out) + 1
        endless = ["--absolute-gap", 0, "--checkpoint-seconds", checkpoint_seconds]
        command = [sys.executable, "-m", "hotdist", *words, *endless]
        process = bed.launch(command, stderr=subprocess.PIPE, text=True)
        first = next(line for line in process.stderr if line.startswith("round"))
        assert int(first.split()[1]) == expected
        return process, expected

    bed.have_workers(2)
    process, played = start(checkpoint_seconds=3600)
    process.send_signal(stop)
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert newest_round(out) >= played
    assert f"Round {newest_round(out)} is in the checkpoint" in said
    assert "Traceback" not in said
    process, played = start(checkpoint_seconds=0)
    process.kill()
    process.communicate()
    assert newest_round(out) >= played
    assert not out.exists()
    with Client(bed.address, set_as_default=False) as client:
        wait_until(lambda: not client.who_has(), "the dead run's shards to go", seconds=10)

    bed.have_workers(1)
    last = newest_round(out)
    outcome = cli(*words, "--tol", problem.tolerances[solver])
    assert f"Resuming from round {last}." in outcome.err
    assert len(check_solved(problem, out)) > last
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "harm"), [("dual", signal.SIGKILL), ("rda", signal.SIGSTOP)])
def test_no_worker_left_and_then_no_scheduler(bed, problem, solver, harm, tmp_path, capfd):
    out, seen = tmp_path / "model", []

    def run(harms, **patience):
        def on_round(played):
            seen.append(played.upper)
            if played.round in harms:
                harms[played.round]()

        with connect(bed.address, **patience) as cluster:
            options = problem.options(solver)
            train(out=out, cluster=cluster, resume=True, on_round=on_round, **options)

    bed.have_workers(1)
    with pytest.raises(ClusterError, match=r"no usable worker for 0\.5 s.*Round 3 .*--resume"):
        run({3: lambda: bed.have_workers(0)}, wait_seconds=0.5)
    bed.have_workers(1)
    try:
        with pytest.raises(ClusterError, match=r"Lost the scheduler.*Round 6 .*--resume"):
            run({6: lambda: bed.scheduler.send_signal(harm)}, silence_seconds=2)
    finally:
        bed.replace_scheduler()
    bed.have_workers(2)
    run({})
    assert [played["upper"] for played in check_solved(problem, out)] == seen
    assert "Traceback" not in capfd.readouterr().err
