"""Turn settings classes into flags, and parsed flags back into settings."""

import argparse
import json
from collections.abc import Collection
from contextlib import AbstractContextManager
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from hotdist.cli.parser import Parser
from hotdist.settings.base import Settings
from hotdist.settings.cluster import ClusterSettings
from hotdist.settings.files import FileSettings
from hotdist.settings.ingest import BatchSettings, SplitSettings
from hotdist.settings.text import FeatureSettings

# The settings that `--help` shows, for each command that has them. `--help-all` shows the rest.
_COMMON = {
    *("text_columns", "number_columns", "label_columns", "id_column", "multi_path", "taxonomy"),
    *("text_features", "encoder", "test_fraction", "side", "scheduler", "workers"),
    *("method", "C", "tol", "metric", "budget_seconds"),
    *("confidence", "precision", "top_k", "probability", "carry_columns", "texts"),
    *("rows", "folds", "features", "node", "levels", "tasks", "splits", "catalog", "cache"),
}
_LONGEST_CHOICES = 20  # characters; longer ones go in the flag's text


def add_settings(
    parser: Parser, settings: type[Settings], title: str, skip: Collection[str] = ()
) -> Any:
    """Add a group with a flag for each field, and return the group."""
    group = parser.add_argument_group(title)
    for name, field in settings.model_fields.items():
        if name not in skip:
            flag = group.add_argument(settings.flag(name), **_flag_options(name, field))
            if name not in _COMMON:
                parser.rare_flags.append(flag)
    return group


def add_reading(parser: Parser, settings: type[BatchSettings], skip: Collection[str] = ()) -> None:
    """Add the flags that say how files become rows, grouped by subject."""
    names = settings.model_fields.keys()
    subjects = {
        "data": FileSettings.model_fields.keys(),
        "labels": set(),
        "features": {*FeatureSettings.model_fields, "scale_numbers"},
        "split": SplitSettings.model_fields.keys(),
        "dataset": {"shards", "keep_parsed"},
    }
    subjects["labels"] = names - set().union(*subjects.values())
    for title, own in subjects.items():
        add_settings(parser, settings, title, skip={*skip, *(names - own)})


def add_cluster(parser: Parser) -> None:
    add_settings(parser, ClusterSettings, "cluster")


def add_output(parser: Parser, writes: str | None = None, required: bool = True) -> None:
    """Add the flags that say how results are shown, and `--out` if the command writes a file."""
    group = parser.add_argument_group("output")
    if writes:
        group.add_argument("--out", required=required, metavar=writes, help="path or URL to write")
        group.add_argument("--overwrite", action="store_true", help="replace an existing output")
    group.add_argument("--json", action="store_true", help="print the result as one JSON object")
    log_format = group.add_argument(
        "--log-format", choices=["text", "json"], default="text", help="of logs, on standard error"
    )
    parser.rare_flags.append(log_format)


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


def given(args: argparse.Namespace, *groups: type[Settings]) -> dict[str, Any]:
    """Return the fields of these settings that the user typed, checked and converted."""
    options: dict[str, Any] = {}
    for settings in groups:
        typed = [name for name in vars(args) if name in settings.model_fields]
        parsed = settings.parse({name: _with_dashes(getattr(args, name)) for name in typed})
        options |= {name: getattr(parsed, name) for name in typed}
    return options


def _with_dashes(value: object) -> object:
    """Mend the value of `--flag=--`, which argparse before Python 3.13 makes an empty list."""
    if not isinstance(value, list):
        return value
    return [_with_dashes(item) for item in value] or "--"


def open_cluster(args: argparse.Namespace) -> AbstractContextManager[Any]:
    from hotdist.execution.dask import connect

    return connect(**given(args, ClusterSettings))
