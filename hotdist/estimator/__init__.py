"""The scikit-learn face: a classifier, and the hierarchical metrics as scorers."""

from hotdist.estimator.classifier import HierarchicalSVC
from hotdist.estimator.scorers import get_scorer, score_labels

__all__ = ["HierarchicalSVC", "get_scorer", "score_labels"]
