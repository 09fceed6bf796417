"""The head that turns one-vs-rest scores into probabilities, and those into label sets.

One logistic model, shared by all nodes, reads the signals of each candidate. A node's own offset
corrects it where the held-out rows had enough to say. A node is chosen if its probability reaches
its threshold, and it brings its ancestors along.

The thresholds follow from the probabilities: one more label raises an F1 of F exactly if its
probability is above F / 2 (Lipton, Elkan and Naryanaswamy, "Optimal thresholding of classifiers to
maximize F1 measure", 2014). Taking F from the probabilities, and not from the few labels of a rare
node, keeps such a node's threshold steady.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, get_args

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from hotdist.errors import InputError
from hotdist.model.archive import into
from hotdist.model.candidates import Candidates, Pairs, find_candidates
from hotdist.model.head import Answers, needs_probabilities
from hotdist.model.scorer import Scorer
from hotdist.settings.prediction import AnswerSettings, SearchSettings
from hotdist.settings.training import SetMetric
from hotdist.taxonomy import ROOT, Taxonomy

# The logistic model may bend at these values of the first signals: the scores of the node, its
# parent, its best sibling, its best child, and the worst group on the way to it.
_KNOTS = ((-1.0, -0.7, -0.35, 0.0, 0.5), *[(-0.5, 0.3)] * 4)
N_TERMS = 39
_UNFITTED_SLOPE = 4.0  # a full margin of 1 stands for 98%
PRECISION_THRESHOLDS = np.append(np.arange(1, 200) / 200, [0.998, 0.999])
_BY_NODE = ("counts", "is_label", "offsets", "thresholds")

_WEIGHTS_OF_F1: dict[SetMetric, tuple[int, int]] = {  # micro, macro
    "mean_f1": (1, 1),
    "micro_f1": (1, 0),
    "macro_f1": (0, 1),
}
# Precisions of Gaussian priors. The coefficients' is centred on the unfitted head.
_COEFFICIENT_PRIOR, _OFFSET_PRIOR = 1.0, 4.0
_MOST_STEPS, _SETTLED = 30, 1e-3
_THRESHOLD_STEPS = 8
_PRIOR_LABELS = 2  # a node's F1 is drawn to the mean, as if it had this many more labels
_LOWEST_THRESHOLD = 0.05


@dataclass(frozen=True, eq=False)
class SetHead:
    label_sets: ClassVar[bool] = True

    taxonomy: Taxonomy
    metric: SetMetric  # what the thresholds were chosen for
    rows: int  # held-out rows that it was fitted on
    coefficients: np.ndarray  # of `terms`
    precisions: np.ndarray  # on the held-out rows, at each of PRECISION_THRESHOLDS
    # For each node:
    counts: np.ndarray  # training rows that have it; the root has them all
    is_label: np.ndarray  # some training row has it and nothing below it
    offsets: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def unfitted(
        cls, taxonomy: Taxonomy, metric: SetMetric, counts: np.ndarray, is_label: np.ndarray
    ) -> Self:
        """Choose the nodes whose scores, and whose ancestors' scores, are above zero."""
        coefficients = np.zeros(N_TERMS)
        coefficients[1] = _UNFITTED_SLOPE
        return cls(
            taxonomy,
            metric,
            rows=0,
            coefficients=coefficients,
            precisions=np.zeros(len(PRECISION_THRESHOLDS)),
            counts=counts.astype(np.int64),
            is_label=is_label,
            offsets=np.zeros(len(taxonomy)),
            thresholds=np.full(len(taxonomy), 0.5),
        )

    def check(self, settings: SearchSettings) -> None:
        if settings.beam is not None:
            raise InputError(
                "This model answers with sets of labels, whose probabilities were fitted for its "
                "own beam. Leave out --beam."
            )
        if settings.min_depth:
            raise InputError("This model answers with sets of labels. Leave out --min-depth.")

    def answer(
        self, scorer: Scorer, features: sp.csr_array, settings: AnswerSettings, threads: int = 1
    ) -> Answers:
        self.check(settings)
        probabilities = self.probabilities(scorer, features)
        is_guess = scorer.input_map.knows_none_of(features)
        chosen = self.choose_as_asked(probabilities, is_guess, settings, settings.top_k)
        answers = Answers(chosen.indices, chosen.indptr)
        if needs_probabilities(settings):
            answers.probabilities = chosen.data
        if settings.top_k is not None:
            k = min(settings.top_k, len(self.taxonomy) - 1)
            answers.top_nodes, answers.top_probabilities = self.ranked(probabilities, k)
        return answers

    def node_probabilities(
        self, scorer: Scorer, features: sp.csr_array, n_nodes: int
    ) -> np.ndarray:
        return self.probabilities(scorer, features).toarray()

    def probabilities(self, scorer: Scorer, features: sp.csr_array) -> sp.csr_array:
        """Return rows × nodes. No entry exceeds a parent's; a node that is no candidate has 0."""
        parts = find_candidates(self.taxonomy, scorer, features, self.counts)
        return sp.vstack([self.probabilities_of(part) for part in parts], format="csr")

    def probabilities_of(self, candidates: Candidates) -> sp.csr_array:
        pairs = candidates.pairs
        logits = self.coefficients @ terms(candidates.signals) + self.offsets[pairs.nodes]
        own = expit(np.clip(logits, -30, 30))
        below, above = pairs.links(self.taxonomy.lineage)
        np.minimum.at(own, below, own[above])
        return pairs.holding(own)

    def choose(
        self,
        probabilities: sp.csr_array,
        *,
        top_k: int | None = None,
        precision: float | None = None,
        confidence: float | None = None,
        at_least_one: bool = False,
    ) -> sp.csr_array:
        """Return the probabilities of the chosen nodes alone.

        `top_k`, `precision` and `confidence` replace the thresholds, and a node must pass each.
        """
        pairs, values = Pairs(probabilities), probabilities.data
        if top_k is None and precision is None and confidence is None:
            kept = values >= self.thresholds[pairs.nodes]
        else:
            kept = values >= (confidence or 0)
            if precision is not None:
                kept &= values >= self.threshold_for(precision)
            if top_k is not None:
                kept &= self._ranks(pairs) < top_k
        if at_least_one:
            is_empty = np.bincount(pairs.rows, kept, probabilities.shape[0]) == 0
            kept |= is_empty[pairs.rows] & (self._ranks(pairs, self.is_label[pairs.nodes]) == 0)
        closed = pairs.holding(kept) @ self.taxonomy.lineage
        return pairs.only(pairs.are_in(closed))

    def choose_as_asked(
        self,
        probabilities: sp.csr_array,
        is_guess: np.ndarray,
        settings: SearchSettings,
        top_k: int | None = None,
    ) -> sp.csr_array:
        """Like `choose`, and a row with no known feature reaches no confidence or precision."""
        if (settings.confidence or settings.precision) and not settings.at_least_one:
            pairs = Pairs(probabilities)
            probabilities = pairs.only(~is_guess[pairs.rows])
        asked = settings.model_dump(include={"precision", "confidence", "at_least_one"})
        return self.choose(probabilities, top_k=top_k, **asked)

    def threshold_for(self, precision: float) -> float:
        """Return the lowest probability above which held-out rows had this precision."""
        if not self.rows:
            raise InputError(
                "--precision needs a model that was fitted on held-out rows. Run hotdist calibrate."
            )
        if not (reached := self.precisions >= precision).any():
            raise InputError(
                f"On held-out rows this model's precision was {self.precisions.max():.4f} at best. "
                "Ask for a lower --precision."
            )
        return float(PRECISION_THRESHOLDS[reached.argmax()])

    def ranked(self, probabilities: sp.csr_array, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's `k` most probable nodes and their probabilities; ROOT and 0 pad."""
        pairs, shape = Pairs(probabilities), (probabilities.shape[0], k)
        ranks = self._ranks(pairs)
        nodes, values, kept = np.full(shape, ROOT, np.int32), np.zeros(shape), ranks < k
        places = pairs.rows[kept], ranks[kept]
        nodes[places], values[places] = pairs.nodes[kept], probabilities.data[kept]
        return nodes, values

    def most_specific(self, chosen: sp.csr_array) -> sp.csr_array:
        """Leave out the nodes that others in their row imply."""
        pairs = Pairs(chosen)
        implied = pairs.links(self.taxonomy.parent_matrix)[1]
        return pairs.only(np.bincount(implied, minlength=chosen.nnz) == 0)

    def _ranks(self, pairs: Pairs, preferred: np.ndarray | None = None) -> np.ndarray:
        """Number each row's pairs from its most probable. In a tie an ancestor comes first."""
        starts = self.taxonomy.lineage.indptr
        keys = [starts[pairs.nodes + 1] - starts[pairs.nodes], -pairs.matrix.data]
        if preferred is not None:
            keys.append(~preferred)
        order = np.lexsort([*keys, pairs.rows])
        ranks = np.empty(len(order), np.int64)
        ranks[order] = np.arange(len(order)) - pairs.matrix.indptr[pairs.rows]
        return ranks

    def calibrated(
        self, scorer: Scorer, features: sp.csr_array, labels: sp.csr_array, weights: np.ndarray
    ) -> "SetHead":
        scored = ScoredRows.of(self, scorer, features, labels, weights, counted=False)
        return fit_set_head(self, scored)

    def renumbered(self, taxonomy: Taxonomy, old_numbers: np.ndarray) -> Self:
        moved = {name: getattr(self, name)[old_numbers] for name in _BY_NODE}
        return replace(self, taxonomy=taxonomy, **moved)

    def summary(self) -> dict[str, Any]:
        return {"rows": self.rows, "set_metric": self.metric}

    def stored(self) -> tuple[None, dict[str, np.ndarray]]:
        return None, into("set_rule", self._arrays())

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: np.asarray(x) for name, x in vars(self).items() if name != "taxonomy"}
        arrays["metric"] = np.array(get_args(SetMetric).index(self.metric))
        arrays["cuts"] = arrays.pop("thresholds")
        return arrays

    @classmethod
    def from_arrays(cls, taxonomy: Taxonomy, arrays: Mapping[str, np.ndarray]) -> Self:
        metric = get_args(SetMetric)[int(arrays["metric"])]
        nothing = np.zeros(len(taxonomy), bool)
        for name, like in cls.unfitted(taxonomy, metric, nothing, nothing)._arrays().items():
            found = arrays[name]
            if (
                found.shape != like.shape
                or found.dtype != like.dtype
                or not np.isfinite(found).all()
            ):
                raise ValueError(f"its rule for label sets has bad {name}")
        if min(arrays["counts"].min(), arrays["rows"]) < 0:
            raise ValueError("its rule for label sets has a negative count")
        rest = ("coefficients", "precisions", "counts", "is_label", "offsets", "cuts")
        return cls(taxonomy, metric, int(arrays["rows"]), *(arrays[name] for name in rest))


def terms(signals: np.ndarray) -> np.ndarray:
    """Return N_TERMS × pairs: 1, the signals, their bends, and the score times each other one."""
    bends = [
        np.maximum(signal - np.float32(knot), 0)
        for signal, knots in zip(signals, _KNOTS, strict=False)
        for knot in knots
    ]
    products = np.clip(signals[0], -1.2, 1) * signals[1:]
    return np.vstack([np.ones_like(signals[0]), signals, *bends, products])


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Held-out rows. Those of several folds, each scored by its own model, can be stacked."""

    candidates: Candidates
    label_sets: sp.csr_array
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        head: SetHead,
        scorer: Scorer,
        features: sp.csr_array,
        label_sets: sp.csr_array,
        weights: np.ndarray,
        *,
        counted: bool,
    ) -> Self:
        """Score the rows. `counted` says that they are among the head's counts of rows."""
        counts = head.counts
        if counted:
            counts = counts - np.bincount(label_sets.indices, minlength=len(counts))
            counts[ROOT] -= len(weights)
        parts = find_candidates(head.taxonomy, scorer, features, np.maximum(counts, 0))
        return cls(Candidates.stack(list(parts)), label_sets, weights)

    @classmethod
    def stack(cls, parts: list[Self]) -> Self:
        return cls(
            Candidates.stack([part.candidates for part in parts]),
            sp.vstack([part.label_sets for part in parts], format="csr"),
            np.concatenate([part.weights for part in parts]),
        )


def fit_set_head(head: SetHead, held: ScoredRows) -> SetHead:
    """Fit a head with the metric and counts of `head`. With no labels to go by it is unfitted."""
    head = SetHead.unfitted(head.taxonomy, head.metric, head.counts, head.is_label)
    labels = float(held.weights @ np.diff(held.label_sets.indptr))
    if not labels > 0:
        return head
    mean_weight = held.weights[held.weights > 0].mean(dtype=np.float64)
    pairs = held.candidates.pairs
    weights, is_true = held.weights[pairs.rows] / mean_weight, pairs.are_in(held.label_sets)
    head = _fit_probabilities(head, held.candidates, is_true, weights)
    probabilities = head.probabilities_of(held.candidates).data

    passed = np.searchsorted(PRECISION_THRESHOLDS, probabilities, side="right")

    def at_or_above_each_threshold(amounts: np.ndarray) -> np.ndarray:
        between = np.bincount(passed, amounts, len(PRECISION_THRESHOLDS) + 1)[1:]
        return np.cumsum(between[::-1])[::-1]

    right = at_or_above_each_threshold(weights * is_true)
    chosen = at_or_above_each_threshold(weights)
    # The training counts say more of a rare node's labels than a sample of held-out rows does.
    true = head.counts * (labels / mean_weight / max(head.counts[1:].sum(), 1))
    true[ROOT] = 0
    return replace(
        head,
        rows=int(np.count_nonzero(held.weights)),
        precisions=right / (chosen + 1),  # one wrong label more, so that a few prove nothing
        thresholds=_best_thresholds(head.metric, pairs, probabilities, weights, true),
    )


def _fit_probabilities(
    head: SetHead, candidates: Candidates, is_true: np.ndarray, weights: np.ndarray
) -> SetHead:
    """Take Newton steps on the coefficients and the offsets, each halved until it gains."""
    design, nodes = terms(candidates.signals), candidates.pairs.nodes
    targets, weights = is_true.astype(np.float32), weights.astype(np.float32)
    n_terms, n_nodes = len(design), len(head.offsets)
    centre = np.append(head.coefficients, head.offsets)
    prior = np.repeat([_COEFFICIENT_PRIOR, _OFFSET_PRIOR], [n_terms, n_nodes])

    def judge(point: np.ndarray) -> tuple[float, np.ndarray]:
        single = point.astype(np.float32)
        logits = single[:n_terms] @ design + single[n_terms:][nodes]
        losses = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - targets * logits
        loss = (weights * losses).sum(dtype=np.float64) + prior @ (point - centre) ** 2 / 2
        return loss, expit(logits)

    point = centre
    loss, probabilities = judge(point)
    for _ in range(_MOST_STEPS):
        misses = weights * (probabilities - targets)
        spreads = weights * probabilities * (1 - probabilities)
        slope = np.append(design @ misses, np.bincount(nodes, misses, n_nodes))
        slope += prior * (point - centre)
        # The offsets' part of the Hessian is diagonal, so they are eliminated first.
        scaled = design * spreads
        by_node = sp.csc_array((spreads, nodes, np.arange(len(nodes) + 1)), (n_nodes, len(nodes)))
        across = (by_node @ design.T).astype(np.float64)
        diagonal = np.bincount(nodes, spreads, n_nodes) + _OFFSET_PRIOR
        reduced = scaled @ design.T - (across.T / diagonal) @ across + np.diag(prior[:n_terms])
        shared = np.linalg.solve(reduced, slope[:n_terms] - (slope[n_terms:] / diagonal) @ across)
        step = np.append(shared, (slope[n_terms:] - across @ shared) / diagonal)
        for length in 0.5 ** np.arange(10):
            new_loss, new_probabilities = judge(point - length * step)
            if new_loss < loss:
                break
        else:
            break
        gain = loss - new_loss
        point = point - length * step
        loss, probabilities = new_loss, new_probabilities
        if gain < _SETTLED * loss:
            break
    return replace(head, coefficients=point[:n_terms], offsets=point[n_terms:])


def _best_thresholds(
    metric: SetMetric,
    pairs: Pairs,
    probabilities: np.ndarray,
    weights: np.ndarray,
    n_true: np.ndarray,
) -> np.ndarray:
    """Find the thresholds at which one more label neither raises nor lowers the expected metric.

    With D true and chosen labels, one of probability p adds about (2p − F) / D to an F1 of F. A
    rare node has a small D, so its own F1 sets its threshold. Micro F1 sets a common node's.
    """
    likely = probabilities >= _LOWEST_THRESHOLD
    nodes, probabilities, weights = pairs.nodes[likely], probabilities[likely], weights[likely]
    micro, macro = _WEIGHTS_OF_F1[metric]
    thresholds = np.full(len(n_true), 0.4)
    for _ in range(_THRESHOLD_STEPS):
        chosen = weights * (probabilities >= thresholds[nodes])
        hits = np.bincount(nodes, chosen * probabilities, len(n_true))  # expected
        denominators = np.bincount(nodes, chosen, len(n_true)) + np.maximum(n_true, hits)
        mean_half_f1 = np.mean(hits[n_true > 0] / denominators[n_true > 0])
        half_f1s = (hits + _PRIOR_LABELS * mean_half_f1) / (denominators + _PRIOR_LABELS)
        of_micro = micro / denominators.sum()
        of_macro = macro / np.count_nonzero(n_true) / (denominators + _PRIOR_LABELS)
        weighted = of_micro * hits.sum() / denominators.sum() + of_macro * half_f1s
        thresholds = np.maximum(weighted / (of_micro + of_macro), _LOWEST_THRESHOLD)
    return thresholds
