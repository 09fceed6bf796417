"""Old names, until their callers have moved."""

from hotdist.model.head import needs_probabilities  # noqa: F401
