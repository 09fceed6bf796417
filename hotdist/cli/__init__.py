"""The `hotdist` command. Each module named in `COMMAND_MODULES` registers its own commands."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from hotdist import __version__
from hotdist.cli.output import report_failure, start_logging
from hotdist.errors import HotdistError

COMMAND_MODULES: tuple[str, ...] = (
    "ingest",
    "train",
    "predict",
    "evaluate",
    "inspect",
    "run",
    "runs",
    "catalog",
    "reproduce",
)
INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hotdist", description="Train classifiers whose labels form a tree."
    )
    parser.add_argument("--version", action="version", version=f"hotdist {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMAND_MODULES:
        import_module(f"hotdist.cli.{name}").register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    start_logging(args.log_format)
    # Schedulers stop jobs with SIGTERM; unwinding lets a command checkpoint and clean up.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return args.run(args) or 0
    except HotdistError as error:
        report_failure(str(error))
        return error.exit_code
    except KeyboardInterrupt as interrupt:
        report_failure(f"Interrupted. {interrupt}".strip())
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`; Python would fail again on flushing at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
