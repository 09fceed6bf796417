"""Loops over a one-vs-rest panel's (features × 16) weights: pruning, and making them sparse."""

import numpy as np

from hotdist.kernels.compiling import kernel
from hotdist.kernels.lanes import (
    LANES,
    doubles,
    load,
    nonzero_bits,
    singles,
    store,
    total,
    where_positive,
)
from hotdist.kernels.vectors import prefetch

# A lane's threshold starts at this share of its budget, and grows by each factor that fits.
_LEAST_SHARE, _FACTORS = 2.0**-24, (2.0**12, 2.0**6, 2.0**3, 2.0**1.5, 2.0**0.75, 2.0**0.375)
_BITS_IN = np.array([byte.bit_count() for byte in range(256)])
_AHEAD = 12  # features, whose places in a large matrix are fetched meanwhile


@kernel
def half_square(sums: np.ndarray) -> float:
    squares = doubles(0)
    for feature in range(len(sums)):
        squares += doubles(load(sums, feature)) * load(sums, feature)
    return total(squares) / 2


@kernel
def prune(
    weights: np.ndarray,
    squares: np.ndarray,
    active: np.ndarray,
    budgets: np.ndarray,
    out: np.ndarray,
) -> float:
    """Copy the weights, less those that matter least. Return ½‖out‖².

    Near the optimum, J rises by about w² (½ + active · squares) without a weight w, where `active`
    is the share of the rows' cost that has a loss. Each lane drops weights up to its budget.
    """
    shares, budget = singles(load(active, 0)), singles(load(budgets, 0))
    threshold = budget * _LEAST_SHARE
    for factor in _FACTORS:
        trial, spent = threshold * factor, singles(0)
        for feature in range(len(weights)):
            w = load(weights, feature)
            rise = w * w * (shares * squares[feature] + 0.5)
            spent += where_positive(trial - rise, rise)
        threshold += where_positive(budget - spent, trial - threshold)
    norms = doubles(0)
    for feature in range(len(weights)):
        w = load(weights, feature)
        w = w - where_positive(threshold - w * w * (shares * squares[feature] + 0.5), w)
        store(out, feature, w)
        norms += doubles(w) * w
    return total(norms) / 2


@kernel
def pack(weights: np.ndarray, masks: np.ndarray, values: np.ndarray) -> int:
    """Set a bit in a feature's mask for each weight that is not 0, list those, and count them."""
    count = 0
    for feature in range(len(weights)):
        masks[feature] = nonzero_bits(load(weights, feature))
        if masks[feature]:
            for lane in range(LANES):
                values[count] = weights[feature, lane]
                count += weights[feature, lane] != 0
    return count


@kernel
def count_weights(features: np.ndarray, masks: np.ndarray, counts: np.ndarray) -> None:
    """Add the number of packed weights to each feature's count."""
    for k in range(len(features)):
        counts[features[k]] += _BITS_IN[masks[k] & 255] + _BITS_IN[masks[k] >> 8]


@kernel
def scatter(
    features: np.ndarray,
    masks: np.ndarray,
    values: np.ndarray,
    first: int,
    places: np.ndarray,
    classifiers: np.ndarray,
    out: np.ndarray,
) -> None:
    """Append packed weights to a matrix by feature, at `places`. Lane 0 is classifier `first`."""
    taken = 0
    for k in range(len(features)):
        later = places[features[min(k + _AHEAD, len(features) - 1)]]
        prefetch(classifiers, later)
        prefetch(out, later)
        place, mask = places[features[k]], np.int64(masks[k])
        while mask:
            below = (mask - 1) & ~mask  # the bits under its lowest
            lane = _BITS_IN[below & 255] + _BITS_IN[below >> 8]
            classifiers[place], out[place] = first + lane, values[taken]
            place, taken, mask = place + 1, taken + 1, mask & (mask - 1)
        places[features[k]] = place
