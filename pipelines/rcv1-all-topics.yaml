# All of RCV1-v2 at its official split, answering with each story's whole set of topics.
# The first run downloads the corpus. The result is shown beside the figures of Lewis et al. (2004).
data:
  catalog: rcv1-all-topics
report: true
