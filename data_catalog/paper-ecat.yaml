extends: rcv1
title: The paper's ECAT task
description: >-
  From Zhou, Xiao and Wu, Hierarchical Classification via Orthogonal Transfer (2010): RCV1's ECAT
  subtree without its childless children and without E13 and E14.
  Only stories on one path to a leaf are kept.
ingest:
  subtrees: ECAT
  reroot: true
  exclude_nodes: [E11, E13, E14, E61, E71]
  multi_path: drop
  inner_labels: drop
