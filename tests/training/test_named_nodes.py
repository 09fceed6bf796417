"""Flags name a node as the file writes it."""

import pytest

from hotdist import ingest, train
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from hotdist.settings.training import TrainSettings
from hotdist.training.plan import FitPlan

PATHS = [("Home", "Kitchen", "Other"), ("Home", "Lighting", "Other"), ("Home", "Lighting", "Lamps")]


def weighted(folder, separator, name, **reading):
    lines = (f"{' '.join(path)},{separator.join(path)}\n" for path in PATHS)
    (folder / "rows.csv").write_text("text,label\n" + "".join(lines))
    data = ingest(folder / "rows.csv", folder / "data", cluster=InlineRunner(), **reading)
    costs = FitPlan.of(data, TrainSettings(class_weight={name: 5})).label_costs
    return data.taxonomy.paths[costs.argmax()]


@pytest.mark.parametrize(
    ("separator", "name", "reading"),
    [
        (" > ", "Home > Lighting", {}),
        (" > ", "Home/Lighting", {}),
        (" > ", "Lighting", {}),
        (" » ", "Home » Lighting", {}),
        ("::", "Home::Lighting", {"label_separator": "::"}),
        (" > ", "Home > Lighting", {"subtrees": "Home", "reroot": True}),
    ],
)
def test_any_spelling_of_a_node_takes_its_weight(tmp_path, separator, name, reading):
    assert weighted(tmp_path, separator, name, **reading)[-1] == "Lighting"


@pytest.mark.parametrize(
    ("name", "message"), [("Other", "whole path"), ("Home > Lihgting", "'Home/Lighting'")]
)
def test_a_name_that_is_not_one_node_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        weighted(tmp_path, " > ", name)


def test_explain_takes_the_same_spelling(tmp_path):
    weighted(tmp_path, " > ", "Home")
    model = train(tmp_path / "data", cluster=InlineRunner())
    found = model.strongest_features(node="Home > Lighting")
    assert found
    assert found == model.strongest_features(node="Home/Lighting")
