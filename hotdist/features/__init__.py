"""Turn parsed rows into feature vectors.

Loading a featurizer and encoding a caller's rows need NumPy alone, so that a service starts
quickly. Arrow, SciPy and the settings are imported inside the methods that work on files.
"""
