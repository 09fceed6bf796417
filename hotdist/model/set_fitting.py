"""Old names, until their callers have moved."""

from hotdist.model.set_head import ScoredRows, fit_set_head  # noqa: F401
