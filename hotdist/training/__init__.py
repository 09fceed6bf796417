"""From a dataset to a model."""

from hotdist.training.job import train

__all__ = ["train"]
