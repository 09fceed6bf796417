"""Options that say where work runs."""

from typing import Self

from pydantic import ByteSize, Field, model_validator

from hotdist.settings.base import Settings

MOST_LOCAL_WORKERS = 256


class ClusterSettings(Settings):
    scheduler: str | None = Field(
        None,
        min_length=1,
        description="address of a Dask scheduler (default: $DASK_SCHEDULER_ADDRESS)",
    )
    workers: int | None = Field(
        None, ge=1, le=MOST_LOCAL_WORKERS, description="start this many local worker processes"
    )
    worker_memory: ByteSize | None = Field(
        None,
        gt=0,
        description="memory that each worker may use, such as 4GB; shards beyond it are streamed "
        "(default: its Dask limit, or its share of the machine)",
    )
    silence_seconds: float = Field(
        20.0, ge=2, description="how long a worker or the scheduler may be silent before it is lost"
    )
    stall_seconds: float = Field(
        300.0, ge=1, description="how long a worker's tasks may be blocked before it is left out"
    )
    wait_seconds: float = Field(
        120.0, ge=0, description="how long to wait for a worker or scheduler"
    )

    @property
    def is_embedded(self) -> bool:
        """Whether the scheduler and its one worker are inside this process."""
        return self.scheduler is None and self.workers is None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.scheduler is not None and self.workers is not None:
            raise ValueError(
                "Give --scheduler to use a running cluster or --workers to start one, not both."
            )
        return self
