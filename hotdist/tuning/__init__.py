"""Choose the features, the method and its settings on held-out rows."""

from hotdist.tuning.job import tune

__all__ = ["tune"]
