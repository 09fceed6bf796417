"""Named corpora: their entries, their cache and their generators."""
