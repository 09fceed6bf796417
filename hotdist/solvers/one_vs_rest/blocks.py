"""Solve the bundles of one scope in rounds, on rows that are too many for one worker.

In a round each of P blocks ascends on its own rows, with steps P times as long so that together
they cannot overshoot (CoCoA+: Ma et al., ICML 2015). The coordinator then takes the proximal step.
Workers keep nothing but rows, so a round can be run again.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hotdist.execution import Block, Blocks
from hotdist.kernels.squared_hinge import (
    Steps,
    Terms,
    add_multipliers,
    add_scores,
    ascend,
    half_square,
    measure_loss,
)
from hotdist.kernels.vectors import LANES
from hotdist.solvers.one_vs_rest.bundles import (
    EMPTY,
    SOLVING_SHARE,
    Certificate,
    Goal,
    Labels,
    Sizes,
    SparseBundle,
    SquaredHinge,
    make_steps,
    sizes_of,
    zero_bundle,
)

# As in `bundles`, for one block. It is steered so that the weights' lag behind V stays between
# these shares of the gap: with more the centre is too slow, and with less the multipliers are.
_PROXIMAL, _PROXIMAL_PACE = 0.1, 1.5
_LEAST_LAG, _MOST_LAG = 0.1, 0.5

Multipliers = Mapping[int, SparseBundle]  # of one shard, by bundle


@dataclass(frozen=True)
class _Sums:
    """Arrays and numbers that add up over blocks, and each shard's multipliers."""

    parts: tuple[Any, ...]
    multipliers: dict[int, Multipliers]

    def __add__(self, other: "_Sums") -> "_Sums":
        parts = tuple(a + b for a, b in zip(self.parts, other.parts, strict=True))
        return _Sums(parts, self.multipliers | other.multipliers)


def _shards(block: Block, loss: SquaredHinge) -> Iterator[tuple[int, Terms, Labels]]:
    for batch in block.batches():
        yield from ((at, loss.terms(shard), loss.labels(shard)) for at, shard in batch.items())


def _survey(loss: SquaredHinge, bundles: list[np.ndarray], block: Block, _: object) -> _Sums:
    """Sum the number of blocks, each bundle's J(0), and the fields of `Sizes`."""
    total = _Sums((1, np.zeros(len(bundles)), np.zeros(loss.width), 0.0, 0), {})
    for _, terms, labels in _shards(block, loss):
        at_zero = np.array([labels.signs(spans, terms.costs)[1] for spans in bundles])
        total += _Sums((0, at_zero, *sizes_of(terms, loss.width)), {})
    return total


def _loss(
    loss: SquaredHinge, spans: np.ndarray, weights: SparseBundle, block: Block, _: object
) -> float:
    dense = weights.to_dense(loss.width)
    total = 0.0
    for _, terms, labels in _shards(block, loss):
        total += measure_loss(terms, labels.signs(spans, terms.costs)[0], dense)
    return total


def _scores(
    loss: SquaredHinge, spans: np.ndarray, weights: SparseBundle, block: Block, _: object
) -> np.ndarray:
    dense = weights.to_dense(loss.width)
    totals = np.zeros((4, LANES))
    for _, terms, labels in _shards(block, loss):
        add_scores(terms, labels.signs(spans, terms.costs)[0], dense, totals)
    return totals


@dataclass(frozen=True)
class _Ascent:
    """Measure the loss at `points`, make one pass from `queries`, and sum V afresh.

    Its sums are the number of blocks, and each bundle's loss, V and totals of `add_multipliers`.
    """

    loss: SquaredHinge
    bundles: dict[int, np.ndarray]  # those still unsolved, by number
    points: np.ndarray  # bundles × features × 16
    queries: np.ndarray
    by_feature: np.ndarray
    seed: int

    def __call__(self, block: Block, states: Mapping[int, Multipliers]) -> _Sums:
        weights, points = self.queries.copy(), self.points.copy()  # writable, as the kernels ask
        sums, totals = np.zeros(weights.shape), np.zeros((len(weights), 2, LANES))
        losses = np.zeros(len(weights))
        numbers = list(self.bundles)

        def work(at: int, terms: Terms, labels: Labels, steps: Steps, place: int) -> SparseBundle:
            signs = labels.signs(self.bundles[numbers[place]], terms.costs)[0]
            losses[place] += measure_loss(terms, signs, points[place])
            a = states.get(at, {}).get(numbers[place], EMPTY).to_dense(len(signs))
            state = (weights[place], zero_bundle(0), a, np.empty(len(signs), np.int32))
            ascend(terms, steps, signs, *state, (0.0, 0.0, 0.0), 1.0, self.seed)
            add_multipliers(terms, signs, a, sums[place], totals[place])
            return SparseBundle.of(a)

        multipliers: dict[int, Multipliers] = {}
        with ThreadPoolExecutor(block.threads) as pool:
            for at, terms, labels in _shards(block, self.loss):
                steps = make_steps(terms, block.count * self.by_feature, np.zeros(0, np.int64))
                found = pool.map(partial(work, at, terms, labels, steps), range(len(numbers)))
                multipliers[at] = dict(zip(numbers, found, strict=True))
        return _Sums((1, losses, sums, totals), multipliers)


def solve_in_rounds(
    blocks: Blocks, loss: SquaredHinge, bundles: list[np.ndarray], goal: Goal, seed: int
) -> list[Certificate]:
    """Solve bundles together, and return the certificate of each."""

    def measure(number: int, weights: np.ndarray) -> float:
        return blocks.run(partial(_loss, loss, bundles[number], SparseBundle.of(weights)), {})

    n_blocks, at_zero, *summed = blocks.run(partial(_survey, loss, bundles), {}).parts
    sizes = Sizes(*summed)
    found = [Certificate(goal, value, sizes) for value in at_zero.tolist()]
    unsolved = np.arange(len(bundles))
    proximal = _PROXIMAL
    points = queries = np.zeros((len(bundles), loss.width, LANES), np.float32)
    multipliers: dict[int, Multipliers] = {}
    for done in range(1, goal.rule.max_rounds + 1):
        step = ((n_blocks + proximal * n_blocks**2 * sizes.squares) ** -0.5).astype(np.float32)
        spans = {number: bundles[number] for number in unsolved.tolist()}
        result = blocks.run(_Ascent(loss, spans, points, queries, step, seed + done), multipliers)
        n_blocks, losses, sums, totals = result.parts
        multipliers = result.multipliers
        following = (points + step[:, None] * (sums - points)).astype(np.float32)

        gaps = 0.0
        for place, number in enumerate(spans):
            bundle = found[number]
            bundle.sweeps = done
            bundle.offer_multipliers(sums[place], totals[place])
            gap = half_square(points[place]) + losses[place] - bundle.bounds.lower
            gaps += gap
            if gap <= SOLVING_SHARE * bundle.allowed_gap or done == goal.rule.max_rounds:
                job = partial(_scores, loss, bundles[number], SparseBundle.of(following[place]))
                scores = blocks.run(job, {})
                bundle.offer_weights(following[place], gap, scores, partial(measure, number))

        lag = half_square((sums - following).reshape(-1, LANES))
        if lag < _LEAST_LAG * gaps:
            proximal *= _PROXIMAL_PACE
        elif lag > _MOST_LAG * gaps:
            proximal *= 1 / _PROXIMAL_PACE
        going_on = np.array([not found[number].is_met for number in spans])
        if not going_on.any():
            break
        unsolved, points = unsolved[going_on], following[going_on]
        queries = (points + step[:, None] * (sums[going_on] - points)).astype(np.float32)
    return [bundle.finish(partial(measure, number)) for number, bundle in enumerate(found)]
