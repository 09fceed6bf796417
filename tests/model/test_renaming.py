from pathlib import Path

import pytest

import hotdist
from hotdist import Model
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from tests.model.tickets import tickets, write_table

STORED = Path(__file__).parents[1] / "fixtures" / "models"
TEXTS = tickets(20, seed=3)[0]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("text-v1", "billing", "wages"), ("tiers-v2", "billing", "wages"), ("sets-v2", "1", "9")],
)
def test_a_new_name_that_changes_the_order_of_nodes_changes_no_answer(
    cli, tmp_path, name, old, new
):
    before = Model.load(STORED / f"{name}.hotdist")
    changes = write_table(tmp_path / "map.csv", old=[old], new=[new])
    said = cli(
        "rename", STORED / f"{name}.hotdist", "--label-map", changes, "--out", tmp_path / "m"
    )
    assert said.out.startswith("Renamed 1 node ")
    after = Model.load(tmp_path / "m")

    def moved(path):
        top, slash, rest = path.partition("/")
        return (new if top == old else top) + slash + rest

    paths = [*map(moved, before.taxonomy.names)]
    order = [after.taxonomy.names.index(path) for path in paths]
    assert order != sorted(order)
    assert after.probabilities(TEXTS)[:, order] == pytest.approx(before.probabilities(TEXTS))
    assert [after.taxonomy.titles[node] for node in order] == before.taxonomy.titles
    assert [after.training["label_counts"][x] for x in order] == before.training["label_counts"]
    for was, now in zip(before.predict(TEXTS), after.predict(TEXTS), strict=True):
        assert {*map(moved, was)} == {*now} if before.label_sets else moved(was) == now


def test_a_renamed_model_of_a_subtree_reads_rows_with_the_new_labels(tmp_path):
    (texts, labels), here = tickets(100, seed=0), {"cluster": InlineRunner()}
    rows = write_table(tmp_path / "old.csv", text=texts, label=labels)
    model = hotdist.train(rows, subtrees=["shipping"], reroot=True, calibrate=False, **here)
    renamed = model.renamed({"shipping": "post", "late": "slow"})
    labels = [x.replace("shipping", "post").replace("late", "slow") for x in labels]
    new_rows = write_table(tmp_path / "new.csv", text=texts, label=labels)
    before, after = (
        hotdist.evaluate(model, rows, **here),
        hotdist.evaluate(renamed, new_rows, **here),
    )
    assert (after["rows"], after["error"]) == (before["rows"], before["error"])
    assert renamed.predict(["customs border"]) == ["slow/abroad"]


def test_a_map_that_needs_other_weights_is_refused():
    with pytest.raises(InputError, match=r"merges.*train again"):
        Model.load(STORED / "text-v1.hotdist").renamed({"billing": "shipping"})
