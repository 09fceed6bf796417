"""The second pass: count the rows that are kept, and fit the features on them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hotdist.dataset.ingestion.chunks import Chunk
from hotdist.dataset.ingestion.draft import Draft
from hotdist.dataset.ingestion.labelling import LabelTable
from hotdist.execution import Runner
from hotdist.features.featurizer import FeatureKind
from hotdist.features.union import KINDS
from hotdist.io.records import unpack
from hotdist.settings.ingest import IngestSettings


class Fitted(NamedTuple):
    slice_rows: list[list[int]]  # for each chunk, after rows are dropped or split
    nonzeros: int  # an upper estimate
    kinds: dict[str, FeatureKind]  # but for sparse vectors and embeddings, which need no fitting
    empty_cells: int = 0  # in the number columns


def fit_features(
    chunks: Sequence[Chunk],
    inputs: Sequence[str],
    labels: LabelTable,
    settings: IngestSettings,
    draft: Draft,
    runner: Runner,
) -> Fitted:
    """Fit each kind on the sum of the chunks' tallies. `settings` name the inferred columns too."""
    if inputs == ["indices"] and np.all(labels.copies == 1):  # all is known without a second look
        return Fitted([x.slice_rows for x in chunks], sum(x.nonzeros for x in chunks), {})
    slice_rows, nonzeros = [], 0
    totals: dict[str, Any] = {}
    for rows, entries, counts in runner.map(_tally, chunks, labels, settings, draft):
        slice_rows.append(rows)
        nonzeros += entries
        for name, more in counts.items():
            totals[name] = totals[name] + more if name in totals else more
    kinds = {name: KINDS[name].fit(totals[name], settings) for name in KINDS if name in totals}
    empty_cells = totals["numbers"].empty_cells if "numbers" in totals else 0
    return Fitted(slice_rows, nonzeros, kinds, empty_cells)


def _tally(
    chunk: Chunk, labels: LabelTable, settings: IngestSettings, draft: Draft
) -> tuple[list[int], int, dict[str, Any]]:
    """Return the rows that each slice will give, their non-zeros, and each kind's counts."""
    records = chunk.records(draft)
    copies = labels.look_up(records)[1]
    slices = pairwise(np.cumsum([0, *chunk.slice_rows]))
    slice_rows = [int(copies[start:stop].sum()) for start, stop in slices]
    nonzeros = int(copies @ np.diff(unpack(records["indices"], np.int32)[0]))
    kept = records if copies.all() else records.filter(copies > 0)
    counts = {}
    for name, kind in KINDS.items():
        if len(kept) and (tally := kind.tally(kept, settings)):
            counts[name] = tally.counts
            nonzeros += tally.nonzeros * sum(slice_rows) // len(kept)
    return slice_rows, nonzeros, counts
