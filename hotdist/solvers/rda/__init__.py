"""Regularised dual averaging, the solver of the paper."""
