"""Old names, until their callers have moved."""

from hotdist.model.path_fitting import fit_path_head

fit_calibration = fit_path_head
