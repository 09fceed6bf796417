"""The live display of rounds."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hotdist.cli.output import logger
from hotdist.solvers.rounds import Round, describe_gap

_SECONDS_BETWEEN_LINES = 2.0


def _describe(played: Round) -> str:
    if hasattr(played, "tasks"):
        return str(played)
    return (
        f"round {played.round:>4,}   upper {played.upper:<11,.7g} lower {played.lower:<11,.7g} "
        f"gap {describe_gap(played.gap):<8} {played.seconds:,.1f} s"
    )


@contextmanager
def showing_rounds(log_format: str) -> Iterator[Callable[[Round], None]]:
    """A terminal gets one line that keeps changing. A log gets a line every few seconds."""
    if log_format == "text" and sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True, soft_wrap=True).status("working") as status:
            yield lambda played: status.update(_describe(played))
        return
    logged = -math.inf

    def log(played: Round) -> None:
        nonlocal logged
        if time.monotonic() - logged >= _SECONDS_BETWEEN_LINES:
            figures = played._asdict() | getattr(played, "__dict__", {})
            fields = {name: x for name, x in figures.items() if math.isfinite(x)}
            logger.info(_describe(played), extra={"fields": fields})
            logged = time.monotonic()

    yield log
