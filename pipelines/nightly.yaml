# Retrain as labelled rows arrive, then label the waiting rows with whichever model is current.
# $NIGHTLY_ROOT is a folder or a URL such as s3://bucket/tickets, by default the working directory.
#   labelled/*.csv   columns id, text and label (a path such as Billing/Refund)
#   waiting/*.csv    columns id and text
output: ${NIGHTLY_ROOT:-.}/nightly
data:
  sources: ${NIGHTLY_ROOT:-.}/labelled/*.csv
ingest:
  id_column: id
  text_columns: text
  label_columns: label
  word_ngrams: 2
split:
  test_fraction: 0.2
gate:
  converged: true
  max_error: 0.25
  no_worse: true
report: true
predict:
  sources: ${NIGHTLY_ROOT:-.}/waiting/*.csv
  out: ${NIGHTLY_ROOT:-.}/predictions/${date}.csv
  probability: true
keep_runs: 14
