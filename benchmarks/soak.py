"""Train on a real Dask cluster under seeded faults, and hold every bound against a known optimum.

    python -m benchmarks.soak [--faults 60] [--seed 0] [--kind rda] [--json]

The faults are shared evenly among the two solvers' rounds, on `orthogonal`, and the independent
tasks of `per-node`, of `one-vs-rest` and of a model whose workers write `parts`. The optima come
from other solvers. The exit code is 0 only if every run converged and no bound was violated.
"""

import argparse
import json
import math
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from random import Random

import hotdist
from benchmarks.known_problems import (
    TOLERANCES,
    WORKERS,
    Problem,
    generate_problems,
    objective_in_tiers,
    read_problems,
)
from benchmarks.paced_run import PacedRun
from benchmarks.testbed import Testbed, WorkerProcess, can_make_namespaces
from hotdist.execution import InlineRunner
from hotdist.model.parts import listed_parts, parts_folder

FAULTS_A_RUN = {"dual": 15, "rda": 15, "per-node": 6, "one-vs-rest": 6, "parts": 6}
SILENCE_SECONDS = 4
ROUND_SECONDS = 0.03  # about as long as a round takes, so that a fault may land anywhere in it


@dataclass
class Result:
    problem: str
    kind: str
    undisturbed_rounds: int = 0  # or tasks, here and below
    rounds: int = 0  # as played, with those that were played again after a resume
    rounds_replayed: int = 0
    attempts_lost: int = 0  # with a worker, and made again
    bounds_violated: int = 0
    stray_files: int = 0  # among a model's parts
    finished: bool = False
    faults: list[tuple[str, str]] = field(default_factory=list)  # what, and when


class Trial:
    """One run to its tolerance, through whatever is done to it."""

    def __init__(self, bed: Testbed, problem: Problem, kind: str, out: Path) -> None:
        self.bed, self.problem, self.log = bed, problem, out.with_suffix(".log")
        options, self.result = problem.options(kind), Result(problem.name, kind)
        self.has_tasks = options["method"] != "orthogonal"
        if not self.has_tasks:
            undisturbed = hotdist.train(cluster=InlineRunner(), **options | {"blocks": WORKERS})
            self.result.undisturbed_rounds = undisturbed.training["rounds"]
        self.options = options | {"out": out, "checkpoint_seconds": 1}
        self.round = 0
        bed.have_workers(WORKERS)
        self.start(resume=False)

    def start(self, resume: bool) -> None:
        cluster = {"silence_seconds": SILENCE_SECONDS}
        self.run = PacedRun(self.bed, self.log, cluster, resume=resume, **self.options)
        self.step()

    def step(self) -> None:
        if self.run.has_ended:
            return
        report = self.run.step()
        if "upper" in report:
            self.result.bounds_violated += self.problem.bounds_violated(report)
        if report["stage"] == "round":
            if self.has_tasks:  # a resumed run counts only those that are left
                self.result.undisturbed_rounds = self.result.undisturbed_rounds or report["tasks"]
                report["round"] += self.result.undisturbed_rounds - report["tasks"]
            self.result.rounds += 1
            self.result.rounds_replayed += max(0, self.round + 1 - report["round"])
            self.round = report["round"]
        self.result.finished = report.get("converged", False)
        if self.result.finished and self.result.kind == "parts":
            self.check_parts(report["upper"])

    def check_parts(self, upper: float) -> None:
        """The stored weights must have the objective that the run has reported."""
        out = self.options["out"]
        found = objective_in_tiers(hotdist.Model.load(out), self.problem.dataset)
        self.result.bounds_violated += not math.isclose(found, upper, rel_tol=1e-6)
        self.result.stray_files = len(set(os.listdir(parts_folder(out))) - listed_parts(out))

    @property
    def is_before_save(self) -> bool:
        if self.has_tasks:
            return self.round == self.result.undisturbed_rounds > 0
        return self.run.report.get("gap", 1) <= self.options["tol"]

    def play(self, rounds: float) -> None:
        """Play on, but stop short of the save."""
        until = self.result.rounds + rounds
        while self.result.rounds < until and not (self.run.has_ended or self.is_before_save):
            self.step()

    def endure(self) -> None:
        """Get through the step that the fault struck, and one that began after it."""
        self.step()
        self.play(1)

    def outlast_silence(self) -> None:
        """A round waits for a silent worker, but other tasks go on, and would hide the fault."""
        if self.has_tasks:
            time.sleep(SILENCE_SECONDS + 1)
        self.endure()

    def resume(self) -> None:
        while not self.run.has_ended:
            self.step()
        if self.run.report["stage"] == "ended":
            self.start(resume=True)
            self.endure()


def kill_worker(trial: Trial, worker: WorkerProcess) -> None:
    trial.bed.kill(worker)
    trial.endure()


def restart_worker_at_its_address(trial: Trial, worker: WorkerProcess) -> None:
    trial.bed.kill(worker)
    trial.bed.start_worker(instead_of=worker)
    trial.endure()


def retire_worker(trial: Trial, worker: WorkerProcess) -> None:
    trial.bed.retire(worker)
    trial.endure()


def freeze_worker(trial: Trial, worker: WorkerProcess) -> None:
    trial.bed.freeze(worker)
    trial.outlast_silence()
    trial.bed.thaw(worker)


def kill_every_worker(trial: Trial, _: WorkerProcess) -> None:
    trial.bed.have_workers(0)
    trial.bed.start_worker()
    trial.endure()


def cut_link_of_worker(trial: Trial, worker: WorkerProcess) -> None:
    trial.bed.plug(worker, connected=False)
    trial.outlast_silence()
    trial.bed.plug(worker, connected=True)


def cut_links_between_workers(trial: Trial, _: WorkerProcess) -> None:
    trial.bed.isolate_workers(True)
    trial.endure()
    trial.bed.isolate_workers(False)


def kill_coordinator(trial: Trial, worker: WorkerProcess) -> None:
    trial.run.process.kill()
    trial.bed.kill(worker)  # so that it resumes with another number of workers
    trial.resume()


def terminate_coordinator(trial: Trial, _: WorkerProcess) -> None:
    trial.run.process.send_signal(signal.SIGTERM)
    trial.resume()


def kill_scheduler(trial: Trial, _: WorkerProcess) -> None:
    trial.bed.replace_scheduler()
    trial.bed.have_workers(WORKERS - 1)
    trial.resume()


Fault = Callable[[Trial, WorkerProcess], None]
WORKER_FAULTS = [kill_worker, restart_worker_at_its_address, retire_worker, freeze_worker]
WORKER_FAULTS += [kill_every_worker]
LINK_FAULTS = [cut_link_of_worker, cut_links_between_workers]
RUN_FAULTS = [kill_coordinator, terminate_coordinator, kill_scheduler]


class Deck:
    """Deals every kind of fault once before any comes again."""

    def __init__(self, kinds: list[Fault], random: Random) -> None:
        self.kinds, self.random = kinds, random
        self.cards: list[Fault] = []

    def deal(self, but: list[Fault]) -> Fault:
        if set(self.cards) <= set(but):
            self.cards += self.random.sample(self.kinds, len(self.kinds))
        card = next(card for card in self.cards if card not in but)
        self.cards.remove(card)
        return card


def disturb(trial: Trial, deck: Deck, count: int, random: Random) -> Result:
    """Strike once in the loading, then in rounds all along the run, and once before the save."""
    spacing = max(1, trial.result.undisturbed_rounds // count - 4)
    least = WORKERS + 1 if trial.has_tasks else 2  # for every worker to be at work again
    for number in range(count):
        draws = random.random(), random.randrange(WORKERS), random.random()
        workers = trial.bed.have_workers(WORKERS)
        if number:
            time.sleep(0.5)  # the run notices new workers, and uses them from its next round
            trial.play(float("inf") if number == count - 1 else least + int(draws[0] * spacing))
        if trial.run.has_ended:
            break
        moment = "save" if trial.is_before_save else "round" if number else "loading"
        fault = deck.deal(but=[] if moment == "round" else RUN_FAULTS)
        trial.result.faults.append((fault.__name__.replace("_", " "), moment))
        print(f"  after round {trial.round}: {trial.result.faults[-1][0]}", file=sys.stderr)
        trial.run.release()
        time.sleep(draws[2] * ROUND_SECONDS)
        fault(trial, workers[draws[1]])
    while not trial.run.has_ended:
        trial.step()
    trial.run.process.kill()
    trial.result.attempts_lost = trial.log.read_text().count("Lost an attempt")
    return trial.result


def soak(bed: Testbed, faults: int, seed: int, kinds: list[str]) -> Iterator[Result]:
    random, orthogonal, generated = (
        Random(seed),
        read_problems(bed.folder),
        generate_problems(bed.folder),
    )
    harms = WORKER_FAULTS + RUN_FAULTS + (LINK_FAULTS if bed.namespaces else [])
    number = 0
    for kind in kinds:
        deck, left, most = Deck(harms, random), -(-faults // len(kinds)), FAULTS_A_RUN[kind]
        while left > 0:
            problem, number = generated.get(kind) or random.choice(orthogonal), number + 1
            print(f"Run {number}: {kind}, {problem.name}", file=sys.stderr)
            trial = Trial(bed, problem, kind, bed.folder / f"run-{number}.model")
            yield (result := disturb(trial, deck, min(most, left), random))
            if not result.finished:
                print(trial.log.read_text(), file=sys.stderr)
                return
            left -= len(result.faults)


def summarise(results: list[Result]) -> dict[str, int]:
    return {
        "faults": sum(len(result.faults) for result in results),
        "runs": len(results),
        "runs_finished": sum(result.finished for result in results),
        "undisturbed_rounds": sum(result.undisturbed_rounds for result in results),
        "extra_rounds": sum(result.rounds - result.undisturbed_rounds for result in results),
        "rounds_replayed": sum(result.rounds_replayed for result in results),
        "attempts_lost": sum(result.attempts_lost for result in results),
        "stray_files": sum(result.stray_files for result in results),
        "bounds_violated": sum(result.bounds_violated for result in results),
    }


def print_tables(results: list[Result]) -> None:
    by_kind = [summarise([r for r in results if r.kind == name]) for name in TOLERANCES]
    print(f"{'':32}", *(f"{name:>12}" for name in [*TOLERANCES, "all"]))
    for key, total in summarise(results).items():
        counts = [*(each[key] for each in by_kind), total]
        print(f"{key.replace('_', ' '):32}", *(f"{count:12,}" for count in counts))
    struck = Counter(fault for result in results for fault in result.faults)
    moments = ["loading", "round", "save"]
    print(f"\n{'':32}", *(f"{moment:>8}" for moment in moments))
    for kind in sorted({kind for kind, _ in struck}):
        print(f"{kind:32}", *(f"{struck[kind, moment]:8}" for moment in moments))


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=60, help="how many, at least")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kind", action="append", choices=FAULTS_A_RUN, help="run only these")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep every log")
    args = parser.parse_args(argv)
    if not (namespaces := can_make_namespaces()):
        print("No link is cut: network namespaces need root and iproute2.", file=sys.stderr)
    with (
        tempfile.TemporaryDirectory(prefix="hotdist-soak-") as scratch,
        Testbed(args.keep or Path(scratch), namespaces) as bed,
    ):
        results = list(soak(bed, args.faults, args.seed, args.kind or list(FAULTS_A_RUN)))
    summary = summarise(results)
    if args.json:
        print(json.dumps(summary | {"results": [*map(asdict, results)]}))
    else:
        print_tables(results)
    return int(summary["bounds_violated"] > 0 or summary["runs_finished"] < summary["runs"])


if __name__ == "__main__":
    raise SystemExit(main())
