# The pipeline that the DaskJob runs. Pods share no disk, so every location is a URL.
name: nightly
output: s3://example-bucket/nightly
data:
  sources: s3://example-bucket/labelled/*.csv
ingest:
  id_column: id
  text_columns: text
  label_columns: label
gate:
  max_error: 0.2
keep_runs: 14
