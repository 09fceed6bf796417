"""Old names, until their callers have moved."""

from hotdist.model.training_record import describe_method, describe_outcome  # noqa: F401
