title: RCV1-v2, the LYRL2004 vectors and topics
description: >-
  804,414 Reuters stories as 47,236 unit-length TF-IDF features, on a tree of 103 topics, split into
  23,149 training and 781,265 test stories. A story on several branches shares its weight among them.
terms: >-
  The stories belong to Reuters and have no open licence. Read the terms in the README of the
  paper's online appendix, and do not redistribute the files.
citation: >-
  David D. Lewis, Yiming Yang, Tony G. Rose and Fan Li. RCV1: A New Benchmark Collection for Text
  Categorization Research. Journal of Machine Learning Research 5 (2004), 361-397.
files:  # addresses and checksums as in scikit-learn's fetch_rcv1
  train:
    name: lyrl2004_vectors_train.dat.gz
    url: https://ndownloader.figshare.com/files/5976057
    sha256: 5468f656d0ba7a83afc7ad44841cf9a53048a5c083eedc005dcdb5cc768924ae
  test0:
    name: lyrl2004_vectors_test_pt0.dat.gz
    url: https://ndownloader.figshare.com/files/5976069
    sha256: ed40f7e418d10484091b059703eeb95ae3199fe042891dcec4be6696b9968374
  test1:
    name: lyrl2004_vectors_test_pt1.dat.gz
    url: https://ndownloader.figshare.com/files/5976066
    sha256: 87700668ae45d45d5ca1ef6ae9bd81ab0f5ec88cc95dcef9ae7838f727a13aa6
  test2:
    name: lyrl2004_vectors_test_pt2.dat.gz
    url: https://ndownloader.figshare.com/files/5976063
    sha256: 48143ac703cbe33299f7ae9f4995db49a258690f60e5debbff8995c34841c7f5
  test3:
    name: lyrl2004_vectors_test_pt3.dat.gz
    url: https://ndownloader.figshare.com/files/5976060
    sha256: dfcb0d658311481523c6e6ca0c3f5a3e1d3d12cde5d7a8ce629a9006ec7dbb39
  topics:
    name: rcv1-v2.topics.qrels.gz
    url: https://ndownloader.figshare.com/files/5976048
    sha256: 2a98e5e5d8b770bded93afc8930d88299474317fe14181aee1466cc754d0d1c1
  hierarchy:  # from the paper's online appendix; we know of no published checksum
    url: http://www.ai.mit.edu/projects/jmlr/papers/volume5/lewis04a/a02-orig-topics-hierarchy/rcv1.topics.hier.orig
train: ${train}
test:
  - ${test0}
  - ${test1}
  - ${test2}
  - ${test3}
ingest:
  format: lyrl
  label_file: ${topics}
  taxonomy: ${hierarchy}
  multi_path: split
  inner_labels: leaf
