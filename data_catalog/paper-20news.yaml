extends: 20news
title: The paper's 20 News task
description: >-
  From Zhou, Xiao and Wu, Hierarchical Classification via Orthogonal Transfer (2010): all posts of
  the comp and rec groups, split 60 : 40 at random.
train:
  - ${archive}/20news-bydate-train
  - ${archive}/20news-bydate-test
test: []
ingest:
  subtrees: [comp, rec]
split:
  test_fraction: 0.4
