"""No command writes over a file that it reads."""

import os
import shutil
from pathlib import Path

import pytest

import hotdist
from hotdist.execution import InlineRunner


@pytest.fixture(scope="module")
def laid_out(tmp_path_factory, model_file, test_file):
    root = tmp_path_factory.mktemp("files")
    (root / "exports").mkdir()
    shutil.copy(test_file, root / "exports/a.csv")
    shutil.copy(model_file, root / "m")
    (root / "tree.txt").write_text("billing/refund\nshipping/other\n")
    (root / "map.csv").write_text("old,new\nbilling/other,billing/refund\n")
    os.symlink("exports/a.csv", root / "link.csv")
    hotdist.ingest(test_file, root / "dataset", cluster=InlineRunner())
    return root


@pytest.mark.parametrize(
    ("command", "out"),
    [
        ("predict m exports/", "exports/a.csv"),
        ("predict m exports/*.csv", "exports/a.csv"),
        ("predict m link.csv", "exports/a.csv"),
        ("predict m exports/a.csv", "link.csv"),
        ("predict m exports/a.csv", "absent/../exports/a.csv"),
        ("predict m dataset --out-format csv", "dataset/manifest.json"),
        ("predict m link.csv --out-format csv", "m"),
        ("train exports --taxonomy tree.txt", "tree.txt"),
        ("train dataset", "dataset/manifest.json"),
        ("tune exports --label-map map.csv", "map.csv"),
        ("audit exports --label-map map.csv", "map.csv"),
        ("report m exports --label-map map.csv", "map.csv"),
        ("calibrate m exports", "link.csv"),
        ("rename m --label-map map.csv", "exports/../map.csv"),
    ],
)
def test_an_input_is_never_replaced(laid_out, monkeypatch, cli, command, out):
    monkeypatch.chdir(laid_out)
    before = Path(os.path.realpath(out)).read_bytes()
    outcome = cli(*command.split(), "--out", out, "--overwrite")
    assert (outcome.code, Path(os.path.realpath(out)).read_bytes()) == (1, before)
    assert "is also an input" in outcome.err


def test_a_model_or_a_report_beside_the_rows_may_be_replaced(tmp_path, model, test_file):
    shutil.copy(test_file, tmp_path)
    options = {"cluster": InlineRunner(), "overwrite": True}
    for _ in range(2):
        calibrated = hotdist.calibrate(model, tmp_path, tmp_path / "m.model", **options)
        metrics = hotdist.report(model, tmp_path, tmp_path / "r.html", **options)
    assert calibrated.calibration_rows == metrics["rows"] == 600
