"""What the names of columns usually mean."""

import re
from collections.abc import Sequence
from functools import lru_cache

from hotdist.io.conventions import fold
from hotdist.wording import listed

TEXT = re.compile(
    r"(\w+_)?(text|title|description)|((product|item)_)?name|body(_\(?html\)?)?|subject|content"
    r"|summary|message|query|question|sentence|utterance|document|abstract|headline|review|comment"
    r"|product|ticket"
)
LABEL = re.compile(r"(labels?|category|categories|class|topics?)(_path|_name)?|path|target|y")
QUALIFIED_LABEL = re.compile(
    r"\w+_(labels?|category|categories|class)(_path|_name|_tree|_code)?|code|cats"
)
ID = re.compile(r"id|sku|uid|uuid|\w+_id")
WEIGHT = re.compile(r"(sample|row)_weight")
INDEX = re.compile(r"|index|unnamed:_0|_index_level_0_")  # what data frames write
_LEVEL = re.compile(r"((?:label|category|class)_)?(level|lvl|l|cat|category|class|label)_?(\d\d?)")
_SUBLEVEL = re.compile(r"(?:main_?|top_?|parent_?|(?:sub_?)*)(category|class|topic|label)")


@lru_cache(4096)
def is_familiar(name: str) -> bool:
    """Tell whether a folded name is a usual one for a text, a label, an id or a weight."""
    return any(pattern.fullmatch(name) for pattern in (TEXT, LABEL, _LEVEL, _SUBLEVEL, ID, WEIGHT))


def level_columns(names: Sequence[str]) -> list[list[str]]:
    """Return each series such as `level1, level2` or `category, subcategory`, top first."""
    numbered: dict[str, dict[int, str]] = {}
    for name in names:
        if parts := _LEVEL.fullmatch(fold(name)):
            numbered.setdefault(f"{parts[1]}{parts[2]}", {})[int(parts[3])] = name
    series = [[levels[depth] for depth in sorted(levels)] for levels in numbered.values()]
    worded = [name for name in names if _SUBLEVEL.fullmatch(fold(name))]
    for word in ("category", "class", "topic", "label"):
        levels = [name for name in worded if fold(name).endswith(word)]
        if len(levels) > 1:
            levels.sort(key=lambda name: (name.lower().count("sub"), fold(name) == word))
            series.append(levels)
    return series


def is_above(groups: Sequence[str], tops: Sequence[str]) -> bool:
    """Tell whether one column's cells could be the level above another's."""
    pairs = {(group, top) for group, top in zip(groups, tops, strict=True) if top}
    return 1 < len({group for group, _ in pairs}) < len({top for _, top in pairs}) == len(pairs)


def describes(name: str, label: str) -> bool:
    """Tell whether a column spells out the label, as `label_text` does for `label_id`."""
    stem = re.sub(r"_(id|code|number)$", "", fold(label))
    return bool(re.fullmatch(rf"{re.escape(stem)}_(text|title|description)", fold(name)))


def listing(names: Sequence[str], most: int = 12) -> str:
    """Quote the first names, for a message."""
    return listed((repr(name[:40]) for name in names[:most]), most, len(names))
