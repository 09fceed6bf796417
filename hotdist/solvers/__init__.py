"""The solvers and their bounds: the dual solver, RDA in three forms, and one-vs-rest."""
