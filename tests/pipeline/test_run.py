import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import hotdist
from hotdist import storage
from hotdist.features.encoder import Encoder
from hotdist.pipeline import promotion
from hotdist.pipeline.records import RunStore
from hotdist.pipeline.run import run_pipeline
from hotdist.pipeline.stages import Stages
from tests.features.encoders import write_encoder
from tests.pipeline.tickets import lay_out, tickets, write_tickets

CURRENT = Path("out/current.hotdist")


class NoCluster:
    def __getattr__(self, name):
        raise AssertionError("a run with nothing new used the cluster")


def worked(record):
    return [
        name for name, stage in record.stages.items() if stage.run == record.id and name != "gate"
    ]


def play_three_nights(root, cluster):
    def night(day, cluster):
        return run_pipeline("nightly", cluster=cluster, date=f"2031-01-0{day}")

    def current_model():
        return storage.read_bytes(f"{root}/nightly/current.hotdist")

    lay_out(root)
    first = night(1, cluster)
    assert (first.status, first.exit_code, first.current) == ("promoted", 0, first.id)
    model, answers = current_model(), storage.read_bytes(f"{root}/predictions/2031-01-01.csv")
    predicted = [row["prediction"] for row in csv.DictReader(answers.decode().splitlines())]
    assert predicted == [row["label"] for row in tickets(99, 12)]

    second = night(2, NoCluster())
    assert (second.status, second.exit_code, worked(second)) == ("unchanged", 0, [])
    assert "Nothing new" in second.message

    write_tickets(f"{root}/labelled/2.csv", tickets(2, 400, mislabelled=True))
    third = night(3, cluster)
    assert (third.status, third.exit_code, third.current) == ("refused", 3, first.id)
    assert third.result("baseline")["rows"] == third.result("evaluate")["rows"]
    assert third.result("baseline")["rows"] > first.result("evaluate")["rows"]
    assert current_model() == model
    for day in (2, 3):
        assert storage.read_bytes(f"{root}/predictions/2031-01-0{day}.csv") == answers

    assert night(3, NoCluster()).exit_code == 3
    assert current_model() == model
    return first, third


@pytest.mark.slow
def test_three_nights_on_two_worker_processes(tmp_path, two_workers, caplog):
    first, third = play_three_nights(tmp_path, two_workers)
    assert caplog.text.count("badly labelled") == 1
    assert "<html" in Path("nightly", third.stages["report"].output).read_text()
    assert first.result("train")["lower"] <= first.result("train")["upper"]
    assert first.result("ingest")["fingerprint"] != third.result("ingest")["fingerprint"]
    assert first.versions["hotdist"] == hotdist.__version__


@pytest.mark.slow
def test_three_nights_rollback_and_pruning_on_s3(s3, monkeypatch, cli):
    monkeypatch.setenv("NIGHTLY_ROOT", s3)
    first, third = play_three_nights(s3, None)
    waived = ["--set", "gate=null", "--set", "gate.no_worse=false"]
    assert cli("run", "nightly", *waived, "--json").json["status"] == "promoted"
    assert cli("runs", "rollback", "nightly", "--json").json["current"] == first.id
    assert third.id in cli("runs", "prune", f"{s3}/nightly", "--keep", 1, "--json").json["removed"]
    assert hotdist.Model.load(f"{s3}/nightly/current.hotdist").training["rows"] < 300
    assert list(Path().iterdir()) == []


def test_only_the_stages_whose_inputs_changed_run_again(pipeline):
    def rerun(**overrides):
        return worked(run_pipeline(pipeline, overrides=overrides))

    assert rerun() == ["ingest", "train", "evaluate"]
    assert rerun(**{"gate.max_error": 0.5, "train.threads": 2, "train.C": 1}) == []
    write_tickets("labelled/1.csv", tickets(1))
    assert rerun() == ["ingest"]
    write_tickets("test.csv", tickets(51, 100))
    assert rerun() == ["evaluate"]
    assert rerun(**{"train.C": 2}) == ["train", "evaluate"]
    assert rerun(**{"ingest.word_ngrams": 2})[:3] == ["ingest", "train", "evaluate"]


def test_old_files_are_not_parsed_again_and_rows_keep_their_side(pipeline, monkeypatch):
    def train_ids():
        record = run_pipeline(pipeline, overrides={"data.test": None, "gate.no_worse": False})
        shards = pq.read_table(
            sorted(Path("out", record.stages["ingest"].output).glob("*/part-*.parquet"))
        )
        assert len(shards) + record.result("evaluate")["rows"] == 300 * len(os.listdir("labelled"))
        return set(shards["id"].to_pylist()), record.result("ingest")

    before, _ = train_ids()
    write_tickets("labelled/0.csv", tickets(0))
    after, summary = train_ids()
    assert {id for id in after if id.startswith("1-")} == before
    assert summary["files_reused"] == 1


def test_a_model_worse_than_the_current_one_stays_refused_even_after_a_rollback(pipeline, cli):
    poor = {"ingest.max_features": 2}
    first = run_pipeline(pipeline, overrides=poor)
    assert run_pipeline(pipeline).status == "promoted"
    middling = ["--set", "ingest.max_features=8"]
    refusal = cli("run", pipeline, *middling)
    assert refusal.code == 3
    assert "worse than the current model's" in refusal.out
    assert cli("runs", "rollback", pipeline, "--json").json["current"] == first.id
    assert cli("run", pipeline, *middling).code == 3
    assert cli("run", pipeline, *middling, "--set", "gate.max_error=0.99").code == 0


def test_a_rollback_outlasts_quiet_nights_and_pruning_but_not_new_data(pipeline, cli):
    first = run_pipeline(pipeline)
    model = CURRENT.read_bytes()
    write_tickets("labelled/2.csv", tickets(2))
    second = run_pipeline(pipeline)
    assert CURRENT.read_bytes() != model
    cli("runs", "rollback", "out")
    for _ in range(2):
        quiet = run_pipeline(pipeline, cluster=NoCluster(), overrides={"keep_runs": 1})
        assert (quiet.exit_code, quiet.current, CURRENT.read_bytes()) == (0, first.id, model)
        assert "rolled back" in quiet.message
    assert "promoted no model" in cli("runs", "rollback", "out", "--to", quiet.id).err
    assert cli("runs", "rollback", "out", "--to", second.id[-8:]).code == 0
    assert "rolled back" not in run_pipeline(pipeline).message
    cli("runs", "rollback", "out")
    write_tickets("labelled/3.csv", tickets(3))
    assert run_pipeline(pipeline).status == "promoted"


def test_a_model_that_did_not_converge_is_refused(pipeline):
    record = run_pipeline(pipeline, overrides={"train.max_rounds": 1, "train.tol": 1e-6})
    assert (record.status, record.current, CURRENT.exists()) == ("refused", None, False)


def test_a_tuned_model_is_promoted_and_not_tuned_again(pipeline, cli):
    tuned = ["--set", "train=null", "--set", "tune={budget_seconds: 2, tol: 0.1}"]
    first = cli("run", pipeline, *tuned)
    assert first.code == 0, first.err
    [chosen, *rest] = hotdist.Model.load(CURRENT).training["leaderboard"]
    assert f"Tuning chose {chosen['name']}" in first.out
    assert rest
    assert "Nothing new" in cli("run", pipeline, *tuned).out


def test_a_dry_run_shows_the_plan_and_writes_nothing(pipeline, cli):
    assert "Would first fetch lyrl2004" in cli("run", "rcv1", "--dry-run").err
    assert "ingest    run" in cli("run", pipeline, "--dry-run").out
    assert not any(map(Path.exists, map(Path, ["out", "cache", "hotdist-runs"])))
    first = run_pipeline(pipeline)
    files = sorted(Path("out").rglob("*"))
    plan = cli("run", pipeline, "--dry-run", "--set", "train.C=5").out
    assert f"ingest    reuse from run {first.id}\ntrain     run" in plan
    assert "Nothing new" in cli("run", pipeline, "--dry-run").out
    assert sorted(Path("out").rglob("*")) == files


@pytest.mark.parametrize(
    ("assignments", "words"),
    [
        (["data.test=absent.csv"], "data.test: "),
        (["ingest.taxonomy=absent.txt"], "absent.txt"),
        (["split.test_fraction=0.5"], "either"),
        (["data.test=null", "split.test_fraction=0"], "needs test rows"),
        (["predict.sources=waiting", "predict.out=answers.xls"], "answers.xls"),
        (["predict.sources=waiting", "predict.out=labelled/new.csv"], "would read it"),
        (["predict.sources=test.csv", "predict.out=waiting/open.csv"], "predict.overwrite"),
    ],
)
def test_a_mistake_is_reported_before_any_work(pipeline, cli, assignments, words):
    outcome = cli("run", pipeline, *(f"--set={each}" for each in assignments))
    assert (outcome.code, Path("out").exists()) == (1, False)
    assert words in outcome.err


def test_a_failure_is_recorded_logged_as_json_and_leaves_the_current_model(pipeline, cli):
    first = run_pipeline(pipeline)
    model = CURRENT.read_bytes()
    Path("labelled/2.csv").write_text("id,words\n1,no label here\n")
    outcome = cli("run", pipeline, "--log-format", "json")
    lines = [json.loads(line) for line in outcome.err.splitlines()]
    assert (outcome.code, lines[0]["stage"], lines[-1]["level"]) == (1, "ingest", "error")
    runs = cli("runs", "list", pipeline, "--json").json
    assert [run["status"] for run in runs["runs"]] == ["failed", "promoted"]
    assert "2.csv" in cli("runs", "show", pipeline).out
    assert (runs["current"], CURRENT.read_bytes()) == (first.id, model)
    shutil.rmtree("out/runs")
    CURRENT.unlink()
    assert "remove the folder promotions" in cli("run", pipeline).err


def test_dropped_rows_are_counted_in_the_result(pipeline, cli):
    Path("labelled/2.csv").write_text("id,text,label\n1,late refund,\n2,photo,\n")
    outcome = cli("run", pipeline)
    assert "Left out 2 training rows: no label." in outcome.out
    assert "test rows: " not in outcome.out


def test_advice_names_the_key_of_each_flag(pipeline, cli):
    Path("labelled/2.csv").write_text("id,text,label\n1,late refund,Billing/Refund|Delivery/Late\n")
    outcome = cli("run", pipeline, "--set", "ingest.label_delimiter=|")
    assert "--multi-path is ingest.multi_path" in outcome.err


def test_predictions_follow_the_current_model_to_a_fixed_address(pipeline):
    predict = {"predict.sources": "waiting", "predict.out": "answers.jsonl"}
    run_pipeline(pipeline, overrides=predict | {"ingest.max_features": 2})
    poor = Path("answers.jsonl").read_text()
    run_pipeline(pipeline, overrides=predict)
    good, written = Path("answers.jsonl").read_text(), Path("answers.jsonl").stat().st_mtime_ns
    assert good != poor
    run_pipeline(pipeline, overrides=predict)
    assert Path("answers.jsonl").stat().st_mtime_ns == written


def after_training(monkeypatch, interlude):
    """Let something happen, once, between a run's training and its gate."""
    train = Stages.train

    def train_then_pause(self, dataset):
        monkeypatch.setattr(Stages, "train", train)
        model = train(self, dataset)
        interlude()
        return model

    monkeypatch.setattr(Stages, "train", train_then_pause)


def test_a_slow_run_does_not_replace_a_later_runs_model_and_survives_its_pruning(
    pipeline, monkeypatch
):
    later = []

    def overtake():
        write_tickets("labelled/2.csv", tickets(2))
        later.append(run_pipeline(pipeline, overrides={"keep_runs": 1}))

    after_training(monkeypatch, overtake)
    slow = run_pipeline(pipeline)
    assert (later[0].status, slow.status, slow.current) == ("promoted", "unchanged", later[0].id)
    assert hotdist.Model.load(CURRENT).training["rows"] == 600


def test_the_loser_of_a_race_is_judged_against_the_winner(pipeline, monkeypatch):
    promote = promotion.promote

    def lose(*arguments):
        monkeypatch.setattr(promotion, "promote", promote)
        run_pipeline(pipeline)
        return promote(*arguments)

    monkeypatch.setattr(promotion, "promote", lose)
    loser = run_pipeline(pipeline, overrides={"ingest.max_features": 2})
    assert (loser.status, loser.result("baseline")["error"]) == ("refused", 0)


def test_both_models_see_rows_that_arrive_during_the_run(pipeline, monkeypatch):
    run_pipeline(pipeline)
    after_training(monkeypatch, lambda: write_tickets("test.csv", tickets(52, 77)))
    record = run_pipeline(pipeline, overrides={"train.C": 2})
    assert record.result("evaluate")["rows"] == record.result("baseline")["rows"] == 77


def start(pipeline, *assignments):
    words = ["run", pipeline, "--json", *(f"--set={each}" for each in assignments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-m", "hotdist", *words], **streams)


@pytest.mark.slow
def test_two_processes_at_once_promote_one_model(pipeline):
    outputs = [process.communicate()[0] for process in [start(pipeline), start(pipeline)]]
    records = {record["status"]: record for record in map(json.loads, outputs)}
    assert set(records) == {"promoted", "unchanged"}
    assert CURRENT.read_bytes() == Path(records["promoted"]["model"]).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "checkpoint_seconds", "status"),
    [(signal.SIGKILL, 0, "unfinished"), (signal.SIGTERM, 3600, "failed")],
)
def test_a_stopped_run_blocks_nothing_and_is_resumed(
    pipeline, cli, stop, checkpoint_seconds, status
):
    slow = ["train.solver=rda", "train.tol=1e-6", "train.max_rounds=120", "gate.converged=false"]
    with start(pipeline, *slow, f"train.checkpoint_seconds={checkpoint_seconds}") as process:
        next(line for line in process.stderr if "round 1:" in line)
        process.send_signal(stop)
        assert "--resume" not in process.stderr.read()
    [dead] = RunStore("out").records()
    assert dead.status == status

    outcome = cli("run", pipeline, *(f"--set={each}" for each in slow), "--json")
    assert (outcome.json["status"], outcome.json["rounds"]) == ("promoted", 120)
    assert f"[ingest] reused from run {dead.id}" in outcome.err
    assert f"[train] resuming from run {dead.id}" in outcome.err
    assert "round 1:" not in outcome.err


def test_with_an_encoder_only_new_rows_are_embedded(pipeline, monkeypatch):
    write_encoder(Path("encoder"))
    texts, embed = [], Encoder.embed
    monkeypatch.setattr(Encoder, "embed", lambda own, some: texts.extend(some) or embed(own, some))
    settings = {"ingest.encoder": "encoder", "data.test": None, "gate.tolerance": 0.1}
    settings |= {"ingest.encoder_prompt": "cat ", "ingest.encoder_pooling": "max"}
    for batch in (1, 2):
        texts.clear()
        write_tickets(f"labelled/{batch}.csv", tickets(batch))
        record = run_pipeline(pipeline, overrides=settings)
        assert record.status == "promoted"
        assert sorted(texts) == sorted(row["text"] for row in tickets(batch))
    assert record.result("gate")["kept_rows"]["rows"] < record.result("baseline")["rows"]
    assert not run_pipeline(pipeline, overrides=settings).worked


def test_a_model_of_label_sets_is_judged_by_micro_f1(pipeline, cli):
    def tagged(batch, **options):
        pairs = zip(tickets(batch, **options), tickets(batch + 100, **options), strict=True)
        return [
            one
            | {"text": f"{one['text']} {two['text']}", "label": f"{one['label']}|{two['label']}"}
            for one, two in pairs
        ]

    assert "only a model of label sets" in cli("run", pipeline, "--set=gate.min_micro_f1=0.9").err
    sets = ["ingest.multi_path=keep", "ingest.label_delimiter=|", "gate.min_micro_f1=0.2"]
    words = ["run", pipeline, *(f"--set={each}" for each in [*sets, "data.test=null"])]
    write_tickets("labelled/1.csv", tagged(1))
    assert "precision_at_3" in cli(*words).out
    first = cli(*words, "--json").json
    assert (first["settings"]["gate"]["compare_by"], first["micro_f1"] > 0.9) == ("micro_f1", True)
    write_tickets("labelled/1.csv", tagged(1, mislabelled=True))
    refusal = cli(*words)
    assert refusal.code == 3
    assert re.search(r"micro_f1 \S+ is worse .* kept from its promotion", refusal.out)
    write_tickets("labelled/1.csv", tickets(1))
    assert "cannot be compared" in cli("run", pipeline).out
    assert cli("run", pipeline, "--accept-change").code == 0
