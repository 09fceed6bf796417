"""Run work on Dask, and go on when workers come and go. No other package imports Dask."""

from hotdist.execution.dask.runner import Cluster, ClusterLike, connect, session

__all__ = ["Cluster", "ClusterLike", "connect", "session"]
