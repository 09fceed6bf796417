"""Every command's help is short, and its example is a command that parses."""

import re
import shlex
from importlib import import_module

import pytest

from hotdist.cli import build_parser
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.training import TrainSettings

COMMANDS = [
    *("ingest", "train", "tune", "predict", "explain", "evaluate", "calibrate", "report"),
    *("inspect", "audit", "rename", "run", "reproduce"),
    *(f"runs {action}" for action in ("list", "show", "compare", "rollback", "prune")),
    *(f"catalog {action}" for action in ("list", "show", "fetch", "verify")),
]


@pytest.fixture
def help_of(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def show(command, flag="--help"):
        with pytest.raises(SystemExit) as ended:
            build_parser().parse_args([*command.split(), flag])
        assert ended.value.code == 0
        return capsys.readouterr().out

    return show


def flags_in(text):
    return re.findall(r"^  (--?[\w-]+)", text, re.MULTILINE)


@pytest.mark.parametrize("command", ["", "runs", "catalog", "compile", *COMMANDS])
def test_help_is_short_and_begins_with_an_example_that_parses(help_of, command):
    text = help_of(command)
    assert len(text.splitlines()) <= 60
    heading, *examples = text.partition("\n\n")[0].splitlines()
    assert heading == "example:"
    assert examples
    for example in examples:
        assert example.startswith(f"  hotdist {command}")
        args = build_parser().parse_args(shlex.split(example)[1:])
        assert callable(import_module(f"hotdist.cli.{args.module}").COMMANDS[args.command])


@pytest.mark.parametrize("command", COMMANDS)
def test_help_all_has_the_rest(help_of, command):
    short = help_of(command)
    assert "--help-all" in short
    assert set(flags_in(short)) < set(flags_in(help_of(command, "--help-all")))


def test_train_lists_its_data_first_and_hides_no_flag_from_help_all(help_of):
    flags = flags_in(help_of("train"))
    assert flags.index("--label-column") < flags.index("--taxonomy") < flags.index("--method")
    groups = (TrainSettings, IngestSettings)
    known = {group.flag(name) for group in groups for name in group.model_fields}
    assert known - set(flags_in(help_of("train", "--help-all"))) == {"--keep-parsed"}


@pytest.mark.parametrize(
    ("words", "flag"),
    [
        ("inspect m", "--workers 2"),
        ("rename m --label-map f --out n", "--scheduler tcp://x"),
        ("runs show", "--workers 2"),
        ("catalog fetch 20news", "--workers 2"),
        ("catalog verify 20news", "--mirror folder"),
        ("predict m --text a", "--label-column label"),
        ("explain m --text a", "--multi-path keep"),
    ],
)
def test_a_flag_that_would_be_ignored_is_not_offered(capsys, words, flag):
    build_parser().parse_args(words.split())
    with pytest.raises(SystemExit):
        build_parser().parse_args([*words.split(), *flag.split()])
    assert f"unrecognized arguments: {flag.split()[0]}" in capsys.readouterr().err
