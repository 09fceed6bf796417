"""Keep files that are named for testing apart from those that are named for training."""

import re
from collections.abc import Sequence
from itertools import takewhile

from hotdist import storage
from hotdist.errors import InputError
from hotdist.settings.files import FileSettings

# A word may also begin at a capital, as in productsTest.
_WORD = r"(?:(?<![a-zA-Z])|(?<=[a-z])(?=[A-Z][a-z]))(?i:(?:{})(?:set|data)?)(?![a-z]|[A-Z][A-Z])"
_TRAIN = re.compile(_WORD.format("train|training|trainval"))
_HELD_OUT = re.compile(
    _WORD.format("test|testing|val|valid|validation|dev|eval|evaluation|h[eo]ld[-_]?out")
)
_TEST_ENDING = re.compile(r"(?i)[-_. ](test|val|validation|h[eo]ld[-_]?out)(?=\.[a-z0-9.]+$)")


def find_halves(names: Sequence[str]) -> tuple[str, str] | None:
    """Return the first name for training and the first held-out one, if there are both."""
    levels = zip(*(name.split("/")[:-1] for name in names), strict=False)
    above_all = takewhile(lambda level: len(set(level)) == 1, levels)  # these tell nothing
    shared = sum(len(level[0]) + 1 for level in above_all)
    train = [name for name in names if _TRAIN.search(name[shared:])]
    others = (name for name in names if not _TRAIN.search(name[shared:]))
    held_out = [name for name in others if _HELD_OUT.search(name[shared:])]
    if train and held_out:
        return train[0], held_out[0]
    known = {*names}  # as products_test.csv lies beside products.csv
    twins = ((_TEST_ENDING.sub("", name), name) for name in held_out)
    return next(((twin, name) for twin, name in twins if twin != name and twin in known), None)


def may_pool(settings: FileSettings) -> bool:
    """Whether the user asks for both halves, which `--include '*.csv'` does not."""
    return not settings.checks or "*" in settings.include or bool(find_halves(settings.include))


def refuse_mixed_source(source: str, names: Sequence[str]) -> None:
    if halves := find_halves(names):
        words = _TRAIN.findall(halves[0]) or [halves[0].rpartition("/")[2]]
        train, held_out = words[-1], _HELD_OUT.findall(halves[1])[-1]
        raise InputError(
            f"{source} mixes files for training, such as '{halves[0]}', with held-out ones, such "
            f"as '{halves[1]}'. Pick some, as in --include '*{train}*' or --include "
            f"'*{held_out}*', or pool them all with --include '*'."
        )


def refuse_mixed_list(sources: Sequence[str]) -> None:
    """Refuse what a shell makes of `data/*`. Unlike a person, it puts `test` before `train`."""
    names = [*map(storage.redact, sources)]
    if (halves := find_halves(names)) and names.index(halves[1]) < names.index(halves[0]):
        raise InputError(
            f"The sources mix files for training, such as {halves[0]}, with held-out ones, such as "
            f"{halves[1]}. Name only one kind, or pool them all with --include '*'."
        )
