"""Raw files become a dataset: parse, resolve the labels, fit the features, shuffle into shards."""

from hotdist.dataset.ingestion.job import ingest

__all__ = ["ingest"]
