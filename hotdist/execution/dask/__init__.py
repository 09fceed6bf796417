"""Run work on Dask, and go on when workers come and go. No other package imports Dask."""

from hotdist.execution.dask.runner import Cluster, ClusterLike, connect, open_runner

session = open_runner

__all__ = ["Cluster", "ClusterLike", "connect", "open_runner", "session"]
