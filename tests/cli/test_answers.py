"""What predict, explain, evaluate, calibrate and inspect print."""

import subprocess
import sys
from collections import Counter

import pytest

import hotdist
from hotdist.cli.inspect import draw_tree
from hotdist.execution import InlineRunner
from hotdist.taxonomy import Taxonomy
from tests.model.tickets import read_table, tickets


def test_one_text_is_answered_without_dask(model_file):
    script = (
        "import sys; from hotdist.cli import main; main(sys.argv[1:]); "
        "assert 'distributed' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "predict", model_file, "--text", "customs border"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "shipping/late/abroad\n"


def test_one_text_gets_runners_up_or_a_backed_off_answer(cli, model_file):
    ranked = cli("predict", model_file, "--text", "refund repay", "--top-k", 2).out.splitlines()
    assert ranked[0].startswith("1. billing/refund ")
    assert len(ranked) == 2
    unsure = cli("predict", model_file, "--text", "customs postman", "--confidence", 0.8, "--json")
    assert (unsure.json["prediction"], unsure.json["backed_off"]) == ("shipping/late", True)
    assert cli("predict", model_file, "--text", "", "--confidence", 0.99).out == "(abstains)\n"


def test_files_are_predicted_scored_and_calibrated_on(cli, model_file, test_file, tmp_path):
    out = tmp_path / "out.csv"
    wrote = cli("predict", model_file, "--out", out, test_file, "--no-escape-formulas")
    assert wrote.out == f"Wrote 600 predictions to {out}.\n"
    pairs = zip(read_table(out), read_table(test_file), strict=True)
    error = sum(answer["prediction"] != row["label"] for answer, row in pairs) / 600
    assert cli("evaluate", model_file, test_file, "--json").json["error"] == pytest.approx(error)
    assert f" {error:.2%}\n" in cli("evaluate", model_file, test_file).out
    assert "on 600 rows" in cli("calibrate", model_file, test_file, "--out", tmp_path / "m").out


def test_explain_names_the_words_of_a_text_or_a_node(cli, model_file):
    lines = cli("explain", model_file, "--text", "please refund").out.splitlines()
    assert lines[0] == "billing/refund"
    assert "refund" in lines[2].split()
    assert "(parts of words)" in lines[2]
    assert "is a guess" in cli("explain", model_file, "--text", "unseen words").out
    nodes = cli("explain", model_file, "--node", "late", "--features", 20, "--json").json["nodes"]
    assert list(nodes) == ["shipping/late", "shipping/late/abroad", "shipping/late/home"]
    words = [term for term, _ in nodes["shipping/late/home"] if " " not in term]
    assert set(words[:2]) == {"postman", "doorstep"}


def test_explain_takes_the_first_rows_of_a_shuffled_dataset(cli, model_file, test_file, tmp_path):
    hotdist.ingest(test_file, tmp_path / "test", cluster=InlineRunner())
    rows = cli("explain", model_file, tmp_path / "test", "--rows", 3, "--json").json["rows"]
    assert [row["id"] for row in rows] == ["t0", "t1", "t2"]
    assert rows == cli("explain", model_file, test_file, "--rows", 3, "--json").json["rows"]


def test_inspect_draws_the_same_tree_for_a_model_and_its_dataset(cli, model_file):
    counts = Counter(tickets(1500, seed=0)[1])
    late = counts["shipping/late/abroad"] + counts["shipping/late/home"]
    for path, kind in ((model_file, "model"), (model_file.with_name("train"), "dataset")):
        facts = cli("inspect", path, "--json").json
        assert (facts["kind"], facts["rows"], facts["tree"]["shipping/late"]) == (kind, 1500, late)
        assert f"{late}     ├─ late\n" in cli("inspect", path).out


def test_a_large_tree_is_drawn_as_deep_as_fits_and_without_control_characters():
    taxonomy = Taxonomy((f"\x1b[2J{i}", str(j)) for i in range(3) for j in range(100))
    lines = draw_tree(taxonomy, [1] * len(taxonomy), None).splitlines()
    assert lines[1:] == [
        r"1  ├─ \x1b[2J0 (+100 below)",
        r"1  ├─ \x1b[2J1 (+100 below)",
        r"1  └─ \x1b[2J2 (+100 below)",
        "Pass --levels 2 to see every node.",
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict MODEL", "Give SOURCE and --out"),
        ("predict MODEL --text two words", "in quotes"),
        ("predict ROWS MODEL --out out.csv", "not a hotdist model"),
        ("predict MODEL ROWS --out - --out-format csv", "must name a file"),
        ("report MODEL --out DATASET --overwrite", "is a folder"),
        ("evaluate DATASET ROWS", "is a folder"),
        ("evaluate MODEL missing.csv", "missing.csv"),
        ("explain MODEL --node biling", "Did you mean 'billing'"),
        ("inspect missing", "missing"),
    ],
)
def test_a_slip_gets_one_line(cli, model_file, test_file, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    paths = {"MODEL": model_file, "ROWS": test_file, "DATASET": model_file.with_name("train")}
    outcome = cli(*(paths.get(word, word) for word in words.split()))
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert message in outcome.err
    assert not list(tmp_path.iterdir())
