"""From a dataset to a model. Read from `train` in job.py down:

plan.py         checks the settings against the labels, before a row is read
loaded_rows.py  keeps the rows on the workers, for any number of fits
fit.py          the one driver of a fit. It solves a problem whole (coupled.py), or runs its
                subproblems (per_node.py, one_vs_rest.py) as tasks (tasks.py)
progress.py     holds what a fit has done so far, and stores it in checkpoints.py's files
calibrating.py  fits the probabilities, on rows that a second, held-out fit did not see
result.py       makes the model
"""

from hotdist.training.job import train

__all__ = ["train"]
