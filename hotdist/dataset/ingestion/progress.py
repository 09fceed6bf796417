"""Say how far a long pass has come."""

import logging
import time
from collections.abc import Generator, Iterable
from typing import TypeVar

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_REPORTS = 5.0

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], total: int, message: str) -> Generator[Item, None, None]:
    reported = time.monotonic()
    for done, item in enumerate(items, start=1):
        if time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
            logger.info(message, done, total)
            reported = time.monotonic()
        yield item
