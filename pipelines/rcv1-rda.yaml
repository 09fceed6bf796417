# Orthogonal transfer by RDA on the 781,265 stories of RCV1-v2's official test half. The 23,149 of
# its training half are the test rows. The first run downloads the corpus.
# On a cluster, add: --scheduler ADDRESS --cache s3://BUCKET/cache --set output=s3://BUCKET/rcv1
data:
  catalog: rcv1-swapped
train:
  method: orthogonal
  solver: rda
report: true
