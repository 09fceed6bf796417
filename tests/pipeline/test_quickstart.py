import json
import os
import subprocess
import sys
import unicodedata
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


def test_the_quickstart_learns_unicode_categories(cli):
    outcome = cli("run", "quickstart")
    assert outcome.code == 0, outcome.err
    assert ["MARTIAN", "DIGIT", "SEVEN", "N/Nd"] in map(str.split, outcome.out.splitlines())
    again = cli("run", "quickstart", "--json").json
    assert again["status"] == "unchanged"
    assert again["error"] < 0.05
    names = (unicodedata.name(chr(code), "CJK ") for code in range(sys.maxunicode + 1))
    expected = sum(
        not name.startswith(("CJK ", "HANGUL SYLLABLE ", "TANGUT IDEOGRAPH-")) for name in names
    )
    assert again["train_rows"] + again["test_rows"] == expected


def test_a_wheel_holds_the_pipelines_and_the_catalog(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")

    def installed(*words):
        command = [sys.executable, "-m", "hotdist", *words, "--json"]
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return json.loads(subprocess.check_output(command, env=environment))

    tree = Path(installed("catalog", "show", "20news")["ingest"]["taxonomy"])
    assert tree.is_relative_to(tmp_path / "site")
    assert tree.exists()
    assert "train" in installed("run", "quickstart", "--dry-run")["stages"]
