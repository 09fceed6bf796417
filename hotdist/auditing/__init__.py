"""Find wrong labels, by what models that did not see a row say of it."""

from hotdist.auditing.job import audit

__all__ = ["audit"]
