"""Options that say where work runs."""

from pydantic import Field

from hotdist.settings.base import Settings


class ClusterSettings(Settings):
    scheduler: str | None = Field(
        None, description="address of a Dask scheduler (default: $DASK_SCHEDULER_ADDRESS)"
    )
    workers: int | None = Field(None, ge=1, description="start this many local worker processes")
