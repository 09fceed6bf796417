"""Use a model on rows that have labels: evaluate, calibrate and report."""
