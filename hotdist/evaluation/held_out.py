"""Now in metrics.py."""

from hotdist.evaluation.metrics import score_held_out_paths, score_held_out_sets

__all__ = ["score_held_out_paths", "score_held_out_sets"]
