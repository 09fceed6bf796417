"""Datasets: Parquet shards with a manifest, and the ingest that writes them."""
