"""Signal `train` and `run` at random moments, and print a line of JSON on each outcome.

Every command starts afresh. One forked from here would lack Dask's threads, and stall.
"""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from hotdist import interrupts


def command(kind, folder):
    """Return its words, and the file whose appearance cannot be undone."""
    if kind == "run":
        words = ["run", "tickets.yaml", "--set", f"output={folder}"]
        return words, folder / "promotions/000001.json"
    return ["train", "labelled", "--out", str(folder / "model"), "--tol", "0.1"], folder / "model"


def start(words, log):
    return subprocess.Popen([sys.executable, "-m", "hotdist", *words], stdout=log, stderr=log)


def wait_until_hotdist_runs(pid):
    """While the interpreter starts, a signal has its default effect."""
    while True:
        caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
        if int(caught, 16) >> (signal.SIGTERM - 1) & 1:
            return
        time.sleep(0.001)


def trial(kind, folder, number, delay):
    words, result = command(kind, folder)
    with Path(f"{folder}.log").open("w+") as log:
        process = start(words, log)
        wait_until_hotdist_runs(process.pid)
        time.sleep(delay)
        os.kill(process.pid, signal.SIGSTOP)  # to see how far it had come when the signal was sent
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        done_before = result.exists()
        os.kill(process.pid, number)
        os.kill(process.pid, signal.SIGCONT)
        try:
            process.wait(60)
        except subprocess.TimeoutExpired:
            process.kill()
        log.seek(0)
        outcome = {"kind": kind, "code": process.wait()}
        return outcome | {"before": done_before, "after": result.exists(), "log": log.read()}


def play(count):
    seconds = {}
    for place, kind in enumerate(["run", "train"] * 2):
        began = time.monotonic()
        assert start(command(kind, Path(f"whole-{place}"))[0], sys.stderr).wait() == 0
        seconds[kind] = time.monotonic() - began
    chance = random.Random(0)
    for place in range(count):
        kind = chance.choice(["run", "train"])
        delay = chance.uniform(0, 1.2 * seconds[kind])
        outcome = trial(kind, Path(f"out-{place}"), chance.choice(interrupts.SIGNALS), delay)
        if outcome["before"]:  # the machine may have been busier when the command was timed
            seconds[kind] = min(seconds[kind], delay)
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    play(int(sys.argv[1]))
