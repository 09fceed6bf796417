"""From a dataset to a model. Read from `train` in job.py down:

plan.py         checks the settings against the labels, before a row is read
loaded_rows.py  keeps the rows on the workers, for any number of fits
fit.py          is the driver of every fit. It solves a problem whole (coupled.py), or runs its
                subproblems (per_node.py, one_vs_rest.py) as tasks (tasks.py)
checkpoints.py  holds what a fit has done so far, and stores it
calibrating.py  fits the probabilities, on rows that a second, held-out fit did not see
"""

from hotdist.training.job import train

__all__ = ["train"]
