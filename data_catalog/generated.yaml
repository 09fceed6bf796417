title: A seeded, generated corpus of any size
description: >-
  Sparse rows on a full tree. Each row mixes terms of the nodes on its path with common terms.
  It is for trying a cluster or a pipeline: its error rates say nothing about real data.
terms: Free to use.
generator: topics
parameters:
  rows: 20000
  test_rows: 5000
  seed: 0
  features: 10000
  depth: 3
  branching: 4
train: ${generated}/train-*.parquet
test: ${generated}/test-*.parquet
ingest:
  format: parquet
