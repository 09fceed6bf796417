extends: rcv1
title: The paper's MCAT task
description: >-
  From Zhou, Xiao and Wu, Hierarchical Classification via Orthogonal Transfer (2010): RCV1's MCAT
  subtree without its childless children.
  Only stories on one path to a leaf are kept.
ingest:
  subtrees: MCAT
  reroot: true
  exclude_nodes: [M11, M12]
  multi_path: drop
  inner_labels: drop
