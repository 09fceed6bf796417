"""Pipelines that a scheduler can run each night, their records, and the data catalog."""

from typing import Any

__all__ = ["run_pipeline"]


def __getattr__(name: str) -> Any:
    """Load `run_pipeline` on first use: listing runs or entries needs no Dask."""
    if name != "run_pipeline":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hotdist.pipeline.run import run_pipeline

    return run_pipeline
