"""A training run in a process of its own, which stops after each round until it is told to go on.

So a fault can be aimed at the loading, at a given round or at the save, however busy the machine.
"""

import json
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.testbed import Testbed

HANG_SECONDS = 120


class PacedRun:
    """`report` is the last thing that the run said: its stage, and after a round its bounds."""

    def __init__(self, bed: Testbed, log: Path, cluster: dict[str, Any], **train: Any) -> None:
        orders = json.dumps([{"scheduler": bed.address, **cluster}, train], default=str)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with log.open("ab") as file:
            self.process = bed.launch(
                [sys.executable, "-m", __name__, orders], stderr=file, **pipes
            )
        self.report: dict[str, Any] = {"stage": "starting"}
        self.is_waiting = False

    @property
    def has_ended(self) -> bool:
        return self.report["stage"] in ("saved", "ended", "hung")

    def release(self) -> None:
        if self.is_waiting:
            with suppress(BrokenPipeError):  # it was killed after its last report
                self.process.stdin.write(b"\n")
            self.is_waiting = False

    def step(self) -> dict[str, Any]:
        """Let the run reach its next stop."""
        self.release()
        if not select.select([self.process.stdout], [], [], HANG_SECONDS)[0]:
            self.report = {"stage": "hung"}
        else:
            line = self.process.stdout.readline()
            self.report = json.loads(line) if line else {"stage": "ended"}
        self.is_waiting = not self.has_ended
        return self.report


def main(orders: str) -> None:
    import logging

    from hotdist import connect, train

    def stop_at(stage: str, **facts: Any) -> None:
        print(json.dumps({"stage": stage, **facts}), flush=True)
        sys.stdin.readline()

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("hotdist").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    where, options = json.loads(orders)
    with connect(**where) as cluster:
        stop_at("connected", threads=cluster.slots)
        model = train(
            cluster=cluster, on_round=lambda each: stop_at("round", **each._asdict()), **options
        )
    facts = {name: model.training[name] for name in ("upper", "lower", "rounds", "converged")}
    print(json.dumps({"stage": "saved", **facts}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
