title: 20 Newsgroups, split by date
description: >-
  11,314 training and 7,532 test posts. The corpus has no tree of its own. This one puts the groups
  under comp, rec, sci, politics and religion, and leaves misc.forsale at the top.
terms: No licence is stated. Distributed for research.
citation: >-
  Ken Lang. NewsWeeder: Learning to Filter Netnews. ICML 1995. The "bydate" split is Jason Rennie's.
files:
  archive:  # address and checksum as in scikit-learn's fetch_20newsgroups
    name: 20news-bydate.tar.gz
    url: https://ndownloader.figshare.com/files/5975967
    sha256: 8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610
train: ${archive}/20news-bydate-train
test: ${archive}/20news-bydate-test
ingest:
  format: documents
  encoding: latin-1
  taxonomy: 20news-tree.txt
