extends: rcv1
title: RCV1-v2, with its halves swapped for training at full scale
description: >-
  The stories and topics of `rcv1`. The 781,265 stories of the official test half are the training
  rows, and the 23,149 of the training half are the test rows.
train:
  - ${test0}
  - ${test1}
  - ${test2}
  - ${test3}
test: ${train}
