"""The orthogonal-transfer penalty of Zhou, Xiao and Wu (2010), and the limit of its convexity."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from hotdist.errors import InputError
from hotdist.kernels.penalty import Products
from hotdist.objective.penalties import Penalty, largest
from hotdist.objective.tree import ColumnTree
from hotdist.taxonomy import Taxonomy

Diagonal = Literal["ones", "subtree"]

_NO_ROOM = 1e-9  # this near the limit, rounding decides whether the penalty is convex


@dataclass(frozen=True)
class Transfer:
    """A penalty, with what a model records of how it was chosen."""

    penalty: Penalty
    alpha: float | None = None
    alpha_limit: float | None = None  # None where no node has an ancestor, or alpha has no part
    is_own: bool = False  # from a user's matrix k


def diagonal_of(tree: ColumnTree, kind: Diagonal) -> np.ndarray:
    """Return each k_vv: 1, or the size of the column's subtree."""
    ones = np.ones(len(tree))
    return tree.subtree_sums(ones) if kind == "subtree" else ones


def uniform_transfer(tree: ColumnTree, diagonal: np.ndarray, alpha: float | None) -> Transfer:
    """Give every pair the weight alpha: by default, half of what convexity allows."""
    shape = Penalty.on_ancestors(tree, diagonal)
    ones = np.ones(len(shape.ancestors))
    if not len(ones):
        return Transfer(shape, alpha or 0.0)
    limit = largest(lambda a: shape.factor(diagonal, -a * ones) is not None, diagonal.max())
    alpha = limit / 2 if alpha is None else alpha
    if alpha >= limit * (1 - _NO_ROOM):
        raise InputError(
            f"alpha = {alpha:g} is not below this tree's convexity limit, {limit:.6g}, so no bound "
            f"would be valid. Choose a smaller alpha; the default is {limit / 2:.6g}."
        )
    penalty = replace(shape, absolute=alpha * ones) if alpha else Penalty.ridge(diagonal)
    return Transfer(penalty, alpha, limit)


def own_transfer(taxonomy: Taxonomy, tree: ColumnTree, k: Any) -> Transfer:
    """Take the weights from a matrix with a row and a column for each of `taxonomy.names[1:]`."""
    matrix, size = sp.coo_array(k, dtype=float), len(taxonomy) - 1
    if matrix.shape != (size, size):
        raise InputError(
            f"k has shape {matrix.shape}, but needs a row and a column for each of the {size} "
            "nodes below the root, in the order of taxonomy.names[1:]."
        )
    entries = matrix.tocsr()
    if not np.all(np.isfinite(entries.data) & (entries.data >= 0)) or (entries != entries.T).nnz:
        raise InputError("k must be symmetric, with finite entries that are not negative.")
    for upper, lower in zip(*sp.triu(entries, 1).nonzero(), strict=True):
        above, below = taxonomy.paths[upper + 1], taxonomy.paths[lower + 1]
        if below[: len(above)] != above:
            raise InputError(
                f"k couples '{taxonomy.names[upper + 1]}' and '{taxonomy.names[lower + 1]}', but "
                "neither is an ancestor of the other. Set that entry to 0."
            )
    places = tree.nodes - 1
    penalty = Penalty.on_ancestors(tree, entries.diagonal()[places])
    if len(penalty.ancestors):
        lower, upper = places[penalty.descendants], places[penalty.ancestors]
        # A column for "this node itself" shares its parent's place in k, but is not coupled to it.
        penalty = replace(penalty, absolute=np.where(lower == upper, 0, entries[lower, upper]))
    if not (penalty.diagonal.min() > 0 and penalty.convex_share(penalty.diagonal) > _NO_ROOM):
        raise InputError(
            "k is past the convexity limit: with its off-diagonal entries negated it must be "
            "positive definite. Raise its diagonal or lower the other entries."
        )
    return Transfer(penalty, is_own=True)


class OrthogonalPenalty:
    """Ω(W) = ½ Σ_v k_vv ‖w_v‖² + Σ_v Σ_{u ancestor of v} k_uv |w_u·w_v|, for use on its own.

    W is (features × nodes), with a column for each of `taxonomy.names[1:]`. Give `alpha` and
    `diagonal`, or a whole matrix `k`. Ω is strongly convex with the modulus `modulus`.
    """

    def __init__(
        self,
        taxonomy: Taxonomy,
        *,
        alpha: float | None = None,
        diagonal: Diagonal = "ones",
        k: Any = None,
    ) -> None:
        if diagonal not in ("ones", "subtree") or (alpha is not None and not alpha >= 0):
            raise InputError("diagonal must be 'ones' or 'subtree', and alpha not negative.")
        tree = ColumnTree(taxonomy.parents[1:] - 1, np.arange(1, len(taxonomy), dtype=np.int32))
        if k is None:
            transfer = uniform_transfer(tree, diagonal_of(tree, diagonal), alpha)
        else:
            transfer = own_transfer(taxonomy, tree, k)
        self._penalty = transfer.penalty
        self.alpha, self.alpha_limit = transfer.alpha, transfer.alpha_limit
        self.modulus = transfer.penalty.modulus

    def value(self, weights: np.ndarray) -> float:
        return self._penalty.value(self._products(weights))

    def subgradient(self, weights: np.ndarray) -> np.ndarray:
        """Return W K(s), where each s is the sign of its w_u·w_v."""
        penalty, size = self._penalty, len(self._penalty.diagonal)
        couplings = penalty.couplings(np.sign(self._products(weights).pairs))
        below = sp.csr_array((couplings, (penalty.descendants, penalty.ancestors)), (size, size))
        k = below + below.T + sp.diags_array(penalty.diagonal)
        return (k @ np.asarray(weights, float).T).T

    def _products(self, weights: np.ndarray) -> Products:
        columns = np.asarray(weights, float).T
        pairs = zip(self._penalty.descendants, self._penalty.ancestors, strict=True)
        dots = np.array([np.einsum("j,j", columns[v], columns[u]) for v, u in pairs])
        return Products(np.einsum("vj,vj->v", columns, columns), dots, covered=np.zeros(0))
