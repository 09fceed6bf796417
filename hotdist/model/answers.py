"""What a model says about rows: a node, how sure it is, and the runners-up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.errors import InputError
from hotdist.model.parts import ModelParts
from hotdist.model.search import rank
from hotdist.objective.tree import TOP
from hotdist.taxonomy import ROOT

if TYPE_CHECKING:
    from hotdist.settings.prediction import AnswerSettings, SearchSettings


@dataclass
class Answers:
    """One entry a row. A field is None where the settings did not ask for it."""

    nodes: np.ndarray  # the root stands for abstaining
    probabilities: np.ndarray | None = None
    backed_off: np.ndarray | None = None
    top_nodes: np.ndarray | None = None  # rows × k; the root where a beam over tiers met fewer
    top_probabilities: np.ndarray | None = None


def needs_probabilities(settings: AnswerSettings) -> bool:
    return settings.probability or settings.confidence is not None or settings.top_k is not None


def check_search(model: ModelParts, settings: SearchSettings) -> None:
    """Refuse the options that mean nothing for this kind of model."""
    if model.set_rule and settings.beam is not None:
        raise InputError(
            "This model answers with sets of labels, whose probabilities were fitted for its own "
            "beam. Leave out --beam."
        )
    if not model.set_rule and (settings.precision is not None or settings.at_least_one):
        raise InputError(
            "--precision and --at-least-one are for a model of label sets, which is trained with "
            "--multi-path keep. This one answers with one path: try --confidence."
        )


def answer_sets(
    model: ModelParts, features: sp.csr_array, settings: AnswerSettings
) -> tuple[sp.csr_array, np.ndarray | None, np.ndarray | None]:
    """Return rows × nodes with the chosen nodes' probabilities, then the top k and theirs."""
    check_search(model, settings)
    rule, k = model.set_rule, settings.top_k
    assert rule
    chances = rule.probabilities(model.scorer, features)
    chosen = rule.choose(
        chances,
        top_k=k,
        precision=settings.precision,
        confidence=settings.confidence,
        at_least_one=settings.at_least_one,
    )
    return (
        (chosen, *rule.ranked(chances, min(k, len(model.taxonomy) - 1)))
        if k
        else (chosen, None, None)
    )


def answer(
    model: ModelParts, features: sp.csr_array, settings: AnswerSettings, threads: int = 1
) -> Answers:
    check_search(model, settings)
    scorer, nodes = model.scorer, model.scorer.tree.nodes
    if settings.beam is None and not needs_probabilities(settings):
        return Answers(nodes[scorer.predict_columns(features, threads)])
    backs_off = settings.confidence is not None
    ranking = rank(scorer, model.calibration, features, settings.top_k, settings.beam, backs_off)
    columns, logs = ranking.leaves[:, 0], ranking.logs[:, 0]
    if settings.confidence is not None:
        columns, logs = ranking.back_off(settings.confidence)
    answers = Answers(np.where(columns == TOP, ROOT, nodes[columns]))
    if needs_probabilities(settings):
        answers.probabilities = np.exp(logs)
    if settings.confidence is not None:
        answers.backed_off = columns != ranking.leaves[:, 0]
    if settings.top_k is not None:
        answers.top_nodes = np.where(ranking.leaves < 0, ROOT, nodes[ranking.leaves])
        answers.top_probabilities = np.exp(ranking.logs)
    return answers
