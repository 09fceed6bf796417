"""Now in metrics.py."""

from hotdist.evaluation.metrics import SetSums, score_sets

__all__ = ["SetSums", "score_sets"]
