"""Compiled loops over plain arrays. They release the GIL and check no index."""
