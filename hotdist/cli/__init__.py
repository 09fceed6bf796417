"""The `hotdist` command. Each module named in `COMMAND_MODULES` registers its own commands."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from hotdist import __version__, interrupts
from hotdist.cli.output import logger, report_failure, start_logging
from hotdist.cli.parser import Parser
from hotdist.errors import HotdistError

COMMAND_MODULES: tuple[str, ...] = (
    "ingest",
    "train",
    "predict",
    "evaluate",
    "inspect",
    "audit",
    "rename",
    "run",
    "runs",
    "catalog",
    "reproduce",
)
_EXAMPLE = """\
hotdist train products.csv --out products.model
hotdist predict products.model --text 'blue enamel kettle'"""


def build_parser() -> Parser:
    parser = Parser(
        prog="hotdist",
        description="Train classifiers whose labels form a tree.",
        epilog="`hotdist COMMAND --help` describes a command.",
        example=_EXAMPLE,
    )
    parser.add_argument("--version", action="version", version=f"hotdist {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMAND_MODULES:
        import_module(f"hotdist.cli.{name}").register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    start_logging("text")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may have letters that the locale lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with interrupts.unwinding():
            args = build_parser().parse_args(argv)
            start_logging(args.log_format)
            code = args.run(args) or 0
            sys.stdout.flush()
            return code
    except HotdistError as error:
        report_failure(str(error))
        return error.exit_code
    except KeyboardInterrupt as interrupt:
        # It may have left a module half imported, so nothing more can be imported.
        logger.error(f"Interrupted. {interrupt}".strip())
        return interrupts.EXIT_CODE
    except BrokenPipeError:  # as under `| head`; Python would fail again on flushing at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
