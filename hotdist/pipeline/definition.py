"""A pipeline file, with `--set`, the environment and the run's date filled in."""

import datetime
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hotdist import storage
from hotdist.errors import InputError
from hotdist.pipeline.records import RunStore, now
from hotdist.settings.documents import (
    SUFFIXES,
    Document,
    documents_in,
    map_texts,
    shipped_folder,
    substitute,
)
from hotdist.settings.pipeline import PipelineSettings
from hotdist.wording import did_you_mean

DEFAULT_OUTPUTS = "hotdist-runs"


@dataclass(frozen=True)
class Pipeline:
    name: str
    date: datetime.date
    store: RunStore
    settings: PipelineSettings


def load_pipeline(
    pipeline: storage.Location,
    overrides: Mapping[str, Any] | None = None,
    date: datetime.date | str | None = None,
) -> Pipeline:
    day = _parse_date(date)
    document = Document.read(_locate(os.fspath(pipeline)))

    def anchor(text: str, key: str) -> str:
        if text.startswith("${") and not text.startswith(("${date}", "${date:")):
            return text  # a path from the environment is relative to the working directory
        # An encoder is a folder, or else a name on the hub.
        is_encoder_folder = key == "ingest.encoder" and os.path.isdir(document.beside(text))
        is_location = key in PipelineSettings.LOCATIONS or is_encoder_folder
        return document.beside(text) if is_location else text

    def fill(text: str, key: str) -> str:
        filled = substitute(text, partial(_look_up, document, key, day))
        if key in PipelineSettings.LOCATIONS and not filled.strip():
            raise document.fault(key, f"'{key}' is empty.")
        return filled

    document.values = map_texts(document.values, anchor)
    for key, value in (overrides or {}).items():
        _override(document, key, value)
    document.values = map_texts(document.values, fill)
    settings = document.parse(PipelineSettings)
    name = settings.name or Path(storage.redact(document.url)).stem
    output = storage.absolute(settings.output or storage.join(DEFAULT_OUTPUTS, name))
    return Pipeline(name, day, RunStore(output), settings)


def open_store(target: str | None, overrides: Mapping[str, Any]) -> RunStore:
    """Return the runs of a pipeline, given as `hotdist run` takes it, by name or by its output."""
    names = storage.list_names(DEFAULT_OUTPUTS)
    if target is None:
        if len(names) != 1:
            found = f" These have runs here: {', '.join(names)}." if names else ""
            raise InputError(f"Name a pipeline, its file or its output folder.{found}")
        target = names[0]
    if not target.endswith(SUFFIXES) and storage.exists(storage.join(target, "runs")):
        return RunStore(storage.absolute(target))
    if target in names and not overrides:
        return RunStore(storage.absolute(storage.join(DEFAULT_OUTPUTS, target)))
    return load_pipeline(target, overrides).store


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Read `key=value` words. Lists, sections and null are written as in YAML."""
    values = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"Expected KEY=VALUE, and got '{assignment}'.")
        is_yaml = text.startswith(("[", "{", "'", '"')) or text == "null"
        values[key] = Document("").load(text, f"--set {key}") if is_yaml else text
    return values


def _parse_date(date: datetime.date | str | None) -> datetime.date:
    try:
        return datetime.date.fromisoformat(date) if isinstance(date, str) else date or now().date()
    except ValueError:
        raise InputError(f"The date '{date}' is not a day written as YYYY-MM-DD.") from None


def _locate(pipeline: str) -> str:
    if storage.attempt("look for", pipeline, lambda filesystem, path: filesystem.isfile(path)):
        return pipeline
    shipped = documents_in(shipped_folder("pipelines"))
    if pipeline not in shipped:
        hint = did_you_mean(pipeline, shipped) or f" These ship: {', '.join(shipped)}."
        raise InputError(f"There is no pipeline file {storage.redact(pipeline)}.{hint}")
    return shipped[pipeline]


def _override(document: Document, key: str, value: Any) -> None:
    *sections, last = key.split(".")
    values = document.values
    for depth, section in enumerate(sections, start=1):
        if not isinstance(values.get(section), dict):
            values[section] = {}
            document.origins[".".join(sections[:depth])] = f"--set {key}"
        values = values[section]
    if value is None:
        values.pop(last, None)
    else:
        values[last] = os.fspath(value) if isinstance(value, os.PathLike) else value
    document.origins[key] = f"--set {key}"


def _look_up(document: Document, key: str, day: datetime.date, expression: str) -> str:
    name, _, date_format = expression.partition(":")
    if name == "date":
        return day.strftime(date_format) if date_format else day.isoformat()
    name, has_default, default = expression.partition(":-")
    # An empty variable counts as unset: `${ROOT}/runs` must not turn into `/runs`.
    if not (os.environ.get(name) or has_default):
        raise document.fault(
            key, f"'{key}' needs the environment variable {name}. Set it, or write ${{{name}:-…}}."
        )
    return os.environ.get(name) or default
