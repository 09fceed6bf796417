"""Checks on what ingest understood, whatever the format. Each names the flag that mends it.

They look at the result and never change it. Thresholds are set so that real corpora pass.
"""

MANY = 20  # labels or rows: with fewer, a strange shape is chance, or a user's first try
SAMPLE_LABELS = 50_000
