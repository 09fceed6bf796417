"""A model's answers as named columns, which become records in Python or a table in a file."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.model.answers import answer, answer_sets, needs_probabilities
from hotdist.model.parts import ModelParts
from hotdist.taxonomy import ROOT

if TYPE_CHECKING:
    from hotdist.settings.prediction import AnswerSettings

NO_KNOWN_FEATURE = "no_known_feature"
NAMED = "_name"  # ends the columns that give nodes by their names instead of their paths


class Column(NamedTuple):
    """Values of type int32 are nodes. The root, and a NaN, stand for an empty cell."""

    values: np.ndarray
    starts: np.ndarray | None = None  # if each row has a list: row i's is from starts[i] on


def answer_columns(
    model: ModelParts, features: sp.csr_array, settings: AnswerSettings
) -> dict[str, Column]:
    if model.set_rule:
        chosen, top_nodes, top_chances = answer_sets(model, features, settings)
        columns = {"prediction": Column(chosen.indices.astype(np.int32), chosen.indptr)}
        if needs_probabilities(settings):
            columns["probability"] = Column(chosen.data, chosen.indptr)
    else:
        answers = answer(model, features, settings)
        top_nodes, top_chances = answers.top_nodes, answers.top_probabilities
        columns = {"prediction": Column(answers.nodes.astype(np.int32))}
        if answers.probabilities is not None:
            columns["probability"] = Column(answers.probabilities)
        if answers.backed_off is not None:
            columns["backed_off"] = Column(answers.backed_off)
    if top_nodes is not None and top_chances is not None:
        top_chances = np.where(top_nodes == ROOT, np.nan, top_chances)
        for place in range(top_nodes.shape[1]):
            columns[f"top_{place + 1}"] = Column(top_nodes[:, place].astype(np.int32))
            columns[f"top_{place + 1}_probability"] = Column(top_chances[:, place])
    if settings.annotate:
        if model.has_names:
            columns |= {key + NAMED: x for key, x in columns.items() if x.values.dtype == np.int32}
        columns[NO_KNOWN_FEATURE] = Column(model.scorer.input_map.knows_none_of(features))
    return columns


def as_records(model: ModelParts, columns: dict[str, Column]) -> list[dict[str, Any]]:
    def cells(key: str, values: np.ndarray, starts: np.ndarray | None) -> list[Any]:
        if values.dtype == np.int32:
            texts = model.display_names if key.endswith(NAMED) else model.taxonomy.names
            flat = [texts[node] or None for node in values.tolist()]
        else:
            flat = [value if value == value else None for value in values.tolist()]
        return flat if starts is None else [flat[a:b] for a, b in pairwise(starts.tolist())]

    rows = zip(*(cells(key, *column) for key, column in columns.items()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
