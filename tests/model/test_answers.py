"""Names, carried columns, label sets and dense features in what a model says."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import hotdist
from hotdist import Model
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from tests.model.tickets import read_table, tickets, write_table

STORED = Path(__file__).parents[1] / "fixtures" / "models"
NAMED, SETS, TIERS = (STORED / f"{name}-v2.hotdist" for name in ("named", "sets", "tiers"))
TEXTS = ["refund repay customs border", "unseen", *tickets(20, seed=3)[0]]


def predict(model, tmp_path, out, columns, **options):
    rows = write_table(tmp_path / "in.csv", **columns)
    return hotdist.predict(model, rows, tmp_path / out, cluster=InlineRunner(), **options)


def test_names_and_carried_columns_follow_the_columns_of_the_first_release(tmp_path):
    columns = {"id": ["a", "b"], "text": ["refund", "unseen"], "zip": ["00501", "=1"]}
    result = predict(NAMED, tmp_path, "out.csv", columns, top_k=1, carry_columns=["zip", "id"])
    first, second = read_table(tmp_path / "out.csv")
    assert list(first) == [
        *["id", "prediction", "probability", "top_1", "top_1_probability"],
        *["prediction_name", "top_1_name", "no_known_feature", "prediction_code", "top_1_code"],
        *["zip", "input_id"],
    ]
    assert (first["prediction"], first["prediction_name"], first["zip"]) == (
        "1/11",
        "Refunds",
        "00501",
    )
    assert (first["no_known_feature"], second["no_known_feature"]) == ("False", "True")
    assert (second["zip"], result["no_known_feature"]) == ("'=1", 1)
    predict(NAMED, tmp_path, "bare.csv", columns, annotate=False)
    assert list(read_table(tmp_path / "bare.csv")[0]) == ["id", "prediction"]
    with pytest.raises(InputError, match="--carry-column"):
        predict(NAMED, tmp_path, "other.csv", columns, carry_columns=["zap"])


def test_each_command_shows_names(cli):
    assert cli("predict", NAMED, "--text", "customs border").out.split() == ["2/22/221", "Abroad"]
    assert "no word of 'unseen'" in cli("predict", NAMED, "--text", "unseen").err
    explained = cli("explain", NAMED, "--text", "customs border").out.splitlines()
    assert explained[0] == "2/22/221 Abroad"
    assert any(
        line.startswith("  221 Abroad (") and "over 222 At home" in line for line in explained
    )
    assert cli("explain", NAMED, "--node", "At home").out.startswith("2/22/222 At home  ")
    assert "└─ 222 At home\n" in cli("inspect", NAMED).out


@pytest.mark.parametrize(
    "options", [{}, {"precision": 0.95}, {"confidence": 0.3}, {"at_least_one": True}]
)
def test_a_set_holds_the_ancestors_of_its_labels(options):
    model = Model.load(SETS)
    sets = model.predict(TEXTS, **options)
    assert max(map(len, sets)) >= 3
    assert all(path.rpartition("/")[0] in ["", *paths] for paths in sets for path in paths)
    assert bool(sets[1]) == ("at_least_one" in options)  # that text has no known word


def test_every_way_of_asking_about_a_set_gives_the_same_probabilities(tmp_path):
    model = Model.load(SETS)
    names, chances = model.taxonomy.names, model.probabilities(TEXTS)
    assert np.all(chances[:, 1:] <= chances[:, model.taxonomy.parents[1:]])
    predict(SETS, tmp_path, "out.parquet", {"text": TEXTS}, confidence=0.4)
    written = pq.read_table(tmp_path / "out.parquet").to_pylist()
    for own, row, ranked in zip(chances, written, model.top_k(TEXTS, 3), strict=True):
        expected = {name: x for name, x in zip(names[1:], own[1:], strict=True) if x >= 0.4}
        assert dict(zip(row["prediction"], row["probability"], strict=True)) == pytest.approx(
            expected
        )
        assert [chance for _, chance in ranked] == pytest.approx(np.sort(own[1:])[:-4:-1])


def test_a_set_is_one_cell_of_a_csv_and_a_line_a_label_on_the_screen(cli, tmp_path):
    predict(SETS, tmp_path, "out.csv", {"text": TEXTS[:2]})
    both, neither = read_table(tmp_path / "out.csv")
    assert both["prediction"] == "1|2|1/11|2/22|2/22/221"
    assert both["prediction_name"] == "Billing|Shipping|Refunds|Late|Abroad"
    assert neither["prediction"] == ""
    shown = cli("predict", SETS, "--text", TEXTS[0]).out.split()
    assert shown[::2] == ["1", "1/11", "2", "2/22", "2/22/221"]
    assert cli("predict", SETS, "--text", "unseen").out == "(no label)\n"


def test_each_label_of_a_set_is_explained_and_each_row_is_counted_once(cli):
    [row] = Model.load(SETS).explain(TEXTS[:1], features=2)
    words = {choice["name"]: {word for word, _ in choice["for"]} for choice in row["choices"]}
    assert [choice["node"] for choice in row["choices"]] == row["prediction"]
    assert (words["Refunds"], words["Abroad"]) == ({"refund", "repay"}, {"customs", "border"})
    assert "120  rows\n" in cli("inspect", SETS).out


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (SETS, {"beam": 2}, "Leave out --beam"),
        (SETS, {"min_depth": 2}, "Leave out --min-depth"),
        (NAMED, {"at_least_one": True}, "--multi-path keep"),
        (NAMED, {"precision": 0.9}, "hotdist calibrate"),
    ],
)
def test_options_for_the_other_kind_of_model_are_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        Model.load(model).predict(["refund"], **options)


def test_an_embeddings_share_is_what_the_margin_loses_without_it():
    model = Model.load(TIERS)
    records = [{"text": "refund repay", "vector": x} for x in ([1, 0.2, 0], [0.99, 0.198, 0])]
    assert model.predict(pd.DataFrame(records)) == model.predict(records) == ["billing/refund"] * 2
    whole, less = (row["choices"][0] for row in model.explain(records))
    assert {name for name, _ in whole["for"]} >= {"(vector)", "refund"}
    lost = whole["margin"] - less["margin"]
    assert dict(whole["for"])["(vector)"] == pytest.approx(100 * lost, rel=0.01)


def test_an_average_reports_its_members_bounds_and_none_of_its_own(cli, tmp_path):
    model = Model.load(NAMED)
    members = [
        {"name": "orthogonal", "share": 0.6, "lower": 10.0, "upper": 10.5},
        {"name": "flat", "share": 0.4, "lower": 20.0, "upper": 20.25},
    ]
    replace(model, training=model.training | {"members": members}).save(tmp_path / "average")
    facts = cli("inspect", tmp_path / "average", "--json").json
    assert (facts["members"], facts.keys() & {"upper", "lower", "gap"}) == (members, set())
    assert "flat; share 0.4; 20 ≤ optimum ≤ 20.25\n" in cli("inspect", tmp_path / "average").out


def test_a_stored_average_names_its_members():
    members = Model.load(STORED / "averaged-v2.hotdist").summary()["members"]
    assert [(each["name"], each["share"]) for each in members] == [
        ("orthogonal", 0.6),
        ("path-01", 0.4),
    ]
