extends: rcv1
title: The paper's CCAT task
description: >-
  From Zhou, Xiao and Wu, Hierarchical Classification via Orthogonal Transfer (2010): RCV1's CCAT
  subtree without its childless children and without C15.
  Only stories on one path to a leaf are kept.
ingest:
  subtrees: CCAT
  reroot: true
  exclude_nodes: [C11, C12, C13, C14, C15, C16, C21, C22, C23, C24, C32, C34, C42]
  multi_path: drop
  inner_labels: drop
