"""Turn settings classes into flags, and parsed flags back into settings."""

import argparse
import json
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from hotdist.settings.base import Settings
from hotdist.settings.cluster import ClusterSettings

Commands = Any  # argparse does not publish the type of `add_subparsers()`


class Parser(argparse.ArgumentParser):
    """Refuses a second use of a flag that takes one value, where argparse would keep the last."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _StoreOnce)


class _StoreOnce(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        stored = vars(namespace).setdefault("stored_once", [])
        if self.dest in stored:
            raise argparse.ArgumentError(self, "takes one value, and is given twice")
        stored.append(self.dest)
        setattr(namespace, self.dest, values)


def add_command(
    commands: Commands, name: str, summary: str, run: Callable[[argparse.Namespace], int | None]
) -> argparse.ArgumentParser:
    """Add a command with the flags that every command takes."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, allow_abbrev=False
    )
    parser.set_defaults(run=run)
    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print the result as one JSON object")
    output.add_argument(
        "--log-format", choices=["text", "json"], default="text", help="of logs, on standard error"
    )
    add_settings(parser, ClusterSettings, "cluster")
    return parser


def add_output(parser: argparse.ArgumentParser, metavar: str, required: bool = True) -> None:
    parser.add_argument("--out", required=required, metavar=metavar, help="path or URL to write")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output")


def add_settings(
    parser: argparse.ArgumentParser,
    settings: type[Settings],
    title: str,
    skip: Collection[str] = (),
) -> None:
    """Add a flag for each field."""
    group = parser.add_argument_group(title)
    for name, field in settings.model_fields.items():
        if name in skip:
            continue
        kinds = _alternatives(field.annotation)
        text = (field.description or "").replace("%", "%%")
        if field.default not in (None, [], ()) or field.default is True:
            shown = {True: "on", False: "off"}[field.default] if kinds == [bool] else field.default
            text += f" (default: {shown})"
        options: dict[str, Any] = {"dest": name, "default": argparse.SUPPRESS, "help": text}
        if kinds == [bool]:
            only_on = field.default is False
            options["action"] = "store_true" if only_on else argparse.BooleanOptionalAction
        elif get_origin(kinds[0]) in (list, tuple):
            options |= {"action": "append", "metavar": "NAME"}
        elif any(get_origin(kind) is dict for kind in kinds):
            options |= {"type": _object_or_word, "metavar": "VALUE"}
        elif len(kinds) == 1 and get_origin(kinds[0]) is Literal:
            options["choices"] = get_args(kinds[0])
        else:
            options["metavar"] = {int: "N", float: "X"}.get(
                kinds[0], name.rpartition("_")[2].upper()
            )
        group.add_argument(settings.flag(name), **options)


def _alternatives(annotation: Any) -> list[Any]:
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return [kind for kind in kinds if kind is not NoneType]


def _object_or_word(text: str) -> Any:
    return json.loads(text) if text.lstrip().startswith("{") else text


def given(args: argparse.Namespace, settings: type[Settings]) -> dict[str, Any]:
    """Return the fields of `settings` that the user typed, checked and converted."""
    typed = {name: value for name, value in vars(args).items() if name in settings.model_fields}
    parsed = settings.parse({name: _with_dashes(value) for name, value in typed.items()})
    return {name: getattr(parsed, name) for name in typed}


def _with_dashes(value: object) -> object:
    """Before Python 3.13, argparse turns the value of `--flag=--` into an empty list."""
    return ([*map(_with_dashes, value)] or "--") if isinstance(value, list) else value


def open_cluster(args: argparse.Namespace) -> AbstractContextManager[Any]:
    from hotdist.execution.dask import connect

    return connect(**given(args, ClusterSettings))
