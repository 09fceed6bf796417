"""Awkward inputs, followed from the raw files to a model's answers."""

import csv
import io
import json

import numpy as np
import pytest

import hotdist
from hotdist.errors import HotdistError, InputError
from hotdist.execution import InlineRunner


def table(labels):
    """Ten rows a label, each with a word of its own and the word of its class."""
    rows = (
        f"class{n} word{n}x{row},{label}\n" for n, label in enumerate(labels) for row in range(10)
    )
    return "text,label\n" + "".join(rows)


def train(source, **options):
    return hotdist.train(source, **{"cluster": InlineRunner()} | options)


@pytest.mark.parametrize(
    "labels",
    [
        ["A/other", "B/other"],
        ["A", "A/B", "A/C"],
        ["A", "A/B", "A/B/C", "A/B/C/D"],
        list("abcdefg"),
        ["A/only", "B/x", "B/y"],
        ["A/B/C/x", "A/B/C/y"],
        ["1", "01", "1.0", "no", "NA"],
    ],
    ids=["one name twice", "inner label", "chain", "star", "only child", "two leaves", "ids"],
)
def test_every_shape_of_tree_trains_and_answers(desk, labels):
    source, out = desk.write("rows.csv", table(labels)), desk.folder / "answers.csv"
    model = train(source)
    hotdist.predict(model, source, out, cluster=InlineRunner())
    with out.open() as answers:
        assert [row["prediction"] for row in csv.DictReader(answers)] == np.repeat(
            labels, 10
        ).tolist()
    assert hotdist.evaluate(model, source, cluster=InlineRunner())["error"] == 0


def test_one_class_is_a_clear_error(desk):
    with pytest.raises(InputError, match="A/x"):
        train(desk.write("rows.csv", table(["A/x"])))


@pytest.mark.parametrize("method", ["orthogonal", "flat"])
def test_nodes_without_rows_are_never_predicted(desk, method):
    tree = desk.write("tree.txt", "A/a\nA/x\nA/y\nB/z\nC/p/q\n")
    source = desk.write("rows.libsvm", "x 1:1\ny 2:1\nz 3:1\n" * 5)
    model = train(source, taxonomy=tree, method=method)
    answers = model.predict(np.random.default_rng(0).normal(0, 10, (500, 3)))
    assert set(answers) == {"A/x", "A/y", "B/z"}


def test_how_rows_lie_in_files_and_shards_does_not_change_the_model(desk, two_workers):
    random = np.random.default_rng(0)
    classes = np.repeat(np.arange(3), 20)
    values = np.eye(3)[classes] + random.normal(0, 0.5, (60, 3))
    lines = [
        f"{['A/x', 'A/y', 'B'][label]} 1:{p} 2:{q} 3:{r}\n"
        for label, (p, q, r) in zip(classes, values, strict=True)
    ]
    shuffled = desk.write("shuffled.libsvm", "".join(random.permutation(lines)))
    parts = [lines[:20], [], lines[20:]]
    by_label = [desk.write(f"{n}.libsvm", "".join(part)) for n, part in enumerate(parts)]
    models = [
        train(desk.ingest(shuffled).dataset, tol=1e-4),
        train(desk.ingest(by_label).dataset, tol=1e-4, cluster=two_workers),
        train(desk.ingest(by_label, shards=30).dataset, tol=1e-4),  # most hold one class
    ]
    uppers = [model.training["upper"] for model in models]
    assert uppers == pytest.approx([uppers[0]] * 3, rel=2e-4)
    assert len({tuple(model.predict(values)) for model in models}) == 1


def test_each_text_on_the_command_line_is_answered(desk, cli):
    path = desk.folder / "m.model"
    train(desk.write("rows.csv", table(["A/x", "B/y"]))).save(path)
    texts = "--text", "class1", "--text", "class0"
    assert cli("predict", path, *texts).out.split() == ["B/y", "A/x"]
    for command in ("predict", "explain"):
        rows = json.loads(cli(command, path, *texts, "--json").out)["rows"]
        assert [row["prediction"] for row in rows] == ["B/y", "A/x"]


def test_a_label_is_printed_in_any_locale(desk, cli, monkeypatch):
    path = desk.folder / "m.model"
    train(desk.write("rows.csv", table(["café", "tea"]))).save(path)
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert cli("predict", path, "--text", "class0").code == 0
    assert out.buffer.getvalue().strip() == rb"caf\xe9"


@pytest.mark.parametrize(
    "words",
    [
        "ingest rows.csv --out a --out b",
        "train rows.csv --out m -C 1 -C 2",
        "train rows.csv --out m --log-format text --log-format json",
        "runs --limit 50 --limit 2",
    ],
)
def test_a_flag_of_one_value_is_refused_twice(cli, capsys, words):
    with pytest.raises(SystemExit, match="2"):
        cli(*words.split())
    assert f"{words.split()[-2]}: takes one value" in capsys.readouterr().err


@pytest.mark.slow
def test_a_model_too_large_for_memory_is_refused_with_its_size(desk):
    wide = " ".join(f"{index}:1" for index in range(1, 2_000_000))
    lines = (f"c{label} {label}:1\n" for label in range(1, 40_000))
    source = desk.write("rows.libsvm", f"c0 {wide}\n" + "".join(lines))
    with pytest.raises(HotdistError, match=r"[\d,.]+ [GT]i?B"):
        train(source)
