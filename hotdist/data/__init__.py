"""Readers, features and datasets of Parquet shards."""
