"""Use a model on files or datasets: predict, evaluate, calibrate and report."""
