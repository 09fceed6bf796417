"""A whole job on S3, with nothing on any disk."""

import csv
import io

import pytest

from hotdist import Model, connect, storage, train
from tests.servers import ACCESS_KEY, SECRET_KEY


@pytest.fixture
def bed_on_s3(bed, s3):
    """Only workers that start now know the test server, so none is shared with other tests."""
    bed.have_workers(0)
    bed.have_workers(2)
    yield bed
    bed.have_workers(0)


@pytest.mark.slow
def test_sources_dataset_checkpoint_model_and_answers(bed_on_s3, s3, cli, tickets, caplog):
    def interrupt(played):
        if played.round == 2:
            raise KeyboardInterrupt

    def run(*words):
        outcome = cli(*words, "--scheduler", bed.address, "--json")
        seen.append((outcome.out + outcome.err).encode())
        return outcome

    def stored():
        filesystem, path = storage.resolve(s3)
        filesystem.invalidate_cache()
        return filesystem.cat(filesystem.find(path)).values()

    bed, seen = bed_on_s3, []
    dataset, model, answers = f"{s3}/dataset", f"{s3}/model", f"{s3}/answers.csv"
    for file in tickets.files:
        storage.write_bytes(f"{s3}/raw/{file.name}", file.read_bytes())
    assert run("ingest", f"{s3}/raw/*.csv", "--out", dataset).json["rows"] == len(tickets.labels)

    with connect(bed.address) as cluster, pytest.raises(KeyboardInterrupt):
        train(dataset, model, cluster=cluster, on_round=interrupt, tol=1e-4)
    assert storage.list_names(f"{model}.checkpoints")
    seen += stored()
    bed.have_workers(1)
    resumed = run("train", dataset, "--out", model, "--tol", 1e-4, "--resume")
    assert resumed.json["converged"]
    assert "round 2" in resumed.err
    assert Model.load(model).training["converged"]

    assert run("predict", model, dataset, "--out", answers).code == 0
    rows = csv.DictReader(io.StringIO(storage.read_bytes(answers).decode()))
    assert [(row["id"], row["prediction"]) for row in rows] == list(tickets.labels.items())
    assert storage.list_names(s3) == ["answers.csv", "dataset", "model", "raw"]

    bed.have_workers(0)
    bed.have_workers(1, environment={"AWS_SECRET_ACCESS_KEY": f"wrong-{SECRET_KEY}"})
    refused = run("evaluate", model, dataset)
    assert refused.code == 1
    assert "On a worker: Cannot " in refused.err

    seen += [*stored(), *(log.read_bytes() for log in bed.folder.glob("*.log"))]
    assert not [key for key in (ACCESS_KEY, SECRET_KEY) if key.encode() in b"".join(seen)]
