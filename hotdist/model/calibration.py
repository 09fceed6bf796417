"""Old names, until their callers have moved."""

from hotdist.model.path_head import PathHead

Calibration = PathHead
