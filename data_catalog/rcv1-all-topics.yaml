extends: rcv1
title: RCV1-v2, every story with all its topics
description: >-
  The task of Lewis et al.: all 804,414 stories, each with its whole set of topics out of 103, split
  into 23,149 training and 781,265 test stories.
published:
  by: Lewis et al.'s SVM, on the official files
  metrics: {micro_f1: 0.816, macro_f1: 0.607}
ingest:
  multi_path: keep
