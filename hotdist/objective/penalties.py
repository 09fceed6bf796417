"""Penalties on W that couple columns with their ancestors, and their convexity."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hotdist.kernels.penalty import Products, TreeMatrix, factor_in_place
from hotdist.objective.tree import TOP, ColumnTree


@dataclass(frozen=True, eq=False)
class Penalty:
    """Ψ(W) = ½ Σ_v diagonal_v ‖w_v‖² + Σ_pairs (signed · w_u·w_v + absolute · |w_u·w_v|)

    over pairs of a column v and an ancestor u. As |t| is the most of s·t over s in [−1, 1], Ψ is
    the most of ½⟨W, K(s) W⟩, where K(s) has `signed + s · absolute` for each pair.
    """

    pair_starts: np.ndarray  # these two list each column's pairs, as in a `TreeMatrix`
    ancestors: np.ndarray
    diagonal: np.ndarray
    signed: np.ndarray
    absolute: np.ndarray

    @classmethod
    def ridge(cls, diagonal: np.ndarray) -> Self:
        """Return ½ Σ diagonal_v ‖w_v‖², with no pairs."""
        starts = np.zeros(len(diagonal) + 1, np.int64)
        return cls(starts, np.zeros(0, np.int32), diagonal.astype(float), np.zeros(0), np.zeros(0))

    @classmethod
    def on_ancestors(cls, tree: ColumnTree, diagonal: np.ndarray) -> Self:
        """Return the ridge with every pair of the tree, none of which has a weight yet."""
        chains: list[list[int]] = []
        for parent in tree.parents.tolist():
            chains.append([] if parent == TOP else [parent, *chains[parent]])
        starts = np.append(0, np.cumsum(tree.depths - 1, dtype=np.int64))
        ancestors = np.array([ancestor for chain in chains for ancestor in chain], np.int32)
        nothing = np.zeros(len(ancestors))
        return cls(starts, ancestors, diagonal.astype(float), nothing, nothing)

    @classmethod
    def multitask(cls, tree: ColumnTree, beta: float) -> Self:
        """Return ½ Σ ‖w_v‖² + ½ β Σ ‖w_v − w_parent‖², with no parent for the top columns."""
        below = tree.parents != TOP
        edges = np.where(below, 1, 0) + np.bincount(tree.parents[below], minlength=len(tree))
        penalty = cls.on_ancestors(tree, 1 + beta * edges)
        signed = np.zeros(len(penalty.ancestors))
        signed[penalty.pair_starts[:-1][below]] = -beta
        return replace(penalty, signed=signed)

    @cached_property
    def descendants(self) -> np.ndarray:
        """The lower column of each pair."""
        return np.repeat(np.arange(len(self.diagonal)), np.diff(self.pair_starts))

    def factor(self, diagonal: np.ndarray, pairs: np.ndarray) -> TreeMatrix | None:
        """Factor a matrix of this shape, if it is positive definite."""
        matrix = TreeMatrix(self.pair_starts, self.ancestors, diagonal.copy(), pairs.copy())
        return matrix if factor_in_place(matrix) else None

    def couplings(self, signs: np.ndarray) -> np.ndarray:
        """Return the entry of K(s) for each pair."""
        return self.signed + signs * self.absolute

    def room(self, pairs: np.ndarray, scale: np.ndarray) -> float:
        """Return the largest t for which K − t · diag(scale) is positive definite, from below."""
        most = float(np.min(self.diagonal / scale))
        if not pairs.any():
            return most
        return largest(lambda t: self.factor(self.diagonal - t * scale, pairs) is not None, most)

    def convex_share(self, scale: np.ndarray) -> float:
        """Return the largest t for which Ψ − (t/2) Σ scale_v ‖w_v‖² is convex, from below."""
        return self.room(-np.abs(self.signed) - self.absolute, scale)

    @cached_property
    def modulus(self) -> float:
        """The least eigenvalue of K with every pair against it."""
        return self.convex_share(np.ones(len(self.diagonal)))

    def factors_at(self, signs: np.ndarray) -> TreeMatrix:
        factors = self.factor(self.diagonal, self.couplings(signs))
        assert factors is not None, "K(s) is positive definite wherever the penalty is convex"
        return factors

    def value(self, products: Products, signs: np.ndarray | None = None) -> float:
        """Return Ψ, or with `signs` the ½⟨W, K(s) W⟩ that lies under it."""
        couplings = self.couplings(np.sign(products.pairs) if signs is None else signs)
        return float(self.diagonal @ products.norms / 2 + couplings @ products.pairs)


def largest(holds: Callable[[float], bool], most: float) -> float:
    """Bisect (0, most] for where `holds` ends, and return a value at which it still does, or 0."""
    low, high = 0.0, most
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
