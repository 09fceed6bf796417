"""The second pass: count the rows that are kept, and fit the features on them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hotdist.dataset.ingestion.draft import Draft
from hotdist.dataset.ingestion.labelling import LabelTable
from hotdist.dataset.ingestion.parsing import Chunk, read_slices
from hotdist.execution import Runner
from hotdist.features.featurizer import FeatureBlock, Tally
from hotdist.features.moments import Moments
from hotdist.features.numbers import Numbers
from hotdist.features.union import KINDS
from hotdist.io.records import unpack
from hotdist.settings.ingest import IngestSettings

logger = logging.getLogger(__name__)


@dataclass
class Fitted:
    slice_rows: list[list[int]]  # for each chunk, after rows are dropped or split
    nonzeros: int  # an upper estimate
    blocks: dict[str, FeatureBlock] = field(default_factory=dict)  # none for sparse vectors
    empty_cells: int = 0


def fit_features(
    chunks: Sequence[Chunk],
    inputs: Sequence[str],
    labels: LabelTable,
    settings: IngestSettings,
    draft: Draft,
    runner: Runner,
) -> Fitted:
    """`settings` name the columns that were inferred too."""
    if inputs == ["indices"] and labels.is_one_to_one:  # all is known without a second look
        return Fitted([chunk.slice_rows for chunk in chunks], sum(c.nonzeros for c in chunks))
    fitted = Fitted([], 0)
    totals: dict[str, Tally] = {}
    for slice_rows, nonzeros, tallies in runner.map(_tally, chunks, labels, settings, draft):
        fitted.slice_rows.append(slice_rows)
        fitted.nonzeros += nonzeros
        for kind, tally in tallies.items():
            totals[kind] = totals[kind] + tally if kind in totals else tally
    fitted.blocks = {k: KINDS[k].fit(totals[k], settings) for k in KINDS if k in totals}
    if isinstance(moments := totals.get("numbers"), Moments):
        fitted.empty_cells = int((moments.rows - moments.count).sum())
        _tell_of_wild_cells(fitted.blocks["numbers"], moments)
    return fitted


def _tell_of_wild_cells(block: FeatureBlock, moments: Moments) -> None:
    if isinstance(block, Numbers) and block.limits is not None:
        wild = np.flatnonzero((moments.least < block.limits[0]) | (moments.most > block.limits[1]))
        if len(wild):
            logger.info(
                "Cells far from all the others are clipped in %s number column(s), such as %r.",
                f"{len(wild):,}",
                block.name(wild[0]),
            )


def _tally(
    chunk: Chunk, labels: LabelTable, settings: IngestSettings, draft: Draft
) -> tuple[list[int], int, dict[str, Tally]]:
    records = pa.concat_batches(read_slices(draft, [(chunk.name, 0, chunk.size)]))
    copies = labels.look_up(records)[1]
    slices = pairwise(np.cumsum([0, *chunk.slice_rows]))
    slice_rows = [int(copies[start:stop].sum()) for start, stop in slices]
    nonzeros = int(copies @ np.diff(unpack(records["indices"], np.int32)[0]))
    kept = records if copies.all() else records.filter(copies > 0)
    found = {name: kind.tally(kept, settings) for name, kind in KINDS.items() if len(kept)}
    tallies = {name: tally for name, tally in found.items() if tally is not None}
    for tally in tallies.values():
        nonzeros += tally.nonzeros * sum(slice_rows) // len(kept)
    return slice_rows, nonzeros, tallies
