import json
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from hotdist.pipeline import promotion, pruning
from hotdist.pipeline.records import RunStore
from hotdist.pipeline.run import run_pipeline
from tests.pipeline.tickets import tickets, write_tickets

FIXTURE = Path(__file__).parents[1] / "fixtures" / "runs-v1"


def test_runs_are_listed_and_compared(pipeline, cli):
    first = run_pipeline(pipeline)
    second = run_pipeline(pipeline, overrides={"train.C": 0.5})
    run_pipeline(pipeline, overrides={"train.C": 0.5})
    marked = [line for line in cli("runs", "list", "out").out.splitlines() if line[0] == "*"]
    assert [second.id in line for line in marked] == [True, True]
    comparison = cli("runs", "compare", pipeline, "--json").json
    assert [run["id"] for run in comparison["runs"]] == [first.id, second.id]
    assert comparison["differences"] == {"train.C": [1, 0.5]}
    assert "train.C" in cli("runs", "compare", "out", first.id, "current").out
    assert "Type more" in cli("runs", "show", "out", "2").err


def test_pruning_keeps_the_current_model_the_one_before_and_what_they_reuse(pipeline, cli):
    first, second, third = (run_pipeline(pipeline, overrides={"train.C": C}) for C in (0.1, 0.5, 1))
    for batch in (2, 3):
        write_tickets("labelled/bad.csv", tickets(batch, 900, mislabelled=True))
        assert run_pipeline(pipeline).status == "refused"
    model = Path("out/current.hotdist").read_bytes()
    planned = cli("runs", "prune", "out", "--keep", 1, "--dry-run", "--json").json["removed"]
    assert cli("runs", "prune", "out", "--keep", 1, "--json").json["removed"] == planned
    assert len(planned) == 2
    assert not Path("out/runs", planned[0]).exists()
    assert [path.name for path in Path("out/runs", first.id).iterdir()] == ["dataset"]
    assert Path("out", third.stages["train"].output).read_bytes() == model
    assert not run_pipeline(pipeline).worked
    assert cli("runs", "rollback", "out", "--json").json["current"] == second.id
    assert "pruned" in cli("runs", "rollback", "out").err
    assert cli("runs", "prune", "out", "--keep", 0).code == 1


def test_an_unfinished_run_is_pruned_only_when_it_cannot_be_alive(tmp_path):
    store = RunStore(str(shutil.copytree(FIXTURE, tmp_path / "out")))
    record = next(store.records())
    dead, maybe_alive = "20200101-000000-0000000000", "20200102-000000-0000000000"
    for name, age in ((dead, 8), (maybe_alive, 6)):
        started = pruning.now() - timedelta(days=age)
        store.save(
            record.model_copy(update={"id": name, "status": "unfinished", "started": started})
        )
    assert pruning.prune(store, 2).runs == [dead]


def test_a_record_holds_no_secret(pipeline, monkeypatch, cli):
    monkeypatch.setenv("LINK", "see https://me:hush@example.invalid/a?sig=hush")
    outcome = cli("run", pipeline, "--set", "samples=${LINK}", "--json")
    assert outcome.code == 0
    assert "hush" not in outcome.out + next(Path("out/runs").glob("*.json")).read_text()


def test_the_first_format_opens_whole(cli):
    store = RunStore(str(FIXTURE))
    assert store.find(store.ids()[0]).result("train")["settings"]["C"] == 2
    for record in store.records():
        stored = json.loads(Path(store.record_url(record.id)).read_text())
        assert stored == record.model_dump(mode="json", exclude_unset=True)
        assert cli("runs", "show", FIXTURE, record.id).code == 0
    assert [record.status for record in store.records()] == ["promoted", "promoted"]
    assert [each.action for each in promotion.history(store)] == ["rollback", "promote", "promote"]


def test_list_is_the_default_action_and_the_only_pipeline_the_default_one(cli):
    shutil.copytree(FIXTURE, "hotdist-runs/tickets")
    listed = cli("runs", "list", FIXTURE, "--json").json
    assert cli("runs", "--json").json == cli("runs", "tickets", "--json").json == listed
    newest, oldest = (run["id"] for run in listed["runs"])
    assert cli("runs", "show", "current", "--json").json["id"] == oldest
    compared = cli("runs", "compare", newest[-6:], oldest, "--json").json
    assert compared["differences"]["train.C"] == [2, 1]
    shutil.copytree(FIXTURE, "hotdist-runs/products")
    assert "products, tickets" in cli("runs").err


@pytest.mark.parametrize("folder", ["runs", "promotions"])
@pytest.mark.parametrize(
    ("content", "words"), [('{"format_version": 2}', "Upgrade"), ('{"id": ', "damaged")]
)
def test_a_newer_or_damaged_file_is_named(cli, folder, content, words):
    newest = max(Path(shutil.copytree(FIXTURE, "out"), folder).glob("*.json"))
    newest.write_text(content)
    outcome = cli("runs", "list", "out")
    assert outcome.code == 1
    assert words in outcome.err
    assert newest.name in outcome.err
