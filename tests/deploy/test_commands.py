"""The commands that the deployment files hold, run as local processes on loopback."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.pipeline.tickets import lay_out
from tests.servers import LOOPBACK, free_ports

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "bin").mkdir()
    path = [str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "NIGHTLY_"))}
    return kept | {"PATH": os.pathsep.join(path), "SCHEDULER_PORT": str(free_ports(1)[0])}


def add_program(tmp_path, name, script):
    (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "bin" / name).chmod(0o755)


def stop(process):
    family = [process, *process.children(recursive=True)]
    for member in family:
        member.kill()
    process.wait()


@pytest.mark.slow
def test_the_compose_commands_run_the_nightly_pipeline(tmp_path, environment):
    if not (shutil.which("docker-compose") and shutil.which("openssl")):
        pytest.skip("docker-compose or openssl is not on PATH")
    lay_out(tmp_path)
    environment |= {"DATA_FOLDER": str(tmp_path), "SCHEDULER_HOST": LOOPBACK}
    add_program(tmp_path, "docker", '[ "$2" != up ] || docker-compose config --format json')
    resolved = subprocess.check_output([DEPLOY / "compose.sh"], env=environment)
    services = json.loads(resolved)["services"]
    assert not any("ports" in service for service in services.values())

    def start(name, **streams):
        service = services[name]
        variables = {key: value for key, value in service["environment"].items() if value}
        folder = service["volumes"][0]["source"]
        return psutil.Popen(service["command"], cwd=folder, env=environment | variables, **streams)

    with ExitStack() as running, (tmp_path / "scheduler.log").open("w") as log:
        running.callback(stop, start("scheduler", stderr=log))
        for _ in range(services["worker"]["deploy"]["replicas"]):
            running.callback(stop, start("worker", stderr=subprocess.DEVNULL))
        runner = start("runner", stderr=subprocess.PIPE, text=True)
        running.callback(lambda: runner.poll() is None and stop(runner))
        errors = runner.communicate(timeout=200)[1]
    assert runner.returncode == 0, errors
    assert [json.loads(line) for line in errors.splitlines()][-1]["event"] == "promoted"
    logged = (tmp_path / "scheduler.log").read_text()
    assert "Receive client connection" in logged
    assert f"Register worker addr: tls://{LOOPBACK}" in logged
    assert "PRIVATE KEY" not in logged + errors
    [predictions] = (tmp_path / "predictions").iterdir()
    assert len(predictions.read_text().splitlines()) == 13


@pytest.mark.slow
def test_the_slurm_script_runs_a_pipeline_over_tls_and_cleans_up(tmp_path, environment):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on PATH")
    lay_out(tmp_path)
    srun = """
while [ "${1#--}" != "$1" ]; do shift; done
[ "$1" != dask ] || stat --format '%a %n' "$DASK_TEMPORARY_DIRECTORY" > on-node
exec "$@"
"""
    add_program(tmp_path, "srun", srun)
    environment |= {"SLURM_JOB_ID": "1", "SLURMD_NODENAME": LOOPBACK, "SLURM_CPUS_PER_TASK": "1"}
    # tests/cli/test_compile.py has the real `compile`, which takes minutes.
    real = f'exec "{sys.executable}" -m hotdist "$@"'
    add_program(tmp_path, "hotdist", f'echo "$1" >> commands; [ "$1" = compile ] || {real}')
    environment["HOTDIST_PORTABLE_KERNELS"] = ""
    command = ["bash", DEPLOY / "slurm/hotdist.sbatch", "nightly", "--set", "report=false"]
    command += ["--set", "gate.min_rows=100000"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert f"Registered to: tls://{LOOPBACK}" in " ".join(done.stderr.split())
    assert (tmp_path / "commands").read_text().split() == ["compile", "run"]
    assert not list(tmp_path.glob(".hotdist-job.*"))
    mode, on_node = (tmp_path / "on-node").read_text().split()
    assert (mode, Path(on_node).exists()) == ("700", False)


@pytest.mark.parametrize(
    ("phases", "runner_code", "expected"),
    [("none Pending Running Succeeded", 0, 0), ("Running Failed", 3, 3), ("Running none", 0, 1)],
)
def test_the_launcher_exits_as_the_runner_did(tmp_path, environment, phases, runner_code, expected):
    (tmp_path / "phases").write_text("\n".join([*phases.split(), ""]))
    kubectl = f"""
echo "$*" >> calls
case "$*" in
    *phase*) head -n 1 phases | sed s/none//; tail -n +2 phases > rest; mv rest phases ;;
    *exitCode*) echo {runner_code} ;;
esac"""
    add_program(tmp_path, "kubectl", kubectl)
    add_program(tmp_path, "sleep", "")
    done = subprocess.run(["sh", DEPLOY / "kubernetes/launch.sh"], cwd=tmp_path, env=environment)
    verbs = [line.split()[0] for line in (tmp_path / "calls").read_text().splitlines()]
    assert done.returncode == expected
    assert (verbs[:2], verbs[-1]) == (["delete", "create"], "delete")
    assert (tmp_path / "phases").read_text() == ""
