"""The command that compiles the kernels ahead of time."""

import logging
import time
from argparse import Namespace

from hotdist.cli.output import logger, show
from hotdist.kernels.compiling import config
from hotdist.warmup import compile_kernels
from hotdist.wording import counted


def compile_all(args: Namespace) -> None:
    logger.info("Compiling the kernels that the cache lacks. All of them take a minute or two.")
    logger.setLevel(logging.WARNING)  # the progress of the tiny jobs would mean nothing to the user
    started = time.perf_counter()
    folders = compile_kernels()
    seconds, folder = time.perf_counter() - started, str(folders[-1]) if folders else None
    cpu = config.CPU_NAME or "this CPU"
    text = f"Compiled {counted(len(folders), 'kernel')} for {cpu} in {seconds:.0f} s, into {folder}"
    result = {"compiled": len(folders), "cpu": config.CPU_NAME, "folder": folder}
    show(args, result, text if folders else "Every kernel was compiled already.")


COMMANDS = {"compile": compile_all}
