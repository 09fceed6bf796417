import logging
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import pytest

import hotdist
from benchmarks.known_problems import read_problems
from benchmarks.testbed import Testbed
from hotdist.execution import InlineRunner


@pytest.fixture(scope="session")
def standing_bed(tmp_path_factory):
    with Testbed(tmp_path_factory.mktemp("cluster")) as bed:
        yield bed


@pytest.fixture
def bed(standing_bed):
    """A scheduler process that tests share. Each asks it for the workers that it needs."""
    yield standing_bed
    for worker in standing_bed.workers:
        standing_bed.thaw(worker)


@pytest.fixture(scope="session")
def problems(tmp_path_factory):
    """Two datasets and settings whose optima are known."""
    known = read_problems(tmp_path_factory.mktemp("problems"))
    quick = [each for each in known if each.name.startswith("two-level") and "C=0.5" in each.name]
    return [replace(each, tolerances={"dual": 1e-3, "rda": 0.01}) for each in quick]


@pytest.fixture
def problem(problems):
    return problems[0]


@dataclass
class Tickets:
    files: list
    labels: dict  # by id, in the files' order
    dataset: Path
    model: Path


@pytest.fixture(scope="session")
def tickets(tmp_path_factory):
    """Generated tables whose texts give their labels away, and what a calm run makes of them."""
    folder, random = tmp_path_factory.mktemp("tickets"), Random(0)
    files, labels = [folder / f"tickets-{number}.csv" for number in range(8)], {}
    for file in files:
        lines = ["id,text,label"]
        for _ in range(50):
            name = f"t{len(labels)}"
            label = random.choice(["billing/refund", "billing/invoice", "it/login", "it/printer"])
            labels[name] = label
            lines.append(f"{name},{label.replace('/', ' ')} word{random.randrange(20)},{label}")
        file.write_text("\n".join(lines))
    dataset = hotdist.ingest(files, folder / "dataset", shards=8, cluster=InlineRunner())
    hotdist.train(dataset, folder / "model", cluster=InlineRunner())
    return Tickets(files, labels, folder / "dataset", folder / "model")


@pytest.fixture(autouse=True)
def no_stale_log_handler():
    """An earlier command's handler would write to its closed capture, and complain."""
    logging.getLogger("hotdist").handlers.clear()
