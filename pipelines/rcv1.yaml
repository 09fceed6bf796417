# All of RCV1-v2 at its official split. The first run downloads the corpus.
data:
  catalog: rcv1
train:
  solver: dual
report: true
