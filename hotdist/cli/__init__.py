"""The `hotdist` command. `commands.py` declares each command, and other modules run them."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from hotdist import interrupts
from hotdist.cli.commands import build_parser
from hotdist.cli.output import logger, start_logging
from hotdist.cli.parser import typed_settings
from hotdist.errors import HotdistError


def main(argv: Sequence[str] | None = None) -> int:
    start_logging("text")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may have letters that the locale lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with interrupts.unwinding():
            args = build_parser().parse_args(argv)
            start_logging(args.log_format)
            args.options, args.cluster = typed_settings(args)
            # Only now, so that `--help` and a mistyped flag pay for no large library.
            run = import_module(f"hotdist.cli.{args.module}").COMMANDS[args.command]
            code: int = run(args) or 0
            sys.stdout.flush()
            return code
    except HotdistError as error:
        from hotdist.storage import redact

        logger.error(redact(str(error)))
        return error.exit_code
    except KeyboardInterrupt as interrupt:
        # It may have left a module half imported, so nothing more can be imported.
        logger.error(f"Interrupted. {interrupt}".strip())
        return interrupts.EXIT_CODE
    except BrokenPipeError:  # as under `| head`; Python would fail again on flushing at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
