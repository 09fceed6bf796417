"""Say how far a long pass has come."""

import logging
import time
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from hotdist import compile_notice

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_REPORTS = 5.0

Item = TypeVar("Item")


def with_progress(
    items: Iterable[Item], total: int, message: str, size: Callable[[Item], int] = lambda item: 1
) -> Generator[Item, None, None]:
    """Yield the items, and now and then log `message` with the sum of their sizes and `total`."""
    done = 0
    started = reported = time.monotonic()
    for item in items:
        done += size(item)
        if (now := time.monotonic()) - reported > SECONDS_BETWEEN_REPORTS:
            left = f", about {(now - started) * (total - done) / done:.0f} s left"
            logger.info(
                message + ("" if compile_notice.skews(now - started) else left), done, total
            )
            reported = now
        yield item
