"""What a model says about rows: a node, how sure it is, and the runners-up."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from hotdist.model.calibration import Calibration
from hotdist.model.search import back_off, beam_search, best_leaves, likeliest_path
from hotdist.objective.tree import TOP
from hotdist.settings.prediction import AnswerSettings
from hotdist.taxonomy import ROOT

if TYPE_CHECKING:
    from hotdist.model.model import Model

SCORES_AT_ONCE = 1 << 19  # rows × columns: bounds memory, and stays near the cache


@dataclass
class Answers:
    """One entry a row. A field is None where the settings did not ask for it."""

    nodes: np.ndarray  # the root stands for abstaining
    probabilities: np.ndarray | None = None
    backed_off: np.ndarray | None = None
    top_nodes: np.ndarray | None = None  # rows × k
    top_probabilities: np.ndarray | None = None


def row_runs(model: "Model", features: sp.csr_array) -> Iterator[sp.csr_array]:
    """Cut rows into runs whose scores fit in a little memory; no rows give one empty run."""
    step = max(1, SCORES_AT_ONCE // len(model.scorer.tree))
    for start in range(0, max(features.shape[0], 1), step):
        yield features[start : start + step]


def log_probabilities(model: "Model", features: sp.csr_array) -> Iterator[np.ndarray]:
    """Yield each column's log probability, for one run of rows after another."""
    scorer, calibration = model.scorer, model.calibration or Calibration()
    for run in row_runs(model, features):
        yield calibration.log_probabilities(scorer.scores(run), scorer.tree, scorer.rule)


def ranked_leaves(model: "Model", logs: np.ndarray, beam: int | None, count: int = 1) -> np.ndarray:
    """Return rows × `count` leaf columns. Asking for several with no beam searches them all."""
    if model.scorer.rule == "leaf" or (beam is None and count > 1):
        return best_leaves(logs, model.scorer.tree, count)
    return beam_search(logs, model.scorer.tree, max(beam or 1, count))[:, :count]


def nodes_of(model: "Model", columns: np.ndarray) -> np.ndarray:
    return np.where(columns == TOP, ROOT, model.scorer.tree.nodes[columns])


def needs_probabilities(settings: AnswerSettings) -> bool:
    return settings.probability or settings.confidence is not None or settings.top_k is not None


def answer(
    model: "Model", features: sp.csr_array, settings: AnswerSettings, threads: int = 1
) -> Answers:
    greedy = (settings.beam or 1) == 1 or model.scorer.rule == "leaf"
    if greedy and not needs_probabilities(settings):
        return Answers(model.scorer.tree.nodes[model.scorer.predict_columns(features, threads)])
    runs = [_answer_run(model, logs, settings) for logs in log_probabilities(model, features)]
    asked = [name for name, values in vars(runs[0]).items() if values is not None]
    return Answers(**{name: np.concatenate([vars(run)[name] for run in runs]) for name in asked})


def _answer_run(model: "Model", logs: np.ndarray, settings: AnswerSettings) -> Answers:
    ranked = ranked_leaves(model, logs, settings.beam, settings.top_k or 1)
    columns = leaves = ranked[:, 0]
    if settings.confidence is not None:
        path = likeliest_path(logs, model.scorer.tree)
        columns = back_off(logs, path, leaves, settings.confidence)
    answers = Answers(nodes_of(model, columns))
    if needs_probabilities(settings):
        reached = np.exp(logs[np.arange(len(logs)), columns])
        answers.probabilities = np.where(columns == TOP, np.nan, reached)
    if settings.confidence is not None:
        answers.backed_off = columns != leaves
    if settings.top_k is not None:
        answers.top_nodes = nodes_of(model, ranked)
        answers.top_probabilities = np.exp(np.take_along_axis(logs, ranked, axis=1))
    return answers
