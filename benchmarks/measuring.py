"""What the benchmarks share: timed processes, loaded rows and printed tables."""

import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import scipy.sparse as sp

from hotdist import Dataset
from hotdist.cli.tables import aligned
from hotdist.execution import usable_cores


def run_module(
    module: str, *words: object, python: str = sys.executable, **environment: str
) -> dict[str, Any]:
    """Run a module that prints JSON. Add its wall time and the peak memory of all its processes."""
    command = [python, "-m", module, *map(str, words)]
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as logged:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=printed, stderr=logged, env=os.environ | environment)
        while True:
            ended, status, usage = os.wait4(process.pid, os.WNOHANG)
            if ended:
                break
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        printed.seek(0)
        logged.seek(0)
        if status:
            raise subprocess.SubprocessError(f"{command} failed:\n{logged.read().decode()}")
        # Sampling can miss a short peak. The kernel has that of the largest process, but starts
        # the count at this process's own.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            peak = max(peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
        return json.load(printed) | {"wall_seconds": seconds, "peak_bytes": peak}


def hotdist(*words: object, **environment: str) -> dict[str, Any]:
    return run_module("hotdist", *words, "--json", **environment)


def median_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """Time after a first call, which may compile."""
    seconds = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:])


def all_rows(dataset: Dataset) -> tuple[sp.csr_array, np.ndarray]:
    """Return the features and each row's taxonomy node."""
    parts = [dataset.read_shard(shard) for shard in range(len(dataset.shards))]
    features = sp.vstack([part.features for part in parts], format="csr")
    features.indptr, features.indices = (
        array.astype(np.int32, copy=False) for array in (features.indptr, features.indices)
    )
    return features, np.concatenate([part.labels for part in parts])


def levels_of(paths: Sequence[Sequence[str]]) -> np.ndarray:
    """One column a level, as HiClass takes labels."""
    depth = max(map(len, paths))
    return np.array([[*path, *[""] * (depth - len(path))] for path in paths])


def describe_machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    memory = psutil.virtual_memory().total / 1e9
    return f"{usable_cores()} cores of {next(names, platform.processor())}, {memory:.0f} GB"


def print_table(title: str, rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    print(f"\n{title}\n{aligned(cells, '<' + '>' * (len(cells[0]) - 1))}", flush=True)


def gigabytes(result: dict[str, Any]) -> str:
    return f"{result['peak_bytes'] / 1e9:.2f} GB"
