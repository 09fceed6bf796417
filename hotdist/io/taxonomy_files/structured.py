"""Taxonomies as JSON or YAML: records that amount to a table, lists, or nested nodes."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple, TypeGuard

from hotdist.io.label_text import clean_name, infer_separator
from hotdist.io.records import NEXT_LEVEL
from hotdist.io.tables.names import listing
from hotdist.io.tables.nested import JsonObject, are_records, record_lists
from hotdist.io.taxonomy_files.outline import Outline, Stated, split_paths
from hotdist.io.taxonomy_files.tables import ID, NAME, PARENT, PATH, read_headed, snake_case
from hotdist.taxonomy import MAX_DEPTH, MAX_NODES

_WRAPPERS = ("categories", "nodes", "items", "data", "results", "taxonomy")
_OWN_FIELDS = ("fields", "attributes")  # where Django and JSON:API put all but the id
_MOST_WRAPPERS = 3
CHILDREN = re.compile(
    r"child(ren|s)?(_\w+)?|subs|sub_?(categor|class|topic|group)\w*|categories|nodes|items|narrower"
)
_FIELD_WORDS = {"id", "name", "parent", "parent_id", "children", "version"}
_EXPORT = "export the taxonomy as records of id, name and parent_id."


def read_structured(document: object, stated: Stated) -> Outline:
    """Tell the form of a parsed document, and read it."""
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
    inside = [*record_lists(document, _MOST_WRAPPERS)]
    if len(inside) != 1:
        return document
    (*_, key), records = inside[0]
    lone = sum(isinstance(value, list | dict) for value in document.values()) == 1
    is_envelope = "name" not in document and key in _WRAPPERS and (lone or key in document)
    return records if is_envelope or _are_a_table(records, stated) else document


def _are_names(value: object) -> TypeGuard[list[str]]:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _as_records(document: object) -> list[JsonObject]:
    """Return a document's records: listed, keyed by their ids, or as the columns of pandas."""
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


def _fields(record: JsonObject) -> JsonObject:
    """Return a record with the fields that some frameworks keep one level down."""
    inner = next((one for key in _OWN_FIELDS if isinstance(one := record.get(key), dict)), {})
    return inner | record


def _are_a_table(records: list[JsonObject], stated: Stated) -> bool:
    """Tell whether the records name their parents or paths, and do not hold their children."""
    records = [*map(_fields, records)]
    keys = {key: snake_case(key) for key in {key for record in records for key in record}}
    fields = [(keys[key], value) for record in records for key, value in record.items()]
    children = snake_case(stated.roles[2])
    if any(are_records(x) and (CHILDREN.fullmatch(key) or key == children) for key, x in fields):
        return False
    return bool(stated.columns) or any(
        value
        and value != "null"
        and (PARENT.fullmatch(key) or (PATH.fullmatch(key) and not are_records(value)))
        for key, value in fields
    )


def _have_unknown_fields(records: list[JsonObject], stated: Stated) -> bool:
    """Tell whether all records repeat some keys, which are then fields and not nodes."""
    shared = set(records[0]).intersection(*records)
    return len(records) > 1 and len(shared) > 1 and not node_of(records[0], stated)


def _read_records(records: list[JsonObject], stated: Stated) -> Outline:
    records = [one for record in records for one in _by_parent(_fields(record))]
    keys = list(dict.fromkeys(key for record in records for key in record))

    def cell(value: object) -> str:
        return " > ".join(map(clean_name, value)) if _are_names(value) else text_of(value)

    cells = [[cell(record.get(key)) for key in keys] for record in records]
    if outline := read_headed([*enumerate([keys, *cells])], stated, may_have_title=False):
        return outline
    raise ValueError(
        f"cannot tell what its fields {listing(keys)} are. Name them with --taxonomy-columns "
        "ID,NAME,PARENT, or ID,NAME,CHILDREN if nodes are nested. ID or NAME may be empty."
    )


def _by_parent(record: JsonObject) -> list[JsonObject]:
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


class Node(NamedTuple):
    name: str
    code: str = ""
    description: str = ""


def text_of(value: object) -> str:
    """Return a value's text. An object stands for its id, name, English text or only field."""
    if isinstance(value, dict):
        keys = [*value] if len(value) == 1 else [x for x in ("id", "name", "en") if x in value]
        value = value[keys[0]] if keys else None
    return clean_name(value) if isinstance(value, str) and value not in ("null", "~") else ""


def node_of(record: JsonObject, stated: Stated) -> Node | None:
    """Return the node that a mapping describes, unless its keys are themselves nodes."""
    texts = {snake_case(key): text_of(one) for key, one in record.items() if isinstance(one, str)}
    own = {key: text for key, text in texts.items() if text and not PARENT.fullmatch(key)}
    if stated.columns:
        code, title = (own.get(snake_case(key), "") for key in stated.roles[:2])
        return Node(title or code, code, own.get("description", "")) if code or title else None
    title, code = (next((own[k] for k in own if like.fullmatch(k)), "") for like in (NAME, ID))
    has_children = any(map(CHILDREN.fullmatch, map(snake_case, record)))
    is_node = (
        "name" in own
        or has_children
        or (code and title)
        or [*record] in (["title"], ["label"], ["text"])
    )
    name = own.get("name") or title or code
    return Node(name, own.get("id", code), own.get("description", "")) if is_node and name else None


def read_nested(document: object, stated: Stated) -> Outline:
    """Read nodes that hold their children, as lists, objects or the values of their names."""
    # YAML aliases can multiply a small file without end.
    visits = list(islice(_walk(document, (), stated), 4 * MAX_NODES + 1))
    if len(visits) > 4 * MAX_NODES:
        raise ValueError(f"it has more than {MAX_NODES:,} nodes.")
    chains = [chain for chain in dict.fromkeys(visits) if chain]
    nodes = [chain[-1] for chain in chains]
    descriptions = [node.description for node in nodes]
    tops = {chain[0].code for chain in chains}
    seconds = (chain[1].code or chain[1].name for chain in chains if len(chain) == 2)
    if "" not in tops and not tops.isdisjoint(seconds):
        # Every node has a record at the top, and the nested ones only refer to those.
        keys = (["", *(node.code or node.name for node in chain)] for chain in chains)
        edges, names = [tuple(chain[-2:]) for chain in keys], [node.name for node in nodes]
        return Outline(edges, are_edges=True, titles=names, descriptions=descriptions)
    paths = [tuple(node.name for node in chain) for chain in chains]
    outline = Outline(paths, descriptions=descriptions, ids=[node.code for node in nodes])
    if are_records(document) and all(len(path) == 1 for path in paths):
        for key in sorted({key for one in document for key in one if are_records(one[key])}):
            outline.doubts.append(
                f"{key!r} is not read. If it holds a node's children, name the fields with "
                f"--taxonomy-columns ID,NAME,{key}."
            )
    if fields := _FIELD_WORDS.intersection(path[-2] for path in paths if len(path) > 1):
        outline.doubts.append(
            f"{min(fields)!r} would be read as a node. If it is a field, {_EXPORT}"
        )
    return outline


def _walk(value: object, above: tuple[Node, ...], stated: Stated) -> Iterator[tuple[Node, ...]]:
    """Yield the nodes on the way to every place in the document."""
    if len(above) > MAX_DEPTH:
        raise ValueError(f"{above[-1].name!r} is more than {MAX_DEPTH} levels deep.")
    yield above
    if isinstance(value, list):
        for item in value:
            yield from _walk(item, above, stated)
    elif isinstance(value, dict) and (node := node_of(value, stated)):
        if not above and are_records(trail := value.get("path")):
            steps = (node_of(step, stated) for step in trail)
            above = tuple(step for step in steps if step and step[:2] != node[:2])
        children = snake_case(stated.roles[2])
        below = [
            inner
            for key, inner in value.items()
            if isinstance(inner, list | dict)
            and (snake_case(key) == children or CHILDREN.fullmatch(snake_case(key)))
        ]
        yield from _walk(below, (*above, node), stated)
    elif isinstance(value, dict):
        for name, inner in value.items():
            if not clean_name(name):
                raise ValueError("a name is empty.")
            yield from _walk(inner, (*above, Node(clean_name(name))), stated)
    elif isinstance(value, bool):
        raise ValueError(f"{json.dumps(value)} is not a name. Put it in quotes, or {_EXPORT}")
    elif name := text_of(value):
        yield (*above, Node(name))
