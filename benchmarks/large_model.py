"""Train a model in parts on two workers, then score it, and give each process's peak memory.

    python -m benchmarks.large_model DATASET TEST [--limit GB] [--prune X]

With `--limit`, the scheduler, each worker, the coordinator and each reader is in a control group of
its own, where the kernel kills what outgrows that memory. That needs root and cgroups v1.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.measuring import describe_machine, print_table
from benchmarks.testbed import Host, Testbed

STEPS = {
    "Train": "found = hotdist.train(dataset, out, cluster=address, **options).summary()",
    "First answer": (
        "model = hotdist.Model.load(out); import numpy\n"
        "model.predict(numpy.arange(model.featurizer.n_features)[None] % 10_000 == 0); found = {}"
    ),
    "Evaluate": "found = {'error': hotdist.evaluate(out, test)['error']}",
}
# Unlike `getrusage`, this peak does not start at that of the parent.
SCRIPT = """
import json, re, sys, hotdist
dataset, test, out, address, options = json.loads(sys.argv[1])
{}
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps(found | dict(peak_bytes=1024 * int(peak))))
"""


def own_memory_group() -> Path | None:
    """Return this process's control group, if it may make others in it."""
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        folder = Path("/sys/fs/cgroup/memory" + line.partition(":memory:")[2])
        if ":memory:" in line and os.access(folder, os.W_OK):
            return folder
    return None


def limited(limit: int | None, cleanup: ExitStack) -> Callable[[], object] | None:
    """Return what a new process calls to enter a group of its own."""
    if not limit:
        return None
    group = Path(tempfile.mkdtemp(prefix="hotdist-", dir=own_memory_group()))
    cleanup.callback(group.rmdir)
    (group / "memory.limit_in_bytes").write_text(str(limit))
    return lambda: (group / "cgroup.procs").write_text(str(os.getpid()))


def uncache(folder: Path) -> None:
    """Drop files from the system's cache, where they count against the limit of their writer."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(dataset: str, test: str, limit: int | None, **options: object) -> dict[str, Any]:
    results = {}
    with (
        ExitStack() as groups,
        tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch,
        Testbed(Path(scratch)) as bed,
    ):
        bed.replace_scheduler(preexec_fn=limited(limit, groups))
        for host in (Host("127.0.0.2"), Host("127.0.0.3")):  # on one, they would share its memory
            bed.start_worker(str(limit or 0), host=host, preexec_fn=limited(limit, groups))
        bed.have_workers(2)
        given = [
            dataset,
            test,
            f"{scratch}/model",
            bed.address,
            {"method": "one-vs-rest"} | options,
        ]
        for name, step in STEPS.items():
            command = [sys.executable, "-c", SCRIPT.format(step), json.dumps(given)]
            started = time.perf_counter()
            printed = subprocess.check_output(command, preexec_fn=limited(limit, groups))
            results[name] = json.loads(printed) | {"seconds": time.perf_counter() - started}
            if limit:
                uncache(Path(scratch, "model.parts"))
        if any(worker.process.poll() is not None for worker in bed.workers):
            raise RuntimeError("A worker was killed.")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("test")
    parser.add_argument("--limit", type=lambda gigabytes: int(1e9 * float(gigabytes)))
    parser.add_argument("--prune", type=float)
    args = parser.parse_args()
    if args.limit and not own_memory_group():
        parser.error("--limit needs root and cgroups v1")
    results = measure(args.dataset, args.test, args.limit, prune=args.prune)
    trained, error = results["Train"], results["Evaluate"]["error"]
    print(
        f"{trained['weight_bytes'] / 1e9:.2f} GB in {trained['parts']} parts, solved in "
        f"{trained['solve_seconds']:.0f} s to a gap of {trained['gap']:.2%}; {error:.1%} errors"
    )
    rows = [
        [name, f"{each['seconds']:.1f} s", f"{each['peak_bytes'] / 1e6:,.0f} MB"]
        for name, each in results.items()
    ]
    print_table(describe_machine(), [["", "From Python's start", "Peak resident"], *rows])


if __name__ == "__main__":
    main()
