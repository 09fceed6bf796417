"""How labels are written: paths, lists, and the JSON or Python text of lists."""

import ast
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache

from hotdist.io.records import NEXT_ITEM, NEXT_LABEL, NEXT_LEVEL
from hotdist.settings.ingest import ListMeaning
from hotdist.taxonomy import NodePath

NO_SEPARATOR = "none"
# What R, SQL, pandas, JavaScript, spreadsheets and people write for an empty cell.
_MISSING = re.compile(
    r"(?i)[(<#]?(n/?a|n\.a\.|null|nan|(?-i:NaT)|none|nil|blank|missing|undefined)[)>]?|\\N|#\w+[!?]|[-–—?.]+"
)
_ID_FIRST = re.compile(r"\s*(?:(\S+)\s+[-–:]|(\d[\w.-]*?)[:.]?)\s+(?![->→»›/\s])(.+)")
WIDE_ARROW = "＞"  # the `>` of Chinese and Japanese keyboards
_ON, _OFF = ("1", "1.0", "true"), ("0", "0.0", "false", "none")
_NAMING_KEYS = ("path", "name", "label", "title", "value", "id")


class LabelFault(Exception):
    """What is wrong with a label. Whoever knows its file and row makes an `InputError` of it."""


@lru_cache(1 << 14)  # the names near the top recur in every path
def clean_name(name: str) -> str:
    """Undo the differences that nobody can see."""
    visible = name.replace("\ufeff", "").replace("\u200b", "")
    return unicodedata.normalize("NFC", " ".join(visible.split()))


def is_missing_word(name: str) -> bool:
    return bool(_MISSING.fullmatch(name))


def split_id(text: str) -> tuple[str, str] | None:
    """Return the two parts of `11 - Home > Kitchen` or `1111 Oilseed farming`."""
    return (match[1] or match[2], match[3]) if (match := _ID_FIRST.fullmatch(text)) else None


def shown(path: NodePath) -> str:
    """Quote a path, for a message."""
    text = (" > " if any("/" in name for name in path) else "/").join(path)
    return repr(text if len(text) <= 120 else text[:120] + "…")


def single_labels(cells: Iterable[str]) -> Collection[str]:
    """Return the distinct labels and list items of these cells, in order."""
    lists = (cell.replace(NEXT_ITEM, NEXT_LABEL).split(NEXT_LABEL) for cell in cells)
    return dict.fromkeys(label for labels in lists for label in labels)


def infer_separator(cells: Iterable[str]) -> str | None:
    """Return the arrow or slash that makes the labels paths. Beside an arrow, a slash is text."""
    labels = {label.strip() for label in single_labels(cells)} - {""}
    if any(NEXT_LEVEL in label for label in labels):
        return None
    if any(WIDE_ARROW in label for label in labels):
        narrow = infer_separator(label.replace(WIDE_ARROW, ">") for label in labels)
        if narrow == ">":
            return narrow if any(narrow in label for label in labels) else WIDE_ARROW
    if any(" > " in label for label in labels):
        return ">"
    for arrow in (" -> ", " --> ", " => ", " >> ", " &gt; ", " → ", " » ", " › "):
        if any(arrow in label for label in labels):
            return arrow.strip()
    plain = [label for label in labels if "<" not in label]
    arrows = [label for label in plain if " >" not in label and ">" in label.strip(">")]
    slashes = [label for label in plain if "/" in label and "://" not in label]
    if arrows and 2 * len(arrows) >= len(slashes):
        return next(mark for mark in ("->", ">>", ">") if all(mark in label for label in arrows))
    if not slashes:
        return None
    # Among flat names, HIV/AIDS is one more: in a tree, some top node leads to two labels.
    tops = Counter(label.removeprefix("/").partition("/")[0] for label in labels)
    return "/" if len(slashes) == len(labels) or max(tops.values()) > 1 else None


def split_path(label: str, separator: str | None, missing: Collection[str] = ()) -> NodePath:
    """Split a label into its clean names, without the empty levels at its end."""
    if NEXT_LEVEL in label:
        parts = label.split(NEXT_LEVEL)
    elif separator and separator != NO_SEPARATOR and label.strip() not in missing:
        if separator in (">", WIDE_ARROW):
            label, separator = label.replace(WIDE_ARROW, ">"), ">"
        parts = label.strip().removeprefix(separator).split(separator)
    else:
        parts = [label]
    names = [name if (name := clean_name(part)) not in missing else "" for part in parts]
    while names and not names[-1]:
        names.pop()
    if "" in names:
        remedy = "Fill it in."
        if NEXT_LEVEL in label:
            remedy += " If an empty cell repeats the one above it, pass --fill-levels."
        raise LabelFault(
            f"the label {shown(tuple(names))} has an empty level above a filled one. {remedy}"
        )
    return tuple(names)


def infer_lists(cells: Collection[str], separator: str | None, several: bool) -> ListMeaning | None:
    """Tell whether lists are paths or sets: paths only if together they form a tree.

    A path may reuse a name such as `other` under many parents. So unless the user expects
    `several` labels a row, only names that turn up at different depths mark sets.
    """
    if not any(NEXT_ITEM in cell for cell in cells):
        return None
    if any(NEXT_LEVEL in cell for cell in cells):
        return "path"
    if separator and any(separator in cell for cell in cells):
        return "set"
    lists = [[name for name in map(clean_name, cell.split(NEXT_ITEM)) if name] for cell in cells]
    lists = [names for names in lists if names]
    flags = {"0", "1", "0.0", "1.0", "true", "false"}
    if len(set(map(len, lists))) == 1 and all(flags.issuperset(names) for names in lists):
        raise LabelFault(
            "the labels are lists of 0 and 1, which name no label. List the names of each row's "
            "labels, or give each label a 0/1 column. If they are paths, pass --label-lists path."
        )
    longer = [names for names in lists if len(names) > 1]
    if 10 * sum(len({*names}) < len(names) for names in longer) > len(longer):
        return "path"  # positional codes, such as [0, 0, 1]: a set repeats no name
    if several:
        edges = {edge for names in lists for edge in zip(["", *names], names, strict=False)}
        return "set" if len(edges) > len({name for _, name in edges}) else "path"
    shallowest: dict[str, int] = {}
    for depth, name in sorted({place for names in lists for place in enumerate(names)}):
        shallowest.setdefault(name, depth)
    # A real tree may repeat a top name lower down, but seldom; and others more often.
    with_top_below = sum(any(shallowest[x] == 0 for x in {*names} - {names[0]}) for names in longer)
    with_any_below = sum(any(shallowest[x] < at for at, x in enumerate(names)) for names in longer)
    are_sets = 10 * with_top_below > len(longer) or 2 * with_any_below > len(longer)
    return "set" if are_sets else "path"


def unwrap(cell: str, delimiter: str | None) -> str:
    """Give a cell that holds the JSON or Python text of a list or an object its structure."""
    if delimiter:
        cell = cell.replace("\\" + NEXT_LABEL, delimiter)  # an escaped one is part of a name
    if not cell.lstrip().startswith(("[", "{", "(")):
        return cell
    values = [*map(_decode, cell.replace(NEXT_LABEL, delimiter or ",").split(NEXT_ITEM))]
    if all(isinstance(value, str) for value in values):
        return cell
    try:
        return _flatten(values if len(values) > 1 else values[0])
    except RecursionError:
        raise LabelFault("the label is nested too deeply.") from None


def _decode(text: str) -> object:
    """Return the list or object that a text spells in JSON or Python, or else the text."""
    if re.fullmatch(r"\[[\d\s]+\]", text):  # as NumPy prints whole numbers
        return text[1:-1].split()
    try:
        try:
            value = json.loads(text, parse_float=str)
        except ValueError:
            # NumPy prints no commas, and Python would join its strings into one.
            quoted = re.sub(r"""(?<=['"])\s+(?=['"])""", ",", text.strip())
            value = ast.literal_eval(quoted) if "'" in text or '"' in text else text
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text
    return value if isinstance(value, list | tuple | set | dict) else text


def _are_indicators(fields: dict[object, object]) -> bool:
    """Tell whether an object has 0 or 1 for each label, as spaCy's `cats` does."""
    words = [str(value).lower() for value in fields.values()]
    may_be_an_id = len(fields) == 1 or not fields.keys().isdisjoint(_NAMING_KEYS)
    if may_be_an_id and any(word in ("0", "1", "none") for word in words):
        return False
    return all(word in _ON + _OFF for word in words) and not fields.keys() <= {*_NAMING_KEYS}


def _flatten(value: object) -> str:
    """Write a list or an object as a raw label."""
    if isinstance(value, dict) and _are_indicators(value):
        return NEXT_LABEL.join(_flatten(key) for key in value if str(value[key]).lower() in _ON)
    if isinstance(value, dict):
        keys = [key for key in _NAMING_KEYS if key in value] or list(value)
        if len(keys) > 1 and keys[0] not in _NAMING_KEYS:
            raise LabelFault(
                f"the label is an object with the fields {', '.join(map(repr, keys[:6]))}. Name "
                "the one that holds it, as in --label-column COLUMN.FIELD. If each field is a "
                "label, give it the value 0 or 1."
            )
        return _flatten(value[keys[0]]) if keys else ""
    if not isinstance(value, list | tuple | set):
        return "" if value is None else str(value).encode(errors="replace").decode()
    items = [*map(_flatten, value)]
    nested = any(isinstance(item, list | tuple) for item in value) or NEXT_ITEM in "".join(items)
    if nested or isinstance(value, set):
        return NEXT_LABEL.join(item.replace(NEXT_ITEM, NEXT_LEVEL) for item in items)
    return NEXT_ITEM.join(items)
