"""Run work on Dask, and go on when workers come and go. No other package imports Dask."""

from hotdist.cluster.memory import memory_at_hand
from hotdist.cluster.runner import Cluster, connect, session

__all__ = ["Cluster", "connect", "memory_at_hand", "session"]
