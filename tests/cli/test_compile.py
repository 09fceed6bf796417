"""After `hotdist compile`, nothing compiles, although the cache is read-only, as in the image."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hotdist
from hotdist.kernels import compiling
from hotdist.objective.methods import METHODS
from tests.evaluation.tagged import READING, write_tagged
from tests.model.tickets import write_tickets

# Root ignores a file's mode unless it gives up this right.
OBEYING_MODES = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []

FITS = [
    *(f"--method {method}" for method in METHODS),
    *(f"--solver rda --averaging {each}" for each in ("accelerated", "line-search", "uniform")),
    "--method one-vs-rest --group-size 2",
    "--kernel rbf --landmarks 20",
    "--blocks 2 --prune 0.01",
    "--resume --max-rounds 4",
    "--warm-start m",
]
ANSWERS = ["predict m {} --out p.csv --top-k 3 --beam 2 --overwrite", "explain m {}"]
COMMANDS = [
    "ingest narrow.csv --out narrow.data",
    "ingest wide.libsvm --out wide.data",
    *(
        command
        for data in ("narrow.data", "wide.data")
        for fit in FITS
        for command in (
            f"train {data} --out m --overwrite {fit}" + " --max-rounds 2" * ("rounds" not in fit),
            *(each.format(data) for each in ANSWERS),
        )
    ),
    "audit wide.libsvm --out suspects.csv --folds 2",
    "tune narrow.csv --out m --overwrite --budget-seconds 2",
    "calibrate m other.csv --out calibrated",
    "report calibrated other.csv --out report.html",
    "train wide.libsvm --out m --overwrite --workers 2 --blocks 2 --max-rounds 2",
    "evaluate m wide.libsvm --workers 2 --confidence 0.5",
    # With so little memory, the tasks are solved in rounds.
    "train narrow.csv --out m --overwrite --method one-vs-rest --workers 2 --worker-memory 600MB",
]
SCRIPT = f"""
import numpy as np
import hotdist
from hotdist.cli import main
from hotdist.training import one_vs_rest, parts

for command in {COMMANDS}:
    assert main(command.split()) == 0, command
one_vs_rest.MOST_IN_ONE_FILE = parts.MOST_IN_ONE_FILE = 0
for data in ("narrow.data", "wide.data"):
    hotdist.train(data, "m", overwrite=True, method="one-vs-rest", group_size=2)
    assert hotdist.Model.load("m").summary()["parts"]
    for command in {ANSWERS}:
        assert main(command.format(data).split()) == 0, command
tagger = hotdist.train("tagged.csv", **{READING})
assert tagger.predict(["a text"], at_least_one=True)[0]
dense = np.random.default_rng(0).normal(size=(60, 5))
dense.flags.writeable = False
fitted = hotdist.HierarchicalSVC().fit(dense, np.arange(60) % 3)
assert fitted.predict_proba(dense).shape == fitted.decision_function(dense).shape
"""


def write_wide(path):
    """Write rows of over 65,536 features in all, on a tree that gets sparse panels."""
    with path.open("w") as file:
        for row, own in enumerate(np.arange(72_000).reshape(240, -1) + 100):
            rare = (f"{feature}:0.02" for feature in own)
            print(f"{row % 40 // 5}/{row % 5}", f"{row % 40 + 1}:1", *rare, file=file)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_command_compiles_once_a_read_only_cache_is_filled(tmp_path):
    built, moved, home = (tmp_path / name for name in ("built", "moved", "home"))
    environment = os.environ | {"HOTDIST_PORTABLE_KERNELS": "1", "NUMBA_CACHE_DIR": ""}
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(home))

    def run(installation, *command):
        variables = environment | {"PYTHONPATH": str(installation)}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    sources = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(hotdist.__file__).parent, built / "hotdist", ignore=sources)
    done = run(built, sys.executable, "-m", "hotdist", "compile", "--json")
    assert json.loads(done.stdout)["folder"] == str(built / "hotdist/kernels/__pycache__")
    assert len(done.stderr.splitlines()) == 1
    kernels = sum(file.read_text().count("\n@kernel\n") for file in built.glob("*/kernels/*.py"))
    assert len(list(built.rglob("*.nbi"))) == kernels

    shutil.copytree(built, moved, copy_function=shutil.copy)  # with new paths and times
    subprocess.run(["chmod", "-R", "a-w", moved], check=True)
    write_tickets(tmp_path / "narrow.csv", 300, seed=0)
    write_tickets(tmp_path / "other.csv", 300, seed=1)
    write_tagged(tmp_path / "tagged.csv", 300, seed=0)
    write_wide(tmp_path / "wide.libsvm")
    log = run(moved, *OBEYING_MODES, sys.executable, "-c", SCRIPT).stderr
    assert "solved in rounds" in log
    assert [file.name for file in home.rglob("*.nbi")] == []  # where a new kernel would be kept
    assert "Compiling" not in log


def test_kernels_that_cannot_be_kept_are_an_error(cli, monkeypatch):
    monkeypatch.setattr(compiling, "kept_in", [None])
    outcome = cli("compile")
    assert (outcome.code, outcome.out) == (1, "")
    assert "Set NUMBA_CACHE_DIR" in outcome.err.splitlines()[-1]
