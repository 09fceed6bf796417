"""Train on a real Dask cluster under seeded faults, and hold every bound against a known optimum.

    python -m benchmarks.soak [--faults 60] [--seed 0] [--json]

The problems are the orthogonal cases of tests/fixtures/optima, whose optima come from an
independent conic solver. The exit code is 0 only if every run converged and no bound was violated.
"""

import argparse
import itertools
import json
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from random import Random
from typing import Any

import hotdist
from benchmarks.paced_run import PacedRun
from benchmarks.testbed import CHECKOUT, Testbed, WorkerProcess, can_make_namespaces
from hotdist.execution import InlineRunner

OPTIMA = CHECKOUT / "tests" / "fixtures" / "optima"
OPTIMUM_ERROR = 2e-5  # relative
TOLERANCES = {"dual": 1e-4, "rda": 0.05}
WORKERS = 3
FAULTS_A_RUN = 6
SILENCE_SECONDS = 4
ROUND_SECONDS = 0.03  # about as long as a round takes, so that a fault may land anywhere in it


@dataclass
class Problem:
    name: str
    optimum: float
    dataset: Path
    objective: dict[str, Any]
    tolerances: dict[str, float] = field(default_factory=TOLERANCES.copy)

    def options(self, solver: str) -> dict[str, Any]:
        """Return the arguments of `train`."""
        solving = {"solver": solver, "tol": self.tolerances[solver], "calibrate": False}
        return {"source": self.dataset, **self.objective, "bias": False, **solving}

    def bounds_violated(self, bounds: Mapping[str, Any]) -> int:
        slack = OPTIMUM_ERROR * self.optimum
        held = [bounds["lower"] <= self.optimum + slack, bounds["upper"] >= self.optimum - slack]
        return held.count(False)


@dataclass
class Result:
    problem: str
    solver: str
    undisturbed_rounds: int
    rounds: int = 0  # as played, with those that were played again after a resume
    rounds_replayed: int = 0
    bounds_violated: int = 0
    finished: bool = False
    faults: list[tuple[str, str]] = field(default_factory=list)  # what, and when


def read_problems(folder: Path) -> list[Problem]:
    problems = []
    for tree in sorted(OPTIMA.iterdir()):
        dataset = folder / tree.name
        rows, taxonomy = tree / "rows.libsvm", str(tree / "taxonomy.txt")
        hotdist.ingest(rows, dataset, taxonomy=taxonomy, shards=2 * WORKERS, cluster=InlineRunner())
        for case in json.loads((tree / "optima.json").read_text())["cases"]:
            if case["method"] == "orthogonal":
                name, optimum = f"{tree.name} {case['diagonal']} C={case['C']:g}", case["optimum"]
                objective = {key: case[key] for key in ("C", "diagonal", "alpha")}
                problems.append(Problem(name, optimum, dataset, objective))
    return problems


class Trial:
    """One run to its tolerance, through whatever is done to it."""

    def __init__(self, bed: Testbed, problem: Problem, solver: str, out: Path) -> None:
        self.bed, self.problem, self.log = bed, problem, out.with_suffix(".log")
        options = problem.options(solver)
        undisturbed = hotdist.train(cluster=InlineRunner(), blocks=WORKERS, **options)
        self.result = Result(problem.name, solver, undisturbed.training["rounds"])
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
            self.result.rounds += 1
            self.result.rounds_replayed += max(0, self.round + 1 - report["round"])
            self.round = report["round"]
        self.result.finished = report.get("converged", False)

    @property
    def is_before_save(self) -> bool:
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
    trial.endure()
    trial.bed.thaw(worker)


def kill_every_worker(trial: Trial, _: WorkerProcess) -> None:
    trial.bed.have_workers(0)
    trial.bed.start_worker()
    trial.endure()


def cut_link_of_worker(trial: Trial, worker: WorkerProcess) -> None:
    trial.bed.plug(worker, connected=False)
    trial.endure()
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
    spacing = max(1, trial.result.undisturbed_rounds // count)
    for number in range(count):
        draws = random.random(), random.randrange(WORKERS), random.random()
        workers = trial.bed.have_workers(WORKERS)
        if number:
            time.sleep(0.5)  # the run notices new workers, and uses them from its next round
            trial.play(float("inf") if number == count - 1 else 2 + int(draws[0] * spacing))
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
    return trial.result


def soak(bed: Testbed, faults: int, seed: int) -> Iterator[Result]:
    random, problems = Random(seed), read_problems(bed.folder)
    kinds = WORKER_FAULTS + RUN_FAULTS + (LINK_FAULTS if bed.namespaces else [])
    decks = {solver: Deck(kinds, random) for solver in TOLERANCES}
    a_run, injected = min(FAULTS_A_RUN, -(-faults // len(decks))), 0
    for number, solver in enumerate(itertools.cycle(decks)):
        problem = random.choice(problems)
        print(f"Run {number + 1}: {solver}, {problem.name}", file=sys.stderr)
        trial = Trial(bed, problem, solver, bed.folder / f"run-{number + 1}.model")
        yield (result := disturb(trial, decks[solver], a_run, random))
        if not result.finished:
            print(trial.log.read_text(), file=sys.stderr)
            return
        if (injected := injected + len(result.faults)) >= faults:
            return


def summarise(results: list[Result]) -> dict[str, int]:
    return {
        "faults": sum(len(result.faults) for result in results),
        "runs": len(results),
        "runs_finished": sum(result.finished for result in results),
        "undisturbed_rounds": sum(result.undisturbed_rounds for result in results),
        "extra_rounds": sum(result.rounds - result.undisturbed_rounds for result in results),
        "rounds_replayed": sum(result.rounds_replayed for result in results),
        "bounds_violated": sum(result.bounds_violated for result in results),
    }


def print_tables(results: list[Result]) -> None:
    by_solver = [summarise([r for r in results if r.solver == name]) for name in TOLERANCES]
    print(f"{'':32}", *(f"{name:>8}" for name in [*TOLERANCES, "all"]))
    for key, total in summarise(results).items():
        counts = [*(each[key] for each in by_solver), total]
        print(f"{key.replace('_', ' '):32}", *(f"{count:8,}" for count in counts))
    struck = Counter(fault for result in results for fault in result.faults)
    moments = ["loading", "round", "save"]
    print(f"\n{'':32}", *(f"{moment:>8}" for moment in moments))
    for kind in sorted({kind for kind, _ in struck}):
        print(f"{kind:32}", *(f"{struck[kind, moment]:8}" for moment in moments))


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=60, help="how many, at least")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep every log")
    args = parser.parse_args(argv)
    if not (namespaces := can_make_namespaces()):
        print("No link is cut: network namespaces need root and iproute2.", file=sys.stderr)
    with (
        tempfile.TemporaryDirectory(prefix="hotdist-soak-") as scratch,
        Testbed(args.keep or Path(scratch), namespaces) as bed,
    ):
        results = list(soak(bed, args.faults, args.seed))
    summary = summarise(results)
    if args.json:
        print(json.dumps(summary | {"results": [*map(asdict, results)]}))
    else:
        print_tables(results)
    return int(summary["bounds_violated"] > 0 or summary["runs_finished"] < summary["runs"])


if __name__ == "__main__":
    raise SystemExit(main())
