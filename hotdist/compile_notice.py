"""Tell the user, and those who estimate the time left, that kernels are being compiled."""

import logging
import math
import time

logger = logging.getLogger(__name__)

under_way = 0  # in this process; a worker's heartbeats carry it to the coordinator
_seen_at = -math.inf


def note() -> None:
    """Record that this process, or one of its workers, is compiling now."""
    global _seen_at
    if _seen_at == -math.inf:
        logger.info(
            "Compiling kernels, which can take a minute or two. `hotdist compile` does that ahead "
            "of time."
        )
    _seen_at = time.monotonic()


def skews(seconds: float) -> bool:
    """Tell whether compiling may have taken over a fifth of the last `seconds`."""
    return time.monotonic() - _seen_at < 0.8 * seconds
