from dataclasses import dataclass
from random import Random
from typing import ClassVar

import pytest

import hotdist
from benchmarks.soak import read_problems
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
    """Datasets and settings whose optima are known."""
    return read_problems(tmp_path_factory.mktemp("problems"))


@dataclass
class Tickets:
    files: list
    labels: dict  # by id, in the files' order
    columns: ClassVar = {"text_columns": ["text"], "label_columns": ["label"], "id_column": "id"}


@pytest.fixture(scope="session")
def tickets(tmp_path_factory):
    """Generated tables in which each text gives its label away."""
    folder, random = tmp_path_factory.mktemp("tickets"), Random(0)
    tickets = Tickets([folder / f"tickets-{number}.csv" for number in range(8)], {})
    for file in tickets.files:
        lines = ["id,text,label"]
        for _ in range(50):
            name = f"t{len(tickets.labels)}"
            label = random.choice(["billing/refund", "billing/invoice", "it/login", "it/printer"])
            tickets.labels[name] = label
            lines.append(f"{name},{label.replace('/', ' ')} word{random.randrange(20)},{label}")
        file.write_text("\n".join(lines))
    return tickets


@pytest.fixture(scope="session")
def tickets_model(tickets, tmp_path_factory):
    folder, inline = tmp_path_factory.mktemp("tickets-model"), InlineRunner()
    dataset = hotdist.ingest(tickets.files, folder / "dataset", cluster=inline, **tickets.columns)
    return hotdist.train(dataset, cluster=inline)
