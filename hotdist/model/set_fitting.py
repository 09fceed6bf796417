"""Old names, until their callers have moved."""

from hotdist.model.set_head import ScoredRows, fit_set_head  # noqa: F401

fit_set_rule = fit_set_head
