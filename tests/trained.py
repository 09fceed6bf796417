"""Fixtures: small models, trained once, and rows to try them on."""

import pytest

import hotdist
from hotdist.execution import InlineRunner
from tests.evaluation.tagged import READING, write_tagged
from tests.model.tickets import write_tickets


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tickets")
    rows = write_tickets(folder / "train.csv", 1500, seed=0)
    hotdist.ingest(rows, folder / "train", cluster=InlineRunner())
    hotdist.train(folder / "train", folder / "tickets.model", cluster=InlineRunner())
    return folder / "tickets.model"


@pytest.fixture(scope="session")
def model(model_file):
    return hotdist.Model.load(model_file)


@pytest.fixture(scope="session")
def test_file(model_file):
    return write_tickets(model_file.with_name("test.csv"), 600, seed=1)


@pytest.fixture(scope="session")
def set_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagged")
    rows = write_tagged(folder / "train.csv", 1500, seed=0)
    hotdist.train(rows, folder / "tagged.model", cluster=InlineRunner(), **READING)
    return hotdist.Model.load(folder / "tagged.model")


@pytest.fixture(scope="session")
def tagged_file(tmp_path_factory):
    return write_tagged(tmp_path_factory.mktemp("tagged") / "test.csv", 1000, seed=1)
