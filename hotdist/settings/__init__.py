"""Typed settings, shared by the command line, pipeline files, the API and the estimator.

Nothing here imports more than Pydantic: `hotdist --help` is built from these classes.
"""
