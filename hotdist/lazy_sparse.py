"""`scipy.sparse`, imported on first use, for the modules that a service needs for its first answer.

Importing it takes as long as all the rest of that answer.
"""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    return getattr(import_module("scipy.sparse"), name)
