"""A pipeline whose last run was by a release with other defaults."""

import json
from pathlib import Path

import pytest

import hotdist
from hotdist.pipeline import stages
from hotdist.pipeline.run import run_pipeline

FORMER = {"ingest.text_rules": "scikit-learn", "train.method": "orthogonal"}


@pytest.fixture
def upgraded(pipeline, monkeypatch):
    """Run under the former defaults, and leave the keys and results that such a release left."""
    for_key = stages._for_key
    with monkeypatch.context() as patch:
        patch.setattr(stages, "_for_key", lambda settings, _: for_key(settings, True))
        path = Path("out/runs", f"{run_pipeline(pipeline, overrides=FORMER).id}.json")
    record = json.loads(path.read_text())
    dataset, training = (record["stages"][name]["result"] for name in ("ingest", "train"))
    dataset["version"] = 2
    del dataset["text_features"]["text_rules"], training["name_rows"]
    path.write_text(json.dumps(record))
    return pipeline


def current_choices():
    model = hotdist.Model.load("out/current.hotdist")
    return model.training["settings"]["method"], model.featurizer.term_options.text_rules


@pytest.mark.parametrize(
    "written", [{}, FORMER, {"train.method": "orthogonal", "ingest.word_ngrams": 1}]
)
def test_upgrading_alone_retrains_nothing(upgraded, written):
    for _ in range(2):
        assert not run_pipeline(upgraded, overrides=written).worked


@pytest.mark.parametrize("change", [{"train.C": 2}, {"train.method": "orthogonal-by-level"}])
def test_the_next_training_has_the_new_defaults(upgraded, change):
    assert run_pipeline(upgraded, overrides=change).status == "promoted"
    assert current_choices() == ("orthogonal-by-level", "folded")
    assert not run_pipeline(upgraded, overrides=change).worked
    assert run_pipeline(upgraded, overrides={"train.C": 2} | FORMER).status == "promoted"
    assert current_choices() == ("orthogonal", "scikit-learn")


def test_asking_for_the_former_method_does_not_reuse_a_model_of_the_new_one(pipeline):
    run_pipeline(pipeline)
    run_pipeline(pipeline, overrides={"train.method": "orthogonal"})
    assert current_choices() == ("orthogonal", "folded")
