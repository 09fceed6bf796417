"""Taxonomies as JSON or YAML: records that amount to a table, lists, or nested nodes."""

from collections.abc import Iterator, Mapping
from typing import TypeGuard

from hotdist.io.label_text import clean_name, infer_separator
from hotdist.io.records import NEXT_LEVEL
from hotdist.io.tables.names import listing
from hotdist.io.taxonomy_files.columns import PARENT, PATH, snake_case
from hotdist.io.taxonomy_files.nested import (
    CHILDREN,
    Record,
    are_records,
    node_of,
    read_nested,
    text_of,
)
from hotdist.io.taxonomy_files.outline import Outline, Stated, split_paths
from hotdist.io.taxonomy_files.tables import read_headed

_WRAPPERS = ("categories", "nodes", "items", "data", "results", "taxonomy")
_OWN_FIELDS = ("fields", "attributes")  # where Django and JSON:API put all but the id
_MOST_WRAPPERS = 3


def read_document(document: object, stated: Stated) -> Outline:
    document = _unwrapped(document, stated)
    if _are_names(document):
        lines = enumerate(document, start=1)
        return Outline(split_paths(lines, stated.separator or infer_separator(document)))
    if isinstance(document, list) and all(map(_are_names, document)):
        return Outline(split_paths(enumerate(map(NEXT_LEVEL.join, document), start=1), None))
    if (records := _as_records(document)) and _are_a_table(records, stated):
        return _read_records(records, stated)
    if are_records(document) and _have_unknown_fields(document, stated):
        return _read_records(document, stated)
    if isinstance(document, dict) and "children" not in document:
        return _read_mapping(document, stated) or read_nested(document, stated)
    return read_nested(document, stated)


def _unwrapped(document: object, stated: Stated) -> object:
    """Take the nodes out of an envelope such as `{"version": 2, "categories": […]}`."""
    if not isinstance(document, dict):
        return document
    if are_records(document.get("links", document.get("edges"))) and "nodes" in document:
        raise ValueError("a graph of nodes and links is not read. Export it as parent,child.")
    inside = [*_lists_of_records(document, _MOST_WRAPPERS)]
    if len(inside) != 1:
        return document
    ((key, records),) = inside
    lone = sum(isinstance(value, list | dict) for value in document.values()) == 1
    is_envelope = "name" not in document and key in _WRAPPERS and (lone or key in document)
    return records if is_envelope or _are_a_table(records, stated) else document


def _lists_of_records(mapping: Record, depth: int) -> Iterator[tuple[str, list[Record]]]:
    for key, value in mapping.items():
        if are_records(value):
            yield key, value
        elif isinstance(value, dict) and depth > 1:
            yield from _lists_of_records(value, depth - 1)


def _are_names(value: object) -> TypeGuard[list[str]]:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _as_records(document: object) -> list[Record]:
    """Also take records that are keyed by their ids, and the columns that pandas writes."""
    if not isinstance(document, dict):
        return document if are_records(document) else []
    columns = [dict(enumerate(one)) if isinstance(one, list) else one for one in document.values()]
    if not are_records(columns):
        return []
    keys = [*map(snake_case, document)]
    if any(map(PARENT.fullmatch, keys)) and all(one.keys() == columns[0].keys() for one in columns):
        named = [*zip(document, columns, strict=True)]
        return [{name: column[row] for name, column in named} for row in columns[0]]
    keyed = are_records([*document.values()])
    return [{"id": key} | record for key, record in document.items()] if keyed else []


def _fields(record: Record) -> Record:
    inner = next((one for key in _OWN_FIELDS if isinstance(one := record.get(key), dict)), {})
    return inner | record


def _are_a_table(records: list[Record], stated: Stated) -> bool:
    """Whether the records name their parents or paths, and do not hold their children."""
    records = [*map(_fields, records)]
    keys = {key: snake_case(key) for key in {key for record in records for key in record}}
    fields = [(keys[key], value) for record in records for key, value in record.items()]
    third = snake_case([*(stated.columns or "").split(","), "", ""][2])
    if any(are_records(one) and (CHILDREN.fullmatch(key) or key == third) for key, one in fields):
        return False
    return bool(stated.columns) or any(
        value
        and value != "null"
        and (PARENT.fullmatch(key) or (PATH.fullmatch(key) and not are_records(value)))
        for key, value in fields
    )


def _have_unknown_fields(records: list[Record], stated: Stated) -> bool:
    """Keys that every record repeats are fields, and not the names of nodes."""
    shared = set(records[0]).intersection(*records)
    return len(records) > 1 and len(shared) > 1 and not node_of(records[0], stated)


def _read_records(records: list[Record], stated: Stated) -> Outline:
    records = [one for record in records for one in _by_parent(_fields(record))]
    keys = list(dict.fromkeys(key for record in records for key in record))

    def cell(value: object) -> str:
        return " > ".join(map(clean_name, value)) if _are_names(value) else text_of(value)

    cells = [[cell(record.get(key)) for key in keys] for record in records]
    if outline := read_headed([*enumerate([keys, *cells])], stated, titles=False):
        return outline
    raise ValueError(
        f"cannot tell what its fields {listing(keys)} are. Name them with --taxonomy-columns "
        "ID,NAME,PARENT, or ID,NAME,CHILDREN if nodes are nested. ID or NAME may be empty."
    )


def _by_parent(record: Record) -> list[Record]:
    """Repeat a record that lists its parents, once for each."""
    for key, value in record.items():
        if isinstance(value, list) and PARENT.fullmatch(snake_case(key)):
            return [record | {key: parent} for parent in value or [None]]
    return [record]


def _read_mapping(mapping: Mapping[str, object], stated: Stated) -> Outline | None:
    """Read each parent's children, each child's parent, or each id's path or name."""
    lists = {name: below or [] for name, below in mapping.items()}
    if all(map(_are_names, lists.values())):
        edges = [(name, one) for name, below in lists.items() if _are_names(below) for one in below]
        if any(child in lists and child != name for name, child in edges):
            edges += [("", name) for name in lists]
            return Outline([(clean_name(a), clean_name(b)) for a, b in edges], are_edges=True)
    if any(isinstance(value, list | dict | bool) for value in mapping.values()):
        return None
    keys, texts = [*map(clean_name, mapping)], [*map(text_of, mapping.values())]
    filled = [*filter(None, texts)]
    if stated.codes:
        return Outline([(key,) for key in keys], titles=texts)
    if (between := stated.separator or infer_separator(filled)) and between in "".join(filled):
        return Outline(split_paths(enumerate(texts, start=1), between), ids=keys)
    if len({*filled}) < len(filled):  # only a parent is named twice
        return Outline([*zip(texts, keys, strict=True)], are_edges=True)
    return None
