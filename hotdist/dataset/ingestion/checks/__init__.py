"""Checks on what ingest understood, whatever the format. Each names the flag that mends it.

A sign that rows would get the wrong labels stops the ingest. Thresholds are set so that real
corpora pass.
"""

from hotdist.errors import InputError

MANY = 20  # labels or rows: with fewer, a strange shape is chance, or a user's first try
SAMPLE_LABELS = 50_000


def misread(advice: str) -> InputError:
    return InputError(f"{advice} To go on as it is, pass --no-checks.")
