"""Use a model on files or datasets: predict, evaluate, calibrate and report."""

from importlib import import_module
from typing import Any

# Imported on first use: training needs only the metrics, and must start fast.
_MODULES = {
    "calibrate": "recalibration",
    "evaluate": "scoring",
    "predict": "prediction",
    "report": "reporting",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
