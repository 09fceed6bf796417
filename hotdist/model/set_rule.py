"""The rule that turns one-vs-rest scores into probabilities, and those into label sets.

One logistic model, shared by all nodes, reads the signals of each candidate. A node's own offset
corrects it where the held-out rows had enough to say. A node is chosen if its probability reaches
its cut, and it brings its ancestors along.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, get_args

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from hotdist.errors import InputError
from hotdist.model.candidates import Candidates, Pairs, find_candidates
from hotdist.model.scorer import Scorer
from hotdist.settings.training import SetMetric
from hotdist.taxonomy import ROOT, Taxonomy

# The logistic model may bend at these values of the first signals: the scores of the node, its
# parent, its best sibling, its best child and its route.
_KNOTS = ((-1.0, -0.7, -0.35, 0.0, 0.5), *[(-0.5, 0.3)] * 4)
N_TERMS = 39
_UNFITTED_SHARPNESS = 4.0  # a full margin of 1 stands for 98%
PRECISION_CUTS = np.append(np.arange(1, 200) / 200, [0.998, 0.999])


@dataclass(frozen=True, eq=False)
class SetRule:
    taxonomy: Taxonomy
    metric: SetMetric  # what the cuts were chosen for
    rows: int  # held-out rows that it was fitted on
    coefficients: np.ndarray  # of `terms`
    precisions: np.ndarray  # on the held-out rows, at each of PRECISION_CUTS
    # For each node:
    counts: np.ndarray  # training rows that have it; the root has them all
    is_label: np.ndarray  # some training row has it and nothing below it
    offsets: np.ndarray
    cuts: np.ndarray

    @classmethod
    def unfitted(
        cls, taxonomy: Taxonomy, metric: SetMetric, counts: np.ndarray, is_label: np.ndarray
    ) -> Self:
        """Choose the nodes whose scores, and whose ancestors' scores, are above zero."""
        coefficients, size = np.zeros(N_TERMS), len(taxonomy)
        coefficients[1] = _UNFITTED_SHARPNESS
        nodes = counts.astype(np.int64), is_label, np.zeros(size), np.full(size, 0.5)
        return cls(taxonomy, metric, 0, coefficients, np.zeros(len(PRECISION_CUTS)), *nodes)

    def probabilities(self, scorer: Scorer, features: sp.csr_array) -> sp.csr_array:
        """Return rows × nodes. No entry exceeds a parent's; a node that is no candidate has 0."""
        runs = find_candidates(self.taxonomy, scorer, features, self.counts)
        return sp.vstack([self.probabilities_of(run) for run in runs], format="csr")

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

        `top_k`, `precision` and `confidence` take the place of the cuts; a node must pass each.
        """
        pairs, values = Pairs(probabilities), probabilities.data
        if top_k is None and precision is None and confidence is None:
            kept = values >= self.cuts[pairs.nodes]
        else:
            kept = values >= max(confidence or 0, self.cut_for(precision) if precision else 0)
            if top_k is not None:
                kept &= self._ranks(pairs) < top_k
        if at_least_one:
            is_empty = np.bincount(pairs.rows, kept, probabilities.shape[0]) == 0
            kept |= is_empty[pairs.rows] & (self._ranks(pairs, self.is_label[pairs.nodes]) == 0)
        closed = pairs.holding(kept) @ self.taxonomy.lineage
        return pairs.only(pairs.are_in(closed))

    def cut_for(self, precision: float) -> float:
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
        return float(PRECISION_CUTS[reached.argmax()])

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
        order = np.lexsort([*keys, *([] if preferred is None else [~preferred]), pairs.rows])
        ranks = np.empty(len(order), np.int64)
        ranks[order] = np.arange(len(order)) - pairs.matrix.indptr[pairs.rows]
        return ranks

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: np.asarray(x) for name, x in vars(self).items() if name != "taxonomy"}
        return arrays | {"metric": np.array(get_args(SetMetric).index(self.metric))}

    @classmethod
    def from_arrays(cls, taxonomy: Taxonomy, arrays: Mapping[str, np.ndarray]) -> Self:
        metric, nothing = get_args(SetMetric)[int(arrays["metric"])], np.zeros(len(taxonomy), bool)
        pattern = cls.unfitted(taxonomy, metric, nothing, nothing).to_arrays()
        for name, like in pattern.items():
            found = arrays[name]
            if (found.shape, found.dtype) != (like.shape, like.dtype) or not np.isfinite(
                found
            ).all():
                raise ValueError(f"its rule for label sets has bad {name}")
        if min(arrays["counts"].min(), arrays["rows"]) < 0:
            raise ValueError("its rule for label sets has a negative count")
        rest = {name: arrays[name] for name in pattern.keys() - {"metric", "rows"}}
        return cls(taxonomy, metric, int(arrays["rows"]), **rest)


def terms(signals: np.ndarray) -> np.ndarray:
    """Return N_TERMS × pairs: 1, the signals, their bends, and the score times each other one."""
    bends = [
        np.maximum(signal - np.float32(knot), 0)
        for signal, knots in zip(signals, _KNOTS, strict=False)
        for knot in knots
    ]
    products = np.clip(signals[0], -1.2, 1) * signals[1:]
    return np.vstack([np.ones_like(signals[0]), signals, *bends, products])
