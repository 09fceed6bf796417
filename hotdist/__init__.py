"""Train classifiers whose labels form a tree. The names in `__all__` are the public API."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that `hotdist --help` does not pay for Dask, Numba and Arrow.
_HOMES = {
    "Dataset": "hotdist.dataset.dataset",
    "HierarchicalSVC": "hotdist.estimator",
    "HotdistError": "hotdist.errors",
    "Model": "hotdist.model.model",
    "OrthogonalPenalty": "hotdist.objective.orthogonal",
    "Taxonomy": "hotdist.taxonomy",
    "audit": "hotdist.auditing",
    "calibrate": "hotdist.evaluation.recalibration",
    "connect": "hotdist.execution.dask",
    "evaluate": "hotdist.evaluation.scoring",
    "ingest": "hotdist.dataset.ingestion",
    "minimize_rda": "hotdist.solvers.rda.averaging",
    "predict": "hotdist.inference.prediction",
    "report": "hotdist.evaluation.reporting",
    "run_pipeline": "hotdist.pipeline.run",
    "train": "hotdist.training",
    "tune": "hotdist.tuning",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hotdist' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
