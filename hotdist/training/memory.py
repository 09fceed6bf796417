"""The memory that a fit takes: the measured sizes, and what the user is told of them."""

import logging
from typing import NamedTuple

from hotdist.errors import InputError
from hotdist.execution import describe_bytes, memory_at_hand
from hotdist.kernels.panels import Panels

logger = logging.getLogger(__name__)


class BytesPerWeight(NamedTuple):
    """Measured at the peak of a round, for each entry of W."""

    coordinator: int  # with one worker in its process
    worker: int
    task: int  # which plays both parts


BYTES_PER_WEIGHT = {"dual": BytesPerWeight(33, 24, 57), "rda": BytesPerWeight(72, 48, 96)}
BYTES_PER_EXAMPLE = 100  # under either solver
WORTH_TELLING_BYTES = 500_000_000


def require_memory(needed: int, panels: Panels, method: str, usable_share: float) -> None:
    """Refuse weights that this process has no room for, before they are allocated."""
    free = int(usable_share * memory_at_hand())
    if needed > free:
        raise InputError(
            f"Training {len(panels.of_column):,} nodes on {panels.n_features:,} features needs "
            f"{describe_bytes(needed)} of memory with --method {method}, and "
            f"{describe_bytes(free)} is free. Use --method one-vs-rest, which needs far less on a "
            "large tree, or keep fewer features with --max-features.",
            setting="method",
        )


def tell_memory(for_weights: float, for_rows: float) -> None:
    """Say how many bytes a large fit needs."""
    if for_weights + for_rows > WORTH_TELLING_BYTES:
        logger.info(
            "Training needs about %s of memory for the weights, and %s for the rows.",
            describe_bytes(for_weights),
            describe_bytes(for_rows),
        )
