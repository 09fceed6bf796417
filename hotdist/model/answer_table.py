"""Old names, until their callers have moved."""

from hotdist.model.head import NAMED, NO_KNOWN_FEATURE, Column, answer_columns  # noqa: F401
