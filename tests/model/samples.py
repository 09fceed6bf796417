"""Seeded trees and untrained models, and slow recursive readings of them to serve as oracles."""

from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from hotdist import Model
from hotdist.features.union import FeatureUnion
from hotdist.model import search
from hotdist.model.input_map import InputMap
from hotdist.model.layout import Layout
from hotdist.model.path_head import PathHead
from hotdist.model.scorer import Scorer
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.taxonomy import Taxonomy

WIDTH = 9
KINDS = ["descent", "leaf", "tiers"]
HEAD = PathHead((1.5, 0.7), rows=100, damping=0.4, crowding=0.2)
seeds = st.integers(0, 10_000)
each_model = given(seed=seeds, kind=st.sampled_from(KINDS))


def ragged(seed, nodes=14):
    """A taxonomy with only children, empty subtrees and inner labels, and its columns."""
    rng = np.random.default_rng(seed)
    paths = [(), ("a",), ("b",)]
    for number in range(nodes):
        paths.append((*paths[rng.integers(len(paths))], f"n{number}"))
    taxonomy = Taxonomy(paths)
    counts = (rng.random(len(taxonomy)) < np.where(taxonomy.is_leaf, 0.85, 0.3)).astype(int)
    counts[:3] = 0, 1, 1
    return taxonomy, ColumnTree.grow(taxonomy, counts, predict_inner=True)


def children(tree, column):
    return np.flatnonzero(tree.parents == column).tolist()


def path_to(tree, column):
    return [] if column == TOP else [*path_to(tree, tree.parents[column]), int(column)]


def random_tiers(tree, rng):
    """Made-up groups in up to three tiers, with the columns scattered among them."""
    n_panels = rng.integers(1, len(tree.leaves) + 1)
    above = [TOP, *(rng.integers(min(panel, 3)) for panel in range(1, n_panels))]
    homes = rng.integers(n_panels, size=len(tree))
    homes[tree.leaves[:n_panels]] = np.arange(n_panels)
    members = [(home, column, -1) for column, home in enumerate(homes)]
    members += [(above[panel], -1, panel) for panel in range(1, n_panels)]
    panel_of, columns, child_panels = np.array(sorted(members), np.int32).T.copy()
    shares = np.eye(len(members))
    for classifier, panel in enumerate(panel_of):
        while panel != TOP:
            shares[classifier, rng.choice(np.flatnonzero(panel_of == panel))] += rng.random()
            panel = above[panel]
    starts = np.searchsorted(panel_of, np.arange(n_panels + 1)).astype(np.int32)
    return Layout.of_tiers(tree, starts, child_panels, columns, sp.csr_array(shares), beam=2)


@dataclass
class Sample:
    """A model, rows for it, and its definition worked out with dense arrays and loops."""

    model: Model
    rows: np.ndarray
    weights: np.ndarray  # the actual ones: (features and the bias) × classifiers

    @property
    def features(self):
        return sp.csr_array(self.rows)

    @property
    def scores(self):
        return self.rows @ self.weights[:-1] + self.weights[-1]

    def visited(self, row, beam=None):
        """Under tiers, the classifiers that the beam meets."""
        tiers, met, opened = self.model.scorer.layout, [], [0]
        scores = tiers.blend @ self.scores[row]
        while opened:
            tier = [c for p in opened for c in range(*tiers.panel_starts[p : p + 2])]
            groups = sorted(
                (c for c in tier if tiers.child_panels[c] >= 0), key=lambda c: -scores[c]
            )
            met, opened = met + tier, list(tiers.child_panels[groups[: beam or tiers.beam]])
        return met

    def leaf_scores(self, row, beam=None):
        tree, tiers, own = self.model.scorer.tree, self.model.scorer.layout, self.scores[row]
        if not tiers.in_tiers:
            return {leaf: own[path_to(tree, leaf)].sum() for leaf in tree.leaves}
        met = [c for c in self.visited(row, beam) if tiers.columns[c] in tree.leaves]
        return dict(zip(tiers.columns[met], (tiers.blend @ own)[met], strict=True))

    def probabilities(self, row, beam=None):
        """Each column's probability."""
        tree, fitted = self.model.scorer.tree, self.model.head

        def choice(options, level):
            factor = fitted.inverse_temperatures[min(level, len(fitted.inverse_temperatures) - 1)]
            factor *= len(options) ** fitted.crowding
            lead = options.max() - options.mean()
            return softmax(factor * options / (lead or 1) ** fitted.damping)

        probabilities = np.zeros(len(tree))
        if self.model.scorer.layout.rule == "leaf":
            scores = self.leaf_scores(row, beam)
            for leaf, probability in zip(
                scores, choice(np.array([*scores.values()]), 0), strict=True
            ):
                probabilities[path_to(tree, leaf)] += probability
            return probabilities
        for parent in np.unique(tree.parents):
            group = children(tree, parent)
            probabilities[group] = choice(self.scores[row, group], len(path_to(tree, parent)))
            probabilities[group] *= 1 if parent == TOP else probabilities[parent]
        return probabilities

    def choice(self, row):
        if self.model.scorer.layout.rule == "leaf":
            scores = self.leaf_scores(row)
            return max(scores, key=scores.get)
        column = TOP
        while options := children(self.model.scorer.tree, column):
            column = max(options, key=self.scores[row].__getitem__)
        return column


def sample(seed, kind, rows=6, bias=True):
    """The seed also picks the layout of the weights, a dense block, and whether there is mixing."""
    taxonomy, tree = ragged(seed)
    rng = np.random.default_rng(seed)
    tiers = random_tiers(tree, rng) if kind == "tiers" else None
    input_map = InputMap(
        rng.permutation(WIDTH)[:7].astype(np.int32), bias, n_dense=seed // 2 % 2 * 2
    )
    stored = rng.normal(size=(len(tiers.columns if tiers else tree), input_map.width))
    stored[:, :5] *= rng.random((len(stored), 5)) < 0.5
    mixing, actual = np.zeros((len(tree), len(tree))), stored.copy()
    if is_mixed := seed % 3 and not tiers:
        for column in range(len(tree)):
            for ancestor in path_to(tree, column)[:-1]:
                mixing[column, ancestor] = rng.normal() / 3
                actual[column] += mixing[column, ancestor] * actual[ancestor]
    weights = np.zeros((WIDTH + 1, len(stored)))
    weights[[*input_map.features, *[WIDTH] * bias]] = actual.T
    rule = "descent" if kind == "descent" else "leaf"
    stored, mixing = sp.csr_array(stored.astype(np.float32)), sp.csr_array(mixing)
    layout = tiers or Layout.of_tree(tree, rule, mixing if is_mixed else None)
    scorer = Scorer.from_matrix(layout, input_map, stored)
    if seed % 2:
        keep_sparse(scorer)
    model = Model(
        taxonomy=taxonomy,
        scorer=scorer,
        featurizer=FeatureUnion.for_vectors(WIDTH),
        inner_labels="leaf",
        training={},
        head=HEAD,
    )
    values = rng.normal(size=(rows, WIDTH)) * (rng.random((rows, WIDTH)) < 0.9)
    return Sample(model, values.astype(np.float32), weights)


def keep_sparse(scorer):
    """Lay a small scorer out as a large one would be."""
    with patch.multiple(search, _MOST_EXPANDED=0, _MOST_GROWTH=0):
        assert not len(scorer.search.panels.expanded)
