"""The tuner, on generated rows whose best choice is known."""

import json
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg  # noqa: F401 (loads the BLAS that is limited below)
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from hotdist import HotdistError, Model, Taxonomy, evaluate, ingest, tune
from hotdist.execution import InlineRunner
from hotdist.execution.resources import WorkerResources
from hotdist.objective.methods import METHODS
from hotdist.tuning import scoreboard
from hotdist.tuning.candidates import ResidentSpaces, Space, as_ingested, rows_in
from hotdist.tuning.trials import run_trial
from tests.features.encoders import write_encoder
from tests.training.problems import Sample, random_sample

STEMS = {"animal/cat": "miaow", "animal/dog": "woof", "tool/saw": "rasp", "tool/axe": "chop"}
AMPLE = {"budget_seconds": 1e6}  # so that nothing depends on the machine's speed


@pytest.fixture(autouse=True)
def two_folds(monkeypatch):
    monkeypatch.setattr("hotdist.tuning.search._ENOUGH_HELD_OUT", 40)


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    """As on a one-thread worker, since more threads round a kernel's features otherwise."""
    with threadpool_limits(1):
        yield


def table(folder, lines, header="text,label"):
    (folder / "rows.csv").write_text("\n".join([header, *lines]) + "\n")
    return folder / "rows.csv"


def scores(model):
    return {entry["name"]: entry["score"] for entry in model.training["leaderboard"]}


def rings(seed, rows):
    """No line parts the inner disc from the ring around it."""
    points = np.random.default_rng(seed).normal(size=(rows, 2)).astype(np.float32)
    taxonomy = Taxonomy([["inner"], ["outer", "left"], ["outer", "right"]])
    labels = np.where(np.hypot(*points.T) < 1, 1, 3 + (points[:, 0] > 0)).astype(np.int32)
    return Sample(taxonomy, sp.csr_array(points), labels, np.ones(rows, np.float32))


@pytest.mark.slow
def test_a_kernel_is_chosen_where_no_line_will_do():
    model, test = tune(rings(0, 150).data(), cluster=InlineRunner(), **AMPLE), rings(1, 500)
    assert model.training["settings"]["kernel"] != "linear"
    truth = np.array(test.taxonomy.names)[test.labels]
    assert np.mean(model.predict(test.features) == truth) > 0.88
    board = model.training["leaderboard"]
    assert {entry["settings"]["method"] for entry in board} == set(METHODS)
    assert [entry["status"] == "chosen" for entry in board] == [True] + [False] * (len(board) - 1)
    assert board[0]["settings"].items() <= model.training["settings"].items()
    assert model.training["rows"] == 150
    assert model.head.rows


@pytest.mark.slow
def test_characters_are_chosen_where_no_word_comes_twice(cli, tmp_path):
    lines = [f"the {stem}{n}x,{label}" for n in range(20) for label, stem in STEMS.items()]
    outcome = cli(
        "tune", table(tmp_path, lines), "--out", tmp_path / "model", "--budget-seconds", 1e6
    )
    assert "character 2-5-grams" in outcome.out.splitlines()[1]
    assert Model.load(tmp_path / "model").predict(["woofy", "choppy"]) == ["animal/dog", "tool/axe"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "rows.csv"]


@pytest.mark.slow
def test_characters_are_kept_where_held_out_rows_see_no_difference(tmp_path):
    lines = [f"{stem} {n},{label}" for n in range(20) for label, stem in STEMS.items()]
    # Each of these is missed under any features, so the candidates tie in any fold.
    lines += [f"chop {n}{n},animal/cat" for n in range(20, 26)]
    model = tune(table(tmp_path, lines), cluster=InlineRunner(), **AMPLE)
    climbed = [each for each in model.training["leaderboard"] if "C=10 " in each["name"]]
    assert {each["features"]["text_features"] for each in climbed} == {"both"}


@pytest.mark.slow
def test_node_names_are_chosen_where_most_classes_have_one_row(tmp_path):
    words = [f"{a}{b}{a}ium" for a in "bcdfghjk" for b in "aeiouyz"]
    lines = [f"pure {word},{'ab'[n % 2]}/{word}" for n, word in enumerate(words)]
    model = tune(table(tmp_path, lines), cluster=InlineRunner(), label_columns="label", **AMPLE)
    assert model.training["settings"]["node_names"]
    assert model.training["leaderboard"][0]["score"] < 0.2


def test_a_space_has_the_features_that_its_model_gives_new_rows(tmp_path):
    lines = [f"{word} no{n},{n},x/{word}" for n in range(5) for word in ("cat", "dog", "saw")]
    options = {"text_columns": "text", "number_columns": "n", "cluster": InlineRunner()}
    source, encoder = table(tmp_path, lines, "text,n,label"), write_encoder(tmp_path / "encoder")
    data = ingest(source, tmp_path / "data", encoder=encoder, shards=1, **options)
    own, weights = as_ingested(data), (("text", 1.0), ("numbers", 0.5), ("embedding", 2.0))
    records = [{"text": text, "n": text[-1]} for text in data.read_origins(0)[2]]
    for text in (own.text, replace(own.text, text_features="words")):
        space = Space(text, weights)
        for rows in (rows_in(space, data, InlineRunner()), ResidentSpaces(data).rows_in(space, 1)):
            expected = rows.featurizer.matrix(records).toarray()
            np.testing.assert_allclose(rows.read_shard(0).features.toarray(), expected, atol=1e-6)
            np.testing.assert_allclose(np.linalg.norm(expected[:, -6:], axis=1), 2, atol=1e-5)


@pytest.fixture(scope="module")
def noise():
    return random_sample(0, rows=150, features=300, nodes=4, noise=1e4).data()


@pytest.fixture(scope="module")
def tuned_on_noise(noise):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hotdist.tuning.search._ENOUGH_HELD_OUT", 40)
        return tune(noise, cluster=InlineRunner(threads=1), **AMPLE)


@pytest.mark.slow
def test_scores_come_from_rows_that_the_fit_did_not_see(tuned_on_noise):
    assert min(filter(None, scores(tuned_on_noise).values())) > 0.3


@pytest.mark.slow
def test_the_winner_is_no_worse_than_the_defaults_of_train(tuned_on_noise):
    board = tuned_on_noise.training["leaderboard"]
    (defaults,) = (entry for entry in board if entry["train_defaults"])
    assert defaults["settings"] == {"method": "orthogonal-by-level", "C": 1}
    assert board[0]["held_out_rows"] == defaults["held_out_rows"]
    assert board[0]["score"] <= defaults["score"]


@pytest.mark.slow
def test_two_workers_make_the_same_search(noise, tuned_on_noise, two_workers):
    assert scores(tune(noise, cluster=two_workers, **AMPLE)) == scores(tuned_on_noise)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [2, 8])
def test_a_stalled_trial_changes_no_candidate(noise, tuned_on_noise, monkeypatch, threads):
    def with_slow_defaults(trial, *shared):
        if not trial.loose:
            time.sleep(1)  # the other threads run out of work meanwhile
        return run_trial(trial, *shared)

    monkeypatch.setattr(scoreboard, "run_trial", with_slow_defaults)
    model = tune(noise, cluster=InlineRunner(threads=threads), **AMPLE)
    assert scores(model) == scores(tuned_on_noise)
    assert {each["settings"]["method"] for each in model.training["leaderboard"]} == set(METHODS)


@pytest.mark.slow
def test_a_stopped_search_goes_on(noise, tuned_on_noise, tmp_path, monkeypatch):
    done, out, limit = [], tmp_path / "model", 6
    options = AMPLE | {"cluster": InlineRunner(threads=1)}

    def counted(trial, *shared):
        if len(done) == limit:
            raise HotdistError("stopped")
        done.append(trial)
        return run_trial(trial, *shared)

    monkeypatch.setattr(scoreboard, "run_trial", counted)
    with pytest.raises(HotdistError, match="stopped"):
        tune(noise, out, **options)
    with pytest.raises(HotdistError, match="--resume"):
        tune(noise, out, **options)
    with pytest.raises(HotdistError, match="other settings"):
        tune(noise, out, resume=True, seed=1, **options)
    limit = None
    assert scores(tune(noise, out, resume=True, **options)) == scores(tuned_on_noise)
    assert len(done) == len(set(done)) > 6
    assert list(tmp_path.iterdir()) == [out]


def test_a_stored_search_of_version_1_goes_on(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures/search-v1"
    shutil.copytree(stored, tmp_path / "model.checkpoints")
    data, options = random_sample(0, rows=60, nodes=4).data(), {"cluster": InlineRunner(1)}
    # With no time for a trial, every other score is from the journal.
    model = tune(data, tmp_path / "model", resume=True, budget_seconds=1e-6, **options)
    results = json.loads((stored / "search.json").read_text())["results"]
    expected = {key.partition(";")[0]: result[0] for key, result in results.items()}
    found = {name: score for name, score in scores(model).items() if score is not None}
    assert found.pop("orthogonal-by-level C=1, linear")  # the defaults of train are always tried
    assert found == pytest.approx(expected)


def test_a_row_with_several_tags_is_scored_as_evaluate_scores_it(tmp_path):
    stems = list(STEMS.items())
    lines = [f"{stem} no{n},{label}" for n in range(15) for label, stem in stems]
    lines += [f"miaow rasp no{n},animal/cat|tool/saw" for n in range(40)]
    options = {"cluster": InlineRunner(), "label_delimiter": "|", "multi_path": "split"}
    model = tune(source := table(tmp_path, lines), budget_seconds=1e-3, **options)
    # Either tag is right. Scored copy by copy, a fifth of the weight would be wrong.
    assert evaluate(model, source, **options)["error"] == 0
    assert model.training["leaderboard"][0]["score"] == 0


@pytest.mark.slow
def test_sets_of_labels_are_tuned_for_their_own_metric(tmp_path):
    stems = list(STEMS.items())
    chosen = [[stems[bit] for bit in range(4) if (n % 15 + 1) >> bit & 1] for n in range(120)]
    lines = [
        f"{' '.join(s for _, s in row)} no{n},{'|'.join(x for x, _ in row)}"
        for n, row in enumerate(chosen)
    ]
    options = {"cluster": InlineRunner(), "label_delimiter": "|", "multi_path": "keep"}
    model = tune(source := table(tmp_path, lines), **AMPLE, **options)
    best = model.training["leaderboard"][0]
    assert (best["metric"], best["settings"]["method"]) == ("mean_f1", "one-vs-rest")
    assert best["score"] > 0.9
    assert evaluate(model, source, cluster=InlineRunner())["micro_f1"] > 0.9
    with pytest.raises(HotdistError, match="mean_f1"):
        tune(source, metric="error", **options)


@pytest.mark.parametrize(("metric", "best"), [("tree_distance", min), ("macro_f1", max)])
@pytest.mark.slow
def test_the_metric_picks_the_winner(metric, best):
    data = random_sample(3, rows=150, nodes=6).data(inner_labels="partial")
    board = tune(data, cluster=InlineRunner(), metric=metric, **AMPLE).training["leaderboard"]
    peers = [each for each in board if each["held_out_rows"] == board[0]["held_out_rows"]]
    assert len(peers) > 1
    assert board[0]["metric"] == metric
    assert board[0]["score"] == best(each["score"] for each in peers)


def test_a_spent_budget_still_gives_a_converged_model():
    model = tune(rings(0, 100).data(), cluster=InlineRunner(1), budget_seconds=1e-6)
    first, *others = model.training["leaderboard"]
    assert model.training["converged"]
    assert (first["status"], first["train_defaults"]) == ("chosen", True)
    assert others
    assert all("time budget" in entry["status"] for entry in others)


def test_rows_that_outgrow_a_worker_are_sampled(monkeypatch):
    small = [WorkerResources(threads=1, used=0, limit=10_000_000)]
    monkeypatch.setattr(InlineRunner, "workers", small)
    model = tune(rings(0, 120).data(), cluster=InlineRunner(), budget_seconds=1e-6)
    assert model.training["leaderboard"][0]["sample"] < 1
    assert model.training["rows"] == 120


def test_a_tuned_model_remembers_its_rows_and_split(tmp_path):
    lines = [f"{stem} no{n},{label}" for n in range(25) for label, stem in STEMS.items()]
    options = {"cluster": InlineRunner(), "test_fraction": 0.2, "budget_seconds": 1e-6}
    model = tune(table(tmp_path, lines), **options)
    assert len(model.trained_rows.keys) == model.training["rows"] < 100
    assert model.training["split"]["test_fraction"] == 0.2


def test_too_few_rows_are_refused():
    with pytest.raises(HotdistError, match="50 rows"):
        tune(rings(0, 20).data(), cluster=InlineRunner())


def test_folds_without_weight_are_left_out():
    sample = random_sample(0, rows=60, nodes=2)
    sample.weights[3:] = 0
    assert tune(sample.data(), cluster=InlineRunner(), budget_seconds=1e-6).training["converged"]
    sample.weights[1:] = 0
    with pytest.raises(HotdistError, match="No rows can be held out"):
        tune(sample.data(), cluster=InlineRunner())
