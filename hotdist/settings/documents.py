"""The YAML that people write, pipeline files and catalog entries, read into settings classes."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import yaml

from hotdist import storage
from hotdist.errors import InputError
from hotdist.settings.base import Settings
from hotdist.wording import did_you_mean

Schema = TypeVar("Schema", bound=Settings)

MAX_VALUES = 200_000
MAX_NESTING = 16
SUFFIXES = (".yaml", ".yml")


def shipped_folder(name: str) -> Path:
    """Return a folder that a wheel holds inside the package, and a checkout beside it."""
    package = Path(__file__).resolve().parent.parent
    return package / "shipped" / name if (package / "shipped").is_dir() else package.parent / name


def documents_in(folder: storage.Location) -> dict[str, str]:
    """Return the address of each YAML file in a folder, by its name without the suffix."""
    names = (name for name in storage.list_names(folder) if name.endswith(SUFFIXES))
    return {Path(name).stem: storage.join(folder, name) for name in names}


@dataclass
class Document:
    """Values as typed: every scalar stays text, such as `no` or `01`, until a field converts it."""

    url: str
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # of each dotted key, for messages

    @classmethod
    def read(cls, url: storage.Location) -> "Document":
        document = cls(storage.absolute(url))
        values = document.load(storage.read_bytes(url), storage.redact(url))
        if not isinstance(values, dict):
            raise InputError(f"{storage.redact(url)} must hold 'key: value' lines.")
        document.values = values
        return document

    def load(self, text: str | bytes, origin: str) -> Any:
        try:
            root = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(
                f"{origin}, line {line}: not valid YAML: {error.problem}. Use plain spaces, not "
                "tabs or no-break ones, and quote a value that holds ': ' or starts with a mark "
                "such as '*', '>', '|', ',' or '-'."
            ) from None
        except yaml.YAMLError as error:
            raise InputError(f"{origin} is not UTF-8 text: {str(error).splitlines()[0]}.") from None
        except RecursionError:
            raise InputError(f"{origin} nests deeper than {MAX_NESTING} levels.") from None
        return root and self._plain(root, (), origin, iter(range(MAX_VALUES)))

    def _plain(
        self, node: yaml.Node, keys: tuple[str, ...], origin: str, allowance: Iterator[int]
    ) -> Any:
        if len(keys) > MAX_NESTING or next(allowance, None) is None:  # aliases multiply values
            raise InputError(
                f"{origin} is past the limit of {MAX_VALUES:,} values in {MAX_NESTING} levels."
            )
        if isinstance(node, yaml.ScalarNode):
            if node.style in (">", "|") and not node.value:
                raise InputError(
                    f"{origin}, line {node.start_mark.line + 1}: in YAML a bare {node.style} "
                    f"begins a block of text. To mean the mark itself, quote it: '{node.style}'."
                )
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            items = enumerate(node.value)
            return [self._plain(item, (*keys, str(i)), origin, allowance) for i, item in items]
        mapping = {}
        for key_node, value_node in node.value:
            key = str(key_node.value)
            dotted, place = ".".join((*keys, key)), f"{origin}, line {key_node.start_mark.line + 1}"
            if key in mapping:
                raise InputError(f"{place}: '{dotted}' is given twice. Keep one.")
            self.origins[dotted] = place
            mapping[key] = self._plain(value_node, (*keys, key), origin, allowance)
        return mapping

    def beside(self, location: str) -> str:
        """Resolve a location that is relative to this file."""
        if "://" in location or os.path.isabs(location) or location.startswith("~"):
            return location
        return storage.join(os.path.dirname(self.url), location)

    def fault(self, key: str, message: str) -> InputError:
        while key and key not in self.origins:
            key = key.rpartition(".")[0]
        return InputError(f"{self.origins.get(key, storage.redact(self.url))}: {message}")

    def parse(self, schema: type[Schema]) -> Schema:
        values = self._fit(schema, self.values, "", schema)
        try:
            return schema.parse(values)
        except InputError as error:
            raise self.fault(error.setting, str(error)) from None

    def _fit(self, annotation: Any, value: Any, key: str, root: type[Settings]) -> Any:
        """Refuse unknown keys. A list may be one value, a choice in any case, a section empty."""
        kind = _main_type(annotation)
        if isinstance(value, dict) and kind is bool:  # `report` takes true or a section
            kind = next(filter(_is_section, get_args(annotation)), kind)
        items = value if isinstance(value, list) else [value]
        if get_origin(kind) in (list, tuple) and None in items:
            raise self.fault(
                key,
                f"'{key}' has an empty value, as YAML reads a bare NULL, null or ~. To mean the "
                "word itself, quote it: 'NULL'.",
            )
        if get_origin(kind) is Literal and isinstance(value, str):
            return value.lower() if value.lower() in get_args(kind) else value
        if get_origin(kind) in (list, tuple) and isinstance(value, str):
            return [value]
        if get_origin(kind) is dict and isinstance(value, dict):
            inner = get_args(kind)[1]
            return {name: self._fit(inner, value[name], f"{key}.{name}", root) for name in value}
        if not _is_section(kind):
            return value
        if not isinstance(value, dict | None):
            example = next(iter(kind.model_fields))
            raise self.fault(key, f"'{key}' is a section, with keys such as '{example}' under it.")
        fitted = {}
        for name, item in (value or {}).items():
            dotted = f"{key}.{name}".lstrip(".")
            if name not in kind.model_fields:
                raise self.fault(dotted, f"Unknown key '{dotted}'.{_advice(name, key, kind, root)}")
            fitted[name] = self._fit(kind.model_fields[name].annotation, item, dotted, root)
        return fitted


def _main_type(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) in (Union, UnionType) else annotation


def _is_section(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Settings)


def _advice(name: str, key: str, section: type[Settings], root: type[Settings]) -> str:
    """Name the same key in another section, else the nearest keys here, else all of them."""
    homes = [name] if name in root.model_fields else []
    for other, definition in root.model_fields.items():
        kind = _main_type(definition.annotation)
        if _is_section(kind) and name in kind.model_fields:
            homes.append(f"{other}.{name}")
    if homes:
        return f" Did you mean {' or '.join(map(repr, homes))}?"
    known = list(section.model_fields)
    return did_you_mean(name, known) or f" The keys of {key or 'the file'}: {', '.join(known)}."


def map_texts(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """Return nested values with `change(text, dotted key)` in place of each text."""
    if isinstance(value, Mapping):
        return {name: map_texts(value[name], change, f"{key}.{name}".lstrip(".")) for name in value}
    if isinstance(value, list | tuple):
        return [map_texts(item, change, key) for item in value]
    return change(value, key) if isinstance(value, str) else value


def substitute(text: str, lookup: Callable[[str], str]) -> str:
    """Replace each `${expression}` by `lookup(expression)`. `$${` is a literal `${`."""
    return re.sub(r"\$\$\{|\$\{([^}]*)\}", lambda m: "${" if m[1] is None else lookup(m[1]), text)
