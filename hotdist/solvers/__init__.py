"""The two solvers and their bounds."""
