"""Taxonomies as JSON or YAML in which each node holds its children."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, TypeGuard

from hotdist.io.label_text import clean_name
from hotdist.io.taxonomy_files.columns import ID, NAME, PARENT, snake_case
from hotdist.io.taxonomy_files.outline import Outline, Stated
from hotdist.taxonomy import MAX_DEPTH, MAX_NODES

CHILDREN = re.compile(
    r"child(ren|s)?(_\w+)?|subs|sub_?(categor|class|topic|group)\w*|categories|nodes|items|narrower"
)
_FIELD_WORDS = {"id", "name", "parent", "parent_id", "children", "version"}
_EXPORT = "export the taxonomy as records of id, name and parent_id."

Record = dict[str, object]


class Node(NamedTuple):
    name: str
    code: str = ""
    description: str = ""


def are_records(value: object) -> TypeGuard[list[Record]]:
    return isinstance(value, list) and bool(value) and all(isinstance(one, dict) for one in value)


def text_of(value: object) -> str:
    """An object stands for its id, its name, its English text or its only field."""
    if isinstance(value, dict):
        keys = [key for key in ("id", "name", "en") if key in value] or [*value][: len(value) == 1]
        value = value[keys[0]] if keys else None
    return clean_name(value) if isinstance(value, str) and value not in ("null", "~") else ""


def node_of(record: Record, stated: Stated) -> Node | None:
    """Return the node that a mapping describes, unless its keys are themselves nodes."""
    texts = {snake_case(key): text_of(one) for key, one in record.items() if isinstance(one, str)}
    own = {key: text for key, text in texts.items() if text and not PARENT.fullmatch(key)}
    if stated.columns:
        code, title = (own.get(key, "") for key in _stated_keys(stated)[:2])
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


def _stated_keys(stated: Stated) -> list[str]:
    """The third is then the field that holds the children."""
    return [*map(snake_case, (stated.columns or "").split(",")), "", ""][:3]


def read_nested(document: object, stated: Stated) -> Outline:
    # YAML aliases can multiply a small file without end.
    visits = list(islice(_walk(document, (), stated), 4 * MAX_NODES + 1))
    if len(visits) > 4 * MAX_NODES:
        raise ValueError(f"it has more than {MAX_NODES:,} nodes.")
    chains = [chain for chain in dict.fromkeys(visits) if chain]
    names, ids, descriptions = ([chain[-1][field] for chain in chains] for field in range(3))
    tops = {chain[0].code for chain in chains}
    seconds = (chain[1].code or chain[1].name for chain in chains if len(chain) == 2)
    if "" not in tops and not tops.isdisjoint(seconds):
        # Every node has a record at the top, and the nested ones only refer to those.
        keys = (["", *(node.code or node.name for node in chain)] for chain in chains)
        return Outline([tuple(chain[-2:]) for chain in keys], True, names, descriptions)
    paths = [tuple(node.name for node in chain) for chain in chains]
    outline = Outline(paths, descriptions=descriptions, ids=ids)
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
        third = _stated_keys(stated)[2]
        below = [
            inner
            for key, inner in value.items()
            if isinstance(inner, list | dict)
            and (snake_case(key) == third or CHILDREN.fullmatch(snake_case(key)))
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
