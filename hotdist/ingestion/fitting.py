"""The second pass: count the rows that are kept, and fit the features on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hotdist.data.records import has, unpack
from hotdist.data.scaling import Moments, Scaling
from hotdist.data.vocabulary import TermFrequencies, Vocabulary
from hotdist.execution import Runner
from hotdist.ingestion.draft import Draft
from hotdist.ingestion.labelling import LabelTable
from hotdist.ingestion.parsing import Chunk, read_runs
from hotdist.settings.ingest import IngestSettings


@dataclass
class Survey:
    run_rows: list[int]  # after rows are dropped or split
    nonzeros: int
    terms: TermFrequencies | None = None
    moments: Moments | None = None


@dataclass
class Fitted:
    run_rows: list[list[int]]  # for each chunk
    nonzeros: int  # an upper estimate
    vocabulary: Vocabulary | None = None
    scaling: Scaling | None = None
    empty_cells: int = 0


def fit_features(
    chunks: Sequence[Chunk],
    inputs: Sequence[str],
    labels: LabelTable,
    settings: IngestSettings,
    draft: Draft,
    runner: Runner,
) -> Fitted:
    if inputs == ["indices"] and labels.is_one_to_one:  # all is known without a second look
        return Fitted([chunk.run_rows for chunk in chunks], sum(c.nonzeros for c in chunks))
    fitted, terms, moments = Fitted([], 0), TermFrequencies(), None
    for survey in runner.map(_survey, chunks, labels, settings, draft):
        fitted.run_rows.append(survey.run_rows)
        fitted.nonzeros += survey.nonzeros
        if survey.terms:
            terms.add(survey.terms)
        if survey.moments:
            moments = moments + survey.moments if moments else survey.moments
    if terms.rows:
        fitted.vocabulary = Vocabulary.fit(terms, settings)[0]
    if moments:
        fitted.scaling = Scaling.fit(moments, settings.scale_numbers)
        fitted.empty_cells = int((moments.rows - moments.count).sum())
    return fitted


def _survey(chunk: Chunk, labels: LabelTable, settings: IngestSettings, draft: Draft) -> Survey:
    records = pa.concat_batches(read_runs(draft, [(chunk.name, 0, chunk.size)]))
    copies = labels.look_up(records)[1]
    runs = pairwise(np.cumsum([0, *chunk.run_rows]))
    lengths = np.diff(unpack(records["indices"], np.int32)[0])
    survey = Survey([int(copies[start:stop].sum()) for start, stop in runs], int(copies @ lengths))
    if not copies.any():
        return survey
    if has(records, "text"):
        survey.terms = TermFrequencies.of(records["text"].filter(copies > 0), settings)
        survey.nonzeros += survey.terms.nonzeros
    if has(records, "numbers"):
        numbers = unpack(records["numbers"], np.float64)[1].reshape(len(records), -1)
        survey.moments = Moments.of(numbers[copies > 0])
        survey.nonzeros += int(copies.sum()) * numbers.shape[1]
    return survey
