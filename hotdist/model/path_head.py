"""The head that answers with one path. A parent's probability is the sum of its children's.

A choice among n options is a softmax of their scores times

    inverse_temperatures[level] · n^crowding / (the best score's lead over the mean)^damping

Under descent each sibling group is a choice, and a node's probability is the product along its
path. Under the leaf rule there is one choice, among the leaves that the search met. Neither changes
the order of the scores that the rule compares.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.errors import InputError
from hotdist.model.archive import into
from hotdist.model.choices import Choices, along_paths, among_leaves, shortfalls_of
from hotdist.model.head import Answers, needs_probabilities
from hotdist.model.precision import NEVER, HeldOutLabels, HeldOutOffers, Offers
from hotdist.model.scorer import Scorer
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.taxonomy import ROOT, Taxonomy

if TYPE_CHECKING:
    from hotdist.kernels.search import Ranking
    from hotdist.settings.prediction import AnswerSettings, SearchSettings

_SMALLEST_LEAD = 1e-30
_LABEL_SHARE = 0.2  # of the loss; more gives better runners-up, and worse probabilities of answers
_PRIOR_ROWS = 1.0  # keeps levels with few rows near the others, and the exponents near 0
_MOST_OPTIONS = 5_000_000  # under descent; a few numbers are fitted, so a sample is as good


@dataclass(frozen=True)
class PathHead:
    label_sets: ClassVar[bool] = False

    # By level, and deeper ones use the last. Unfitted, a full margin of 1 stands for 98%.
    inverse_temperatures: tuple[float, ...] = (4.0,)
    rows: int = 0
    damping: float = 0.0  # without it, rows with large scores are too sure and the rest too shy
    crowding: float = 0.0
    offers: HeldOutOffers | None = field(default=None, compare=False)  # for `--precision`

    def __post_init__(self) -> None:
        if not (
            self.inverse_temperatures
            and all(0 < each <= 1e60 for each in self.inverse_temperatures)
            and type(self.rows) is int
            and 0 <= self.rows < 2**53
            and 0 <= self.damping <= 1
            and math.fabs(self.crowding) <= 1
        ):
            raise ValueError("its calibration is out of range")

    def check(self, settings: SearchSettings) -> None:
        if settings.at_least_one:
            raise InputError(
                "--at-least-one is for a model of label sets, which is trained with --multi-path "
                "keep. This one answers with one path."
            )
        if settings.min_depth and not settings.may_abstain:
            raise InputError("--min-depth needs --precision or --confidence.")

    def thresholds(self, settings: SearchSettings, tree: ColumnTree) -> np.ndarray:
        """Return the probability that each of a row's `Offers` needs."""
        n_levels = int(tree.depths[-1])
        thresholds = np.full(2 * n_levels, settings.confidence or 0.0)
        thresholds[: min((settings.min_depth or 1) - 1, n_levels)] = NEVER
        if settings.precision is None:
            return thresholds
        if self.offers is None:
            raise InputError(
                "--precision needs the answers to held-out rows, and this model has none. Run "
                "`hotdist calibrate` on labelled rows that it was not trained on, or train again."
            )
        assured = self.offers.thresholds(settings.precision, settings.min_depth)
        return np.maximum(thresholds, assured)

    def with_offers(
        self, scorer: Scorer, features: sp.csr_array, labels: HeldOutLabels, partial: bool
    ) -> Self:
        """Return a copy that keeps how it fares on these rows, which the scorer has not seen."""
        offers = Offers.of(self.rank(scorer, features), scorer, features)
        return replace(self, offers=HeldOutOffers.of(offers, scorer, labels, partial))

    def answer(
        self, scorer: Scorer, features: sp.csr_array, settings: AnswerSettings, threads: int = 1
    ) -> Answers:
        self.check(settings)
        nodes = scorer.tree.nodes
        with_probabilities = needs_probabilities(settings) or settings.may_abstain
        if settings.beam is None and not with_probabilities:
            return Answers(nodes[scorer.predict_columns(features, threads)])
        ranking = self.rank(scorer, features, settings.top_k, settings.beam, settings.may_abstain)
        columns, probabilities, backed_off = ranking.leaves[:, 0], np.exp(ranking.logs[:, 0]), None
        if settings.may_abstain:
            offers = Offers.of(ranking, scorer, features)
            columns, probabilities = offers.choose(self.thresholds(settings, scorer.tree))
            backed_off = columns != ranking.leaves[:, 0]
        answers = Answers(np.where(columns == TOP, ROOT, nodes[columns]), backed_off=backed_off)
        if with_probabilities:
            answers.probabilities = probabilities
        if settings.top_k is not None:
            answers.top_nodes = np.where(ranking.leaves < 0, ROOT, nodes[ranking.leaves])
            answers.top_probabilities = np.exp(ranking.logs)
        return answers

    def rank(
        self,
        scorer: Scorer,
        features: sp.csr_array,
        top_k: int | None = None,
        beam: int | None = None,
        may_back_off: bool = True,
    ) -> Ranking:
        """Rank each row's leaves by probability, at the cost of the panels that are visited.

        With neither `top_k` nor `beam`, the one leaf is that of `Scorer.predict_columns`. Under
        descent, `top_k` alone gives exactly the most probable leaves.
        """
        from hotdist.kernels.search import BEST_FIRST, Ranking, rank_leaves

        n_rows, tree = features.shape[0], scorer.tree
        count = min(top_k or 1, len(tree.leaves))
        if scorer.layout.rule == "leaf":
            ranking = Ranking.empty(n_rows, count, tree.depths[-1] if may_back_off else 0)
            for span, columns, logs in self._leaf_logs(scorer, features, beam):
                rank_leaves(columns, logs, tree.parents, ranking.part(span))
            return ranking
        if beam is None:
            beam = 1 if top_k is None else BEST_FIRST
        else:
            beam = min(max(beam, count), len(tree.leaves))
        ranking = Ranking.empty(n_rows, count, tree.depths[-1])
        for span in scorer.spans(n_rows, 1):
            self._rank_paths(scorer, features, span, beam, ranking.part(span))
        return ranking

    def node_probabilities(
        self, scorer: Scorer, features: sp.csr_array, n_nodes: int
    ) -> np.ndarray:
        nodes, columns = np.unique(scorer.tree.nodes, return_index=True)
        above = scorer.layout.paths[scorer.tree.leaves][:, columns]
        result = np.zeros((features.shape[0], n_nodes))
        for span, probabilities in self.leaf_probabilities(scorer, features):
            result[span, nodes] = np.minimum(probabilities @ above, 1)
        return result

    def leaf_probabilities(
        self, scorer: Scorer, features: sp.csr_array
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield a span of rows, and its rows × `tree.leaves` of probabilities."""
        n_leaves = len(scorer.tree.leaves)
        places = np.append(np.cumsum(scorer.tree.is_leaf) - 1, n_leaves)  # the last is for padding
        for span, columns, logs in self._leaf_logs(scorer, features):
            probabilities = np.zeros((len(logs), n_leaves + 1))
            np.put_along_axis(probabilities, places[columns], np.exp(logs), axis=1)
            yield span, probabilities[:, :-1]

    def column_logs(
        self, scorer: Scorer, features: sp.csr_array, columns: np.ndarray
    ) -> np.ndarray:
        """Return the log probability of one column for each row; −∞ outside a beam over tiers."""
        tree, out = scorer.tree, np.empty(len(columns))
        if scorer.layout.rule == "descent":
            for span in scorer.spans(len(out), int(np.diff(tree.group_starts).max())):
                choices = along_paths(scorer, features[span], columns[span])
                factors = self._factors(choices.levels, choices.sizes, choices.leads)
                out[span] = np.bincount(choices.rows, choices.logs(factors)[0])
            return out
        for span, met, logs in self._leaf_logs(scorer, features):
            wanted = columns[span, None]
            while (deeper := (met > wanted) & ~tree.is_leaf[wanted]).any():
                met = np.where(deeper, tree.parents[met], met)
            out[span] = np.logaddexp.reduce(logs, axis=1, where=met == wanted, initial=-np.inf)
        return out

    def _leaf_logs(
        self, scorer: Scorer, features: sp.csr_array, beam: int | None = None
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield a span of rows, all the leaves that they can get, and their log probabilities."""
        from hotdist.kernels.search import EVERY_LEAF, Ranking

        n_rows, tree = features.shape[0], scorer.tree
        if scorer.layout.rule == "descent":
            for span in scorer.spans(n_rows, len(tree.leaves)):
                ranking = Ranking.empty(span.stop - span.start, len(tree.leaves), tree.depths[-1])
                self._rank_paths(scorer, features, span, EVERY_LEAF, ranking)
                yield span, ranking.leaves, ranking.logs
            return
        for span in scorer.spans(n_rows, scorer.search.most_leaves(beam)):
            met = scorer.search.leaf_scores(scorer.input_map.map_rows(features, span), beam)
            yield span, met.columns, self.log_softmax(met.scores)

    def _rank_paths(
        self, scorer: Scorer, features: sp.csr_array, span: slice, beam: int, out: Ranking
    ) -> None:
        from hotdist.kernels.search import rank_paths

        rows = scorer.input_map.map_rows(features, span)
        by_level = np.array(self.inverse_temperatures)
        exponents = float(self.damping), float(self.crowding)
        rank_paths(rows, scorer.search.panels, by_level, *exponents, beam, out)

    def log_softmax(self, scores: np.ndarray) -> np.ndarray:
        """Turn rows × leaves of scores, padded with −∞, into log probabilities."""
        shortfalls, sizes, leads = shortfalls_of(scores)
        shortfalls *= self._factors(np.zeros(len(shortfalls), int), sizes, leads)[:, None]
        shortfalls -= np.log(np.exp(shortfalls).sum(axis=1, keepdims=True))
        return shortfalls

    def _factors(self, levels: np.ndarray, sizes: np.ndarray, leads: np.ndarray) -> np.ndarray:
        """Return what each choice's scores are multiplied by."""
        by_level = np.take(self.inverse_temperatures, levels, mode="clip")
        damped = np.maximum(leads, _SMALLEST_LEAD) ** self.damping
        return by_level * sizes ** float(self.crowding) / damped

    def calibrated(
        self, scorer: Scorer, features: sp.csr_array, labels: sp.csr_array, weights: np.ndarray
    ) -> PathHead:
        return fit_path_head(scorer, features, labels.indices, weights)

    def renumbered(self, taxonomy: Taxonomy, old_numbers: np.ndarray) -> Self:
        return self

    def summary(self) -> dict[str, Any]:
        return {
            "sharpness": self.inverse_temperatures,
            "rows": self.rows,
            "damping": self.damping,
            "crowding": self.crowding,
        }

    def stored(self) -> tuple[dict[str, Any] | None, dict[str, np.ndarray]]:
        arrays = into("held_out", self.offers.to_arrays()) if self.offers else {}
        return (None if self == PathHead() else self.summary()), arrays

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None, offers: HeldOutOffers | None) -> Self:
        if stored is None:
            return cls()
        others = dict(stored)
        return cls(tuple(map(float, others.pop("sharpness"))), offers=offers, **others)


def fit_path_head(
    scorer: Scorer, features: sp.csr_array, labels: np.ndarray, weights: np.ndarray
) -> PathHead:
    """Fit on rows whose `labels` are nodes. Those with no weight, or no column, are left out."""
    tree = scorer.tree
    columns = tree.label_columns(max(tree.nodes.max(), labels.max(initial=0)) + 1)[labels]
    usable = (labels >= 0) & (columns >= 0) & (weights > 0)
    if scorer.layout.rule == "leaf":
        usable &= tree.is_leaf[columns]
    rows = np.flatnonzero(usable)
    if not len(rows):
        return PathHead()
    if scorer.layout.rule == "leaf":
        found = _leaf_choices(scorer, features[rows], columns[rows])
    else:
        siblings = np.diff(tree.group_starts).repeat(np.diff(tree.group_starts))
        n_options = tree.path_sums(siblings.astype(int))[columns[rows]].sum()
        rows = rows[:: 1 + n_options // _MOST_OPTIONS]
        found = _path_choices(scorer, features[rows], columns[rows])
    return _minimise(*found, weights[rows] / weights[rows].sum(dtype=np.float64))


def _path_choices(
    scorer: Scorer, features: sp.csr_array, columns: np.ndarray
) -> tuple[Choices, Choices, np.ndarray]:
    """Return the choices that lead to the labels and to the answers, and which are right."""
    answers, depths = scorer.predict_columns(features), scorer.tree.depths
    while (deeper := (depths[answers] > depths[columns]) & ~scorer.tree.is_leaf[columns]).any():
        answers[deeper] = scorer.tree.parents[answers[deeper]]  # the label says no more than this
    to_labels = along_paths(scorer, features, columns)
    return to_labels, along_paths(scorer, features, answers), answers == columns


def _leaf_choices(
    scorer: Scorer, features: sp.csr_array, columns: np.ndarray
) -> tuple[Choices, Choices, np.ndarray]:
    """Like `_path_choices`, under the leaf rule."""
    parts, right = [], []
    for span in scorer.spans(len(columns), scorer.search.most_leaves()):
        met, scores, _ = scorer.search.leaf_scores(scorer.input_map.map_rows(features, span))
        is_true = met == columns[span, None]
        right.append(is_true[np.arange(len(met)), scores.argmax(axis=1)])
        # A label that the beam missed counts as the last of the leaves that it met.
        last = np.where(met >= 0, scores, np.inf).argmin(axis=1)
        parts.append(among_leaves(scores, np.where(is_true.any(1), is_true.argmax(1), last)))
    to_labels = replace(Choices.joined(parts), rows=np.arange(len(columns)))
    return to_labels, replace(to_labels, taken=np.zeros(len(columns))), np.concatenate(right)


def _minimise(
    to_labels: Choices, to_answers: Choices, right: np.ndarray, weights: np.ndarray
) -> PathHead:
    """Minimise the loss, over parameters in which the log of a choice's factor is linear.

    The loss has two parts: the log loss of the true label, and that of the claim that the answer is
    right. The second is what users act on; the first keeps the runners-up honest.
    """
    from scipy.optimize import minimize

    n_rows, n_levels = len(right), max(to_labels.levels.max(), to_answers.levels.max()) + 1
    is_real = to_labels.leads > _SMALLEST_LEAD
    if not is_real.any():
        return PathHead(rows=n_rows)
    # Leads and sizes are measured against typical ones, so that the scores' scale plays no part.
    lead = np.median(to_labels.leads[is_real])
    size = np.exp(np.log(to_labels.sizes[is_real]).mean())

    def design(choices: Choices) -> np.ndarray:
        damping = -np.log(np.maximum(choices.leads, _SMALLEST_LEAD) / lead)
        columns = np.ones(len(damping)), damping, np.log(choices.sizes / size)
        return np.column_stack([*columns, np.eye(n_levels)[choices.levels]])

    by_label, by_answer = design(to_labels), design(to_answers)
    # As in Platt's method, targets are softened by a row's worth, so that the factors stay finite.
    softening = 1 / (n_rows + 2)
    targets = np.where(right, 1 - softening, softening)
    label_weights = _LABEL_SHARE * weights[to_labels.rows]
    prior = np.append(0, np.full(n_levels + 2, _PRIOR_ROWS / n_rows))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs, slopes = to_labels.logs(np.exp(by_label @ point) / lead)
        value = prior @ point**2 / 2 - label_weights @ logs
        gradient = prior * point - (label_weights * slopes) @ by_label
        logs, slopes = to_answers.logs(np.exp(by_answer @ point) / lead)
        logs = np.bincount(to_answers.rows, logs, n_rows) - 1e-12
        doubts = -np.expm1(logs)
        value -= weights @ (targets * logs + (1 - targets) * np.log(doubts))
        pulls = weights * (targets - (1 - targets) * np.exp(logs) / doubts)
        return value, gradient - (pulls[to_answers.rows] * slopes) @ by_answer

    start = np.append([1.0, 0.25, 0], np.zeros(n_levels))
    bounds = [(-5, 9), (0, 0.9), (-1, 1), *[(-3, 3)] * n_levels]
    options = {"ftol": 1e-6, "maxiter": 50}
    point = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    common, damping, crowding = point[:3].tolist()
    inverse_temperatures = np.exp(common + point[3:]) * lead ** (damping - 1) / size**crowding
    return PathHead(tuple(inverse_temperatures.tolist()), n_rows, damping, crowding)
