"""Sums over labelled rows, small enough to travel, from which every metric follows."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.batches import Batch
from hotdist.evaluation.metrics import (
    RANKS,
    Metrics,
    Outcome,
    SetSums,
    Table,
    Truths,
    commonest_nodes,
    confusion_of,
    judged_pair,
    number_truths,
    ratio,
    score_confusion,
    score_sets,
    shared_depth,
    with_ancestors,
)
from hotdist.model.candidates import Pairs
from hotdist.model.model import Model
from hotdist.model.path_head import PathHead
from hotdist.model.precision import Offers
from hotdist.model.set_head import SetHead
from hotdist.objective.tree import TOP
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import ROOT, NodePath, Taxonomy, nearest_node

# The true node and the one chosen instead. In a label set, one of the two is the root: the other
# was missed, or was wrongly added.
Mistake = tuple[NodePath, NodePath]

ROWS_PER_MISTAKE = 3
LONGEST_TEXT = 300
_MOST_MISTAKES = 300  # far more than are shown, since pieces may disagree on the commonest
BINS = 15
LISTED = 15  # entries in each ranking of mistakes
UNKNOWN_LABELS_NAMED = 10

# What a tally keeps beside its sums: rows to show for each mistake, or the outcome of every row.
Keeps = Literal["examples", "outcomes", None]

_PATH_CONFIDENCES = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_SET_CONFIDENCES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Example(NamedTuple):
    key: int  # a hash, so that the lowest are a fair sample however the rows were cut into pieces
    id: str
    text: str
    true: Sequence[NodePath]
    chosen: Sequence[NodePath]


class Examples:
    """A few rows to show for each of the commonest mistakes, in bounded memory."""

    def __init__(self) -> None:
        self.weights: Counter[Mistake] = Counter()
        self.rows: dict[Mistake, list[Example]] = {}

    def offer(self, mistake: Mistake, batch: Batch, row: int, chosen: Sequence[NodePath]) -> None:
        assert batch.label_paths is not None
        text = batch.texts[row].as_py() or ""
        if len(text) > LONGEST_TEXT:
            text = text[:LONGEST_TEXT] + "…"
        true = batch.label_paths[row]
        example = Example(int(batch.keys[row]), batch.ids[row], text, true, chosen)
        self.weights.update({mistake: float(batch.weights[row])})
        self._keep(mistake, [example])

    def absorb(self, other: Self) -> None:
        self.weights.update(other.weights)
        for mistake, rows in other.rows.items():
            self._keep(mistake, rows)

    def _keep(self, mistake: Mistake, rows: list[Example]) -> None:
        self.rows[mistake] = sorted(self.rows.get(mistake, []) + rows)[:ROWS_PER_MISTAKE]
        if len(self.rows) > 10 * _MOST_MISTAKES:
            kept = sorted(self.rows, key=self.weights.__getitem__)[-_MOST_MISTAKES:]
            self.rows = {mistake: self.rows[mistake] for mistake in kept}


class _Tally(ABC):
    """Answers labelled rows and sums up the results. A subclass adds what its head answers."""

    def __init__(self, model: Model, settings: SearchSettings, keeps: Keeps) -> None:
        model.head.check(settings)
        self.model = model
        self.head = model.head
        self.settings = settings
        self.keeps = keeps
        self.rows = 0
        self.dropped: Counter[str] = Counter()
        self.unknown: Counter[NodePath] = Counter()  # rows, for each label outside the taxonomy
        self.unknown_rows = 0
        self.guesses = 0  # rows with no known feature
        self.trained = np.zeros(2, int)  # as `TrainedRows.count` gives them
        # Summed weights. For each bin of probability: all, times the probability, right.
        self.bins = np.zeros((3, BINS))
        self.examples = Examples()
        self.outcomes: list[Outcome] = []

    def __getstate__(self) -> dict[str, object]:
        """Leave out the model, which would travel back from a worker with every piece."""
        return vars(self) | {"model": None, "head": None}

    def absorb(self, other: Self) -> None:
        self.rows += other.rows
        self.dropped.update(other.dropped)
        self.unknown.update(other.unknown)
        self.unknown_rows += other.unknown_rows
        self.guesses += other.guesses
        self.trained += other.trained
        self.bins += other.bins
        self.examples.absorb(other.examples)

    def count(self, batch: Batch) -> None:
        self.dropped.update(batch.dropped)
        if len(batch.weights):
            self.rows += len(batch.weights)
            self.guesses += int(self.model.scorer.input_map.knows_none_of(batch.features).sum())
            self._count_answers(batch)
        if self.model.trained_rows:
            self.trained += self.model.trained_rows.count(batch.keys)

    def metrics(self) -> Metrics:
        weight, claimed, right = self.bins
        commonest = self.unknown.most_common(UNKNOWN_LABELS_NAMED)
        return {
            "rows": self.rows,
            "trained_share": ratio(*self.trained) if self.trained[1] else None,
            **self._scores(),
            "calibration_error": ratio(np.abs(claimed - right).sum(), weight.sum()),
            "no_known_feature": self.guesses,
            "unknown_label_rows": self.unknown_rows,
            "unknown_labels": ["/".join(path) for path, _ in commonest],
            "dropped": dict(self.dropped),
        }

    def _count_bins(
        self, probabilities: np.ndarray, right: np.ndarray, weights: np.ndarray
    ) -> None:
        bins = np.minimum((probabilities * BINS).astype(int), BINS - 1)
        for sums, each in zip(self.bins, (1, probabilities, right), strict=True):
            sums += np.bincount(bins, weights * each, BINS)

    @abstractmethod
    def _count_answers(self, batch: Batch) -> None: ...

    @abstractmethod
    def _scores(self) -> Metrics: ...


class PathTally(_Tally):
    CHARTED = ("accuracy", "coverage", "complete")  # of `by_confidence`, in a report
    head: PathHead

    def __init__(self, model: Model, settings: SearchSettings, keeps: Keeps) -> None:
        super().__init__(model, settings, keeps)
        self.partial = model.inner_labels == "partial"
        self.confidences = sorted({*_PATH_CONFIDENCES, settings.confidence or 0.0})
        self.confusion: Counter[tuple[NodePath, NodePath]] = Counter()
        # For each confidence: answered, right, times the depth, answered in full.
        self.answered = np.zeros((len(self.confidences), 4))
        # For each depth of the answers that the settings ask for: answered, right.
        self.at_depths = np.zeros((2, model.taxonomy.depths.max() + 1))
        self.thresholds = None
        if settings.may_abstain and keeps != "outcomes":  # those are always of full answers
            self.thresholds = self.head.thresholds(settings, model.scorer.tree)

    def absorb(self, other: Self) -> None:
        super().absorb(other)
        self.confusion.update(other.confusion)
        self.answered += other.answered
        self.at_depths += other.at_depths

    def _count_answers(self, batch: Batch) -> None:
        assert batch.label_paths is not None
        model, weights = self.model, batch.weights.astype(float)
        taxonomy, tree = model.taxonomy, model.scorer.tree
        truths, true = number_truths([paths or [()] for paths in batch.label_paths])
        for paths, rows in zip(truths, np.bincount(true).tolist(), strict=True):
            if not any(path in taxonomy.index for path in paths):
                self.unknown[paths[0]] += rows
                self.unknown_rows += rows

        ranking = self.head.rank(model.scorer, batch.features, beam=self.settings.beam)
        leaves = ranking.leaves[:, 0]
        nodes = tree.nodes[leaves]
        confusion = confusion_of(truths, true, taxonomy.paths, nodes, weights, self.partial)
        self.confusion.update(confusion)
        shares = self._shares_right(truths, true, leaves)
        self._count_bins(np.exp(ranking.logs[:, 0]), shares, weights)

        depths = np.append(taxonomy.depths[tree.nodes], 0)  # TOP's is last
        offers = Offers.of(ranking, model.scorer, batch.features)
        for sums, confidence in zip(self.answered, self.confidences, strict=True):
            columns = offers.choose(confidence)[0]
            given = columns != TOP
            right = given & (self._shares_right(truths, true, columns) > 0)
            sums += np.stack([given, right, depths[columns], columns == leaves]) @ weights
        if self.thresholds is not None:
            columns = offers.choose(self.thresholds)[0]
            right = self._shares_right(truths, true, columns) > 0
            for sums, counted in zip(self.at_depths, (weights, weights * right), strict=True):
                sums += np.bincount(depths[columns], counted, len(sums))

        if self.keeps == "outcomes":
            for truth, node in zip(true.tolist(), nodes.tolist(), strict=True):
                self.outcomes.append(self._outcome(truths[truth], taxonomy.paths[node]))
        if self.keeps == "examples":
            for row in np.flatnonzero(shares == 0).tolist():
                answer = taxonomy.paths[nodes[row]]
                mistake = _fork(*judged_pair(truths[true[row]], answer, self.partial))
                self.examples.offer(mistake, batch, row, [answer])

    def _shares_right(
        self, truths: list[Truths], true: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Return the share of each row's true paths that its answer is right for."""
        tree = self.model.scorer.tree
        codes, places = np.unique(true * len(tree) + columns % len(tree), return_inverse=True)
        shares = []
        for code in codes.tolist():
            truth, column = divmod(code, len(tree))
            answer = self.model.taxonomy.paths[tree.nodes[column]]
            is_inner = not tree.is_leaf[column]  # it claims only that the row is somewhere below
            right = sum(
                path == answer
                or (is_inner and path[: len(answer)] == answer)
                or (self.partial and answer[: len(path)] == path)
                for path in truths[truth]
            )
            shares.append(right / len(truths[truth]))
        return np.array(shares)[places]

    def _outcome(self, truths: Truths, answer: NodePath) -> Outcome:
        nearest, counted = judged_pair(truths, answer, self.partial)
        return Outcome(with_ancestors([nearest]), with_ancestors([counted]))

    def constant_outcomes(self, label_paths: Iterable[list[NodePath]]) -> list[Outcome]:
        """Answer every row with the commonest training label."""
        commonest = self.model.taxonomy.paths[np.argmax(self.model.training["label_counts"])]
        return [self._outcome(tuple(paths or [()]), commonest) for paths in label_paths]

    def by_confidence(self) -> Table:
        total = float(self.bins[0].sum())
        return [
            {
                "confidence": confidence,
                "coverage": min(given / total, 1.0),
                "accuracy": right / given if given else None,
                "mean_depth": depth / given if given else None,
                "complete": min(complete / total, 1.0),
            }
            for confidence, (given, right, depth, complete) in zip(
                self.confidences, self.answered.tolist(), strict=True
            )
        ]

    def mistakes(self) -> list[tuple[Mistake, float]]:
        """Count each wrong answer at the fork where it left the true path."""
        forks: dict[Mistake, float] = defaultdict(float)
        for (true, predicted), weight in self.confusion.items():
            if true != predicted and true in self.model.taxonomy.index and weight > 0:
                forks[_fork(true, predicted)] += weight
        return sorted(forks.items(), key=lambda item: (-item[1], item[0]))[:LISTED]

    def node_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's rows, those sent outside it and those not right; then its errors."""
        taxonomy = self.model.taxonomy
        sums = np.zeros((len(taxonomy), 3))
        for (true, predicted), weight in self.confusion.items():
            wrong = 0 if true == predicted else weight
            sums[nearest_node(taxonomy, true)] += (weight, weight, wrong)
            sums[nearest_node(taxonomy, true[: shared_depth(true, predicted)]), 1] -= weight
        sums = np.maximum(taxonomy.subtree_sums(sums).T, 0)
        return sums, sums[2]

    def _scores(self) -> Metrics:
        taxonomy = self.model.taxonomy
        mistakes = [
            {
                "true": taxonomy.name(taxonomy.index[true]),
                "true_name": taxonomy.titles[taxonomy.index[true]] or None,
                "predicted": taxonomy.name(taxonomy.index[chosen]),
                "predicted_name": taxonomy.titles[taxonomy.index[chosen]] or None,
                "rows": weight,
            }
            for (true, chosen), weight in self.mistakes()
        ]
        scores = score_confusion(self.confusion)
        if self.thresholds is not None:
            scores |= self._coverage()
        return scores | {
            "backoff": self.by_confidence(),
            "mistakes": mistakes,
            "classes": self._classes(),
        }

    def _coverage(self) -> Metrics:
        total, (given, right) = self.at_depths[0].sum(), self.at_depths[:, 1:]
        return {
            "coverage": min(ratio(given.sum(), total), 1.0),
            "accuracy": ratio(right.sum(), given.sum()) if given.any() else None,
            "by_depth": [
                {"depth": depth, "coverage": ratio(rows, total), "accuracy": ratio(hits, rows)}
                for depth, (rows, hits) in enumerate(zip(given, right, strict=True), 1)
                if rows
            ],
        }

    def _classes(self) -> Table:
        index = self.model.taxonomy.index
        sums = np.zeros((3, len(index)))
        for (true, predicted), weight in self.confusion.items():
            sums[0, index.get(true, ROOT)] += weight
            sums[1:, index[predicted]] += weight, weight * (true == predicted)
        return _node_table(self.model.taxonomy, sums)


def _node_table(taxonomy: Taxonomy, sums: np.ndarray) -> Table:
    """Score each node, given the rows that have it, those that got it, and those with both."""
    met = 1 + np.flatnonzero(sums[:, 1:].any(axis=0))
    return [
        {
            "node": taxonomy.names[node],
            "name": taxonomy.titles[node] or None,
            "rows": true,
            "predicted": chosen,
            "precision": right / chosen if chosen else None,
            "recall": right / true if true else None,
            "f1": 2 * right / (true + chosen),
        }
        for node, true, chosen, right in zip(met.tolist(), *sums[:, met].tolist(), strict=True)
    ]


def _fork(true: NodePath, predicted: NodePath) -> Mistake:
    depth = shared_depth(true, predicted) + 1
    return true[:depth], predicted[:depth]


class SetTally(_Tally):
    CHARTED = ("precision", "recall")
    head: SetHead

    def __init__(self, model: Model, settings: SearchSettings, keeps: Keeps) -> None:
        super().__init__(model, settings, keeps)
        self.sums = SetSums(np.zeros((3, len(model.taxonomy))))
        self.passed = np.zeros((2, len(_SET_CONFIDENCES)))  # labels that reach each; the right ones

    def absorb(self, other: Self) -> None:
        super().absorb(other)
        self.sums.absorb(other.sums)
        self.passed += other.passed

    def _count_answers(self, batch: Batch) -> None:
        assert batch.label_paths is not None
        head, taxonomy = self.head, self.model.taxonomy
        weights = batch.weights.astype(float)
        true, unknown = true_sets(taxonomy, batch.label_paths)
        is_outside = np.zeros(len(weights), bool)
        for row, labels in unknown.items():
            is_outside[row] = True
            self.unknown.update(labels)
            lacking = [path for path in with_ancestors(labels) if path not in taxonomy.index]
            self.sums.outside.update(dict.fromkeys(lacking, weights[row]))
        self.unknown_rows += len(unknown)

        probabilities = head.probabilities(self.model.scorer, batch.features)
        is_guess = self.model.scorer.input_map.knows_none_of(batch.features)
        chosen = head.choose_as_asked(probabilities, is_guess, self.settings)
        ranked = head.ranked(probabilities, max(RANKS))[0]
        self.sums.absorb(SetSums.of(ranked, chosen, true, weights, is_outside))

        # Nearly every node is rightly given nearly 0, which would hide any fault in the others.
        pairs = Pairs(Pairs(probabilities).only(probabilities.data >= 1 / BINS))
        claimed, right = pairs.matrix.data, pairs.are_in(true)
        self._count_bins(claimed, right, weights[pairs.rows])
        counted = np.stack([np.ones(len(right)), right]) * weights[pairs.rows]
        self.passed += counted @ (claimed[:, None] >= _SET_CONFIDENCES)

        paths = taxonomy.paths
        if self.keeps == "outcomes":
            rows = zip(batch.label_paths, self._paths_by_row(chosen), ranked.tolist(), strict=True)
            for labels, answer, best in rows:
                closed = with_ancestors(labels), with_ancestors(answer)
                self.outcomes.append(Outcome(*closed, [paths[node] for node in best]))
        if self.keeps == "examples":
            answers, given = self._paths_by_row(head.most_specific(chosen)), chosen > 0
            for is_missed, wrong in ((True, Pairs(true > given)), (False, Pairs(given > true))):
                for row, node in zip(wrong.rows.tolist(), wrong.nodes.tolist(), strict=True):
                    mistake = (paths[node], ()) if is_missed else ((), paths[node])
                    self.examples.offer(mistake, batch, row, answers[row])

    def _paths_by_row(self, sets: sp.csr_array) -> list[list[NodePath]]:
        paths = [self.model.taxonomy.paths[node] for node in sets.indices.tolist()]
        return [paths[start:stop] for start, stop in pairwise(sets.indptr.tolist())]

    def constant_outcomes(self, label_paths: Iterable[list[NodePath]]) -> list[Outcome]:
        """Answer with as many of the commonest nodes as give the best micro F1."""
        counts, paths = self.head.counts, self.model.taxonomy.paths
        answer = with_ancestors(paths[node] for node in commonest_nodes(counts))
        ranked = [
            paths[1 + place] for place in np.argsort(-counts[1:], kind="stable")[: max(RANKS)]
        ]
        return [Outcome(with_ancestors(true), answer, ranked) for true in label_paths]

    def by_confidence(self) -> Table:
        n_true = self.sums.nodes[0].sum() + self.sums.outside.total()
        return [
            {
                "confidence": confidence,
                "precision": right / given if given else None,
                "recall": ratio(right, n_true),
            }
            for confidence, given, right in zip(
                _SET_CONFIDENCES, *self.passed.tolist(), strict=True
            )
        ]

    def mistakes(self) -> list[tuple[Mistake, float]]:
        """Return the nodes that were most often missed, or wrongly added."""
        paths = self.model.taxonomy.paths
        wrong = self.sums.nodes[:2] - self.sums.nodes[2]
        worst = np.unravel_index(np.argsort(-wrong.ravel(), kind="stable")[:LISTED], wrong.shape)
        return [
            (((), paths[node]) if added else (paths[node], ()), float(wrong[added, node]))
            for added, node in zip(*worst, strict=True)
            if wrong[added, node] > 0
        ]

    def node_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that have each node, that got it, and both; then its errors."""
        true, chosen, right = self.sums.nodes
        return self.sums.nodes, true + chosen - 2 * right

    def _scores(self) -> Metrics:
        nodes = _node_table(self.model.taxonomy, self.sums.nodes)
        scores = score_sets(self.sums, self.head.counts > 0)
        return scores | {"by_confidence": self.by_confidence(), "nodes": nodes}


Tally = PathTally | SetTally


def new_tally(model: Model, settings: SearchSettings, keeps: Keeps = None) -> Tally:
    """Return an empty tally of the model's kind, which knows all that depends on that kind."""
    kind = SetTally if model.label_sets else PathTally
    return kind(model, settings, keeps)


def true_sets(
    taxonomy: Taxonomy, label_paths: list[list[NodePath]]
) -> tuple[sp.csr_array, dict[int, list[NodePath]]]:
    """Return the rows' closed sets, and the labels outside the taxonomy of the rows with any."""
    truths, true = number_truths(label_paths)
    nodes = [nearest_node(taxonomy, path) for paths in truths for path in paths]
    starts = np.cumsum([0, *map(len, truths)])
    given = sp.csr_array((np.ones(len(nodes), bool), nodes, starts), (len(truths), len(taxonomy)))
    unknown = [[path for path in paths if path not in taxonomy.index] for paths in truths]
    outside = {row: unknown[truth] for row, truth in enumerate(true.tolist()) if unknown[truth]}
    return (given @ taxonomy.lineage).sorted_indices()[true], outside
