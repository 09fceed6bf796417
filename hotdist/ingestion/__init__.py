"""Raw files become a dataset: parse, resolve the labels, fit the features, shuffle into shards."""

from hotdist.ingestion.job import ingest

__all__ = ["ingest"]
