"""A model's answers as named columns, which become records in Python or a table in a file."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.taxonomy import ROOT

if TYPE_CHECKING:
    from hotdist.model.model import Model
    from hotdist.settings.prediction import AnswerSettings

NO_KNOWN_FEATURE = "no_known_feature"
NAMED = "_name"  # ends the columns that give nodes by their names instead of their paths


class Column(NamedTuple):
    """Values of type int32 are nodes. The root, and a NaN, stand for an empty cell."""

    values: np.ndarray
    starts: np.ndarray | None = None  # if each row has a list: row i's is from starts[i] on


def answer_columns(
    model: Model, features: sp.csr_array, settings: AnswerSettings
) -> dict[str, Column]:
    answers = model.head.answer(model.scorer, features, settings)
    columns = {"prediction": Column(answers.nodes.astype(np.int32), answers.starts)}
    if answers.probabilities is not None:
        columns["probability"] = Column(answers.probabilities, answers.starts)
    if answers.backed_off is not None:
        columns["backed_off"] = Column(answers.backed_off)
    if answers.top_nodes is not None and answers.top_probabilities is not None:
        probabilities = np.where(answers.top_nodes == ROOT, np.nan, answers.top_probabilities)
        for place, nodes in enumerate(answers.top_nodes.T):
            columns[f"top_{place + 1}"] = Column(nodes.astype(np.int32))
            columns[f"top_{place + 1}_probability"] = Column(probabilities[:, place])
    if settings.annotate:
        if model.has_names:
            columns |= {key + NAMED: x for key, x in columns.items() if x.values.dtype == np.int32}
        columns[NO_KNOWN_FEATURE] = Column(model.scorer.input_map.knows_none_of(features))
    return columns


def as_records(model: Model, columns: dict[str, Column]) -> list[dict[str, Any]]:
    def cells(key: str, values: np.ndarray, starts: np.ndarray | None) -> list[Any]:
        if values.dtype == np.int32:
            texts = model.display_names if key.endswith(NAMED) else model.taxonomy.names
            flat = [texts[node] or None for node in values.tolist()]
        else:
            flat = [None if math.isnan(value) else value for value in values.tolist()]
        return flat if starts is None else [flat[a:b] for a, b in pairwise(starts.tolist())]

    rows = zip(*(cells(key, *column) for key, column in columns.items()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
