"""A parser whose flags come from settings classes, and whose help has two sizes."""

import argparse
import json
import re
from collections.abc import Collection
from functools import partial
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from hotdist.settings.base import Settings
from hotdist.settings.cluster import ClusterSettings
from hotdist.settings.files import FileSettings
from hotdist.settings.ingest import BatchSettings, SplitSettings
from hotdist.settings.text import FeatureSettings

# What `--help` shows of the groups below. `--help-all` shows the rest.
_COMMON = {
    *("text", "text_columns", "number_columns", "label_columns", "id_column", "multi_path"),
    *("taxonomy", "text_features", "encoder", "test_fraction", "side", "scheduler", "workers"),
    *("method", "C", "tol", "metric", "budget_seconds", "resume", "rows", "folds", "tasks"),
    *("confidence", "precision", "min_depth", "top_k", "probability"),
    *("carry_columns", "texts", "features"),
    *("node", "levels", "splits", "catalog", "cache", "out", "overwrite", "json"),
}
_GROUPS = (
    *("data", "labels", "features", "split", "dataset"),
    *("training", "audit", "answers", "catalog", "cluster", "output"),
)
_HELP_FLAGS = ("-h", "--help", "--help-all")
_LONGEST_CHOICES = 20  # characters; longer ones go in the flag's text


class Parser(argparse.ArgumentParser):
    """Parses one command. `example` has the words that follow the command's name."""

    commands: Any  # the result of `add_subparsers()`, whose type argparse does not publish

    def __init__(self, example: str, default_action: str | None = None, **options: Any) -> None:
        formatter = partial(argparse.HelpFormatter, max_help_position=26)
        super().__init__(add_help=False, allow_abbrev=False, formatter_class=formatter, **options)
        self.example, self.default_action = example, default_action
        self.groups = {title: self.add_argument_group(title) for title in _GROUPS}
        self.rare_flags: list[argparse.Action] = []
        self.settings: list[type[Settings]] = []
        self.register("action", None, _StoreOnce)
        self.add_argument(*_HELP_FLAGS, action=_ShowHelp, nargs=0, help=argparse.SUPPRESS)

    def add_command(self, usage: str, summary: str, example: str, module: str) -> "Parser":
        """Add a command, whose function is in `COMMANDS` of this package's `module`.

        `usage` has its name and arguments. An `--out` there adds that flag, and `--overwrite`.
        """
        name, *arguments = usage.split()
        usage = " ".join(["%(prog)s", *arguments, "[flags]"])
        parser: Parser = self.commands.add_parser(
            name, help=summary, description=summary, usage=usage, example=example
        )
        parser.set_defaults(module=module, command=name, settings=parser.settings)
        add = partial(parser.add_flag, "output")
        if out := re.search(r"--out (\w+)( \|)?", usage):  # before a bar, it is one of two ways
            add("--out", required=not out[2], metavar=out[1], help="path or URL to write")
            add("--overwrite", action="store_true", help="replace an existing output")
        add("--json", action="store_true", help="print the result as one JSON object")
        add("--log-format", choices=["text", "json"], default="text", help="of standard error")
        return parser

    def add_actions(self, name: str, summary: str, example: str) -> "Parser":
        """Add a command with commands of its own, such as `hotdist runs`."""
        parser: Parser = self.commands.add_parser(
            name, help=summary, description=summary, example=example, default_action="list"
        )
        parser.commands = parser.add_subparsers(title="actions (default: list)", metavar="ACTION")
        return parser

    def add_flag(self, group: str, flag: str, **options: Any) -> None:
        action = self.groups[group].add_argument(flag, **options)
        if action.dest not in _COMMON:
            self.rare_flags.append(action)

    def add_settings(
        self, settings: type[Settings], group: str, skip: Collection[str] = ()
    ) -> None:
        """Add a flag for each field."""
        if settings not in self.settings:
            self.settings.append(settings)
        for name, field in settings.model_fields.items():
            if name not in skip:
                self.add_flag(group, settings.flag(name), **_flag_options(name, field))

    def add_reading(self, settings: type[BatchSettings], skip: Collection[str] = ()) -> None:
        """Add the flags that say how files become rows, grouped by subject."""
        names = settings.model_fields.keys()
        subjects = {
            "data": {*FileSettings.model_fields},
            "features": {*FeatureSettings.model_fields, "scale_numbers"},
            "split": {*SplitSettings.model_fields},
            "dataset": {"shards", "keep_parsed"},
        }
        subjects["labels"] = names - set().union(*subjects.values())
        for group, own in subjects.items():
            self.add_settings(settings, group, skip={*skip, *(names - own)})

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Put the default action in front of words that name none, which argparse cannot do."""
        if self.default_action and not (args and args[0] in (*self.commands.choices, *_HELP_FLAGS)):
            args = [self.default_action, *args]
        return super().parse_known_args(args, namespace)

    def format_help(self) -> str:
        return f"example:\n  {self.prog} {self.example}\n\n{super().format_help()}"


class _ShowHelp(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        hidden = [] if flag == "--help-all" else parser.rare_flags
        for action in hidden:
            action.help = argparse.SUPPRESS
        print(parser.format_help(), end="")
        if hidden:
            print("\n--help-all also lists the flags that are seldom needed.")
        parser.exit()


class _StoreOnce(argparse.Action):
    """Refuse a second use of a flag that takes one value, where argparse would keep the last."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        stored = vars(namespace).setdefault("stored_once", [])
        if self.dest in stored:
            raise argparse.ArgumentError(self, "takes one value, and is given twice")
        stored.append(self.dest)
        setattr(namespace, self.dest, values)


def _flag_options(name: str, field: FieldInfo) -> dict[str, Any]:
    """Return the arguments of `add_argument` for a field. A flag that is not typed sets nothing."""
    kinds = _alternatives(field.annotation)
    text = (field.description or "").replace("%", "%%")
    options: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
    if kinds == [bool]:
        is_off = field.default is False
        options = {"action": "store_true" if is_off else argparse.BooleanOptionalAction}
    elif get_origin(kinds[0]) in (list, tuple):
        options = {"action": "append", "metavar": "NAME"}
    elif any(get_origin(kind) is dict for kind in kinds):
        options = {"type": _object_or_word, "metavar": "VALUE"}
    elif len(kinds) == 1 and get_origin(kinds[0]) is Literal:
        choices = get_args(kinds[0])
        options = {"choices": choices}
        if len("".join(choices)) > _LONGEST_CHOICES:
            options["metavar"] = "NAME"
            text += f". One of {', '.join(choices)}"
    elif kinds[0] in (int, float):
        options = {"metavar": "N" if kinds[0] is int else "X"}
    return {"dest": name, "default": argparse.SUPPRESS, "help": text + _default(field), **options}


def _default(field: FieldInfo) -> str:
    if field.default is None or field.default is False or field.default == []:
        return ""
    return f" (default: {'on' if field.default is True else field.default})"


def _alternatives(annotation: Any) -> list[Any]:
    """Return the types that a field may have, other than None."""
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return [kind for kind in kinds if kind is not NoneType]


def _object_or_word(text: str) -> Any:
    return json.loads(text) if text.lstrip().startswith("{") else text


def typed_settings(args: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the command's own options that the user typed, and the cluster's, both checked."""
    own: dict[str, Any] = {}
    cluster: dict[str, Any] = {}
    for settings in args.settings:
        typed = [name for name in vars(args) if name in settings.model_fields]
        parsed = settings.parse({name: _with_dashes(getattr(args, name)) for name in typed})
        options = cluster if settings is ClusterSettings else own
        options.update({name: getattr(parsed, name) for name in typed})
    return own, cluster


def _with_dashes(value: object) -> object:
    """Mend the value of `--flag=--`, which argparse before Python 3.13 makes an empty list."""
    if not isinstance(value, list):
        return value
    return [_with_dashes(item) for item in value] or "--"
