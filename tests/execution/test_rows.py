"""Ingest and predict lose workers, and still give every row exactly once."""

import csv
import os

import pyarrow.parquet as pq

from hotdist import Dataset, connect, ingest, predict
from tests.execution.traps import freeze, kill, retire, trapping


def test_ingest(bed, tickets, tmp_path):
    bed.have_workers(4)
    out = tmp_path / "dataset"
    harms = {"*/tickets-1.csv": retire, "*/part-00002.parquet": kill, "*/part-00005.*": freeze}
    with connect(bed.address, silence_seconds=2) as cluster:
        with trapping(bed, harms):
            dataset = ingest(tickets.files, out, cluster=cluster, shards=8)
        # The frozen worker wakes in the middle of a write that another has finished since.
        for worker in bed.workers:
            bed.thaw(worker)
    calm = Dataset.open(tickets.dataset)
    table = pq.read_table(dataset.folder, columns=["id", "label"]).to_pydict()
    assert sorted(zip(table["id"], table["label"], strict=True)) == sorted(tickets.labels.items())
    assert Dataset.open(out).fingerprint == calm.fingerprint
    assert set(os.listdir(dataset.folder)) == set(os.listdir(calm.folder))


def test_predict(bed, tickets, tmp_path):
    bed.have_workers(4)
    harms = {"*/tickets-1.csv": retire, "*/tickets-3.csv": kill, "*/tickets-5.csv": freeze}
    with connect(bed.address, silence_seconds=2) as cluster, trapping(bed, harms):
        predict(tickets.model, tickets.files, tmp_path / "answers.csv", cluster=cluster)
    with (tmp_path / "answers.csv").open() as file:
        answers = [(row["id"], row["prediction"]) for row in csv.DictReader(file)]
    assert answers == list(tickets.labels.items())
