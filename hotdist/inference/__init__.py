"""Predict for files or datasets, and write the answers."""
