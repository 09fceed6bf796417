"""Old names, until their callers have moved."""

from hotdist.model.path_head import fit_path_head  # noqa: F401
