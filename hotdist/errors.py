"""The errors that users are meant to read."""

import re

_FLAG = re.compile(r"(?<![^\s(])--[a-z][a-z0-9-]*")


class HotdistError(Exception):
    """A failure whose message names its cause and remedy, shown without a traceback.

    It carries the settings that it is about: `setting` is the dotted key of a value at fault, and
    `flags` are those that its remedy names. A pipeline adds the keys that stand for them.
    """

    exit_code = 1

    def __init__(self, *args: object, setting: str = "") -> None:
        super().__init__(*args)
        self.setting = setting
        self.flags: list[str] = list(dict.fromkeys(_FLAG.findall(str(self))))


class InputError(HotdistError, ValueError):
    """A file, row or setting is at fault, so that trying again cannot help."""


class StorageError(HotdistError):
    """A store could not be read or written."""


class ClusterError(HotdistError):
    """The cluster cannot do the work."""
