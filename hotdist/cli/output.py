"""Results go to standard output; logs and errors go to standard error."""

import argparse
import json
import logging
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

logger = logging.getLogger("hotdist")


class TextLog(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return level + record.getMessage()


class JsonLog(logging.Formatter):
    """One object a line, with whatever a caller passed as `extra={"fields": …}`."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        return json.dumps(entry | getattr(record, "fields", {}), default=str)


class StandardError(logging.Handler):
    """Looks the stream up each time, since the live display puts its own in its place."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed pipe is no reason to end a run
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()


def start_logging(log_format: str) -> None:
    handler = StandardError()
    handler.setFormatter(JsonLog() if log_format == "json" else TextLog())
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)


def show(args: argparse.Namespace, result: Mapping[str, Any], text: str) -> None:
    """Print a command's result: the object under `--json`, the text otherwise."""
    print(json.dumps(result, allow_nan=False) if args.json else text)
