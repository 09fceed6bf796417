"""--node-names."""

import pickle

import numpy as np
import pytest

import hotdist
from hotdist.dataset.node_names import with_node_names
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from hotdist.solvers.loss import HeldOut

TREE = """id,name,parent_id,description
1,Home,,
11,Kettles,1,
12,Lamps,1,
2,Garden,,
21,Spades,2,
22,Seeds,2,tomato and bean
"""
ROWS = "text,label\n" + "red kettle,11\ndesk lamp,12\nsteel spade,21\n" * 4


def test_a_leaf_with_no_rows_can_be_predicted(desk):
    dataset = desk.read("rows.csv", ROWS, TREE).dataset
    model = hotdist.train(dataset, cluster=InlineRunner())
    assert model.predict(["tomato seeds", "kettle"]) == ["2/22", "1/11"]
    assert (model.training["rows"], model.training["name_rows"]) == (12, 5)
    assert model.training["label_counts"] == dataset.label_counts.tolist()
    without = hotdist.train(dataset, cluster=InlineRunner(), node_names=False)
    assert without.predict(["tomato seeds"]) != ["2/22"]


def test_labels_that_are_words_are_trained_on_only_on_request(desk):
    dataset = desk.read("rows.csv", "text,label\nred one,a/kettle\nold one,a/spade\n").dataset
    assert hotdist.train(dataset, cluster=InlineRunner()).training["name_rows"] == 0
    model = hotdist.train(dataset, cluster=InlineRunner(), node_names=True)
    assert model.predict(["spade", "kettle"]) == ["a/spade", "a/kettle"]


def test_a_checkpoint_without_names_resumes_without_them(desk):
    dataset, out = desk.read("rows.csv", ROWS, TREE).dataset, desk.folder / "model"
    former = {"method": "orthogonal", "node_names": False}
    hotdist.train(dataset, out, cluster=InlineRunner(), max_rounds=1, **former)
    resumed = hotdist.train(dataset, out, cluster=InlineRunner(), resume=True)
    assert former.items() <= resumed.training["settings"].items()


@pytest.mark.parametrize("multi_path", ["error", "keep"])
def test_names_are_counted_and_never_held_out(desk, multi_path):
    dataset = desk.read("rows.csv", ROWS, TREE, multi_path=multi_path).dataset
    named = pickle.loads(pickle.dumps(with_node_names(dataset, True, InlineRunner())))
    own, names = map(named.read_shard, range(len(named.shards)))
    assert names.labels.tolist() == [3, 4, 5, 6, 6]
    assert named.label_counts.tolist() == named.label_weights.tolist() == [0, 0, 0, 5, 5, 5, 2]
    assert named.node_counts.tolist() == [17, 10, 7, 5, 5, 5, 2]
    assert np.all(named.feature_counts[names.features.indices] > 0)
    assert 0 < names.features.nnz <= named.shards[1].nonzeros
    everything = HeldOut(0, 1, 0)
    assert everything.mask(own.keys).all()
    assert not everything.mask(names.keys).any()
    if multi_path == "keep":
        assert np.flatnonzero(names.label_sets.toarray()[4]).tolist() == [2, 6]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [("rows.csv", ROWS, "only codes"), ("rows.libsvm", "pots 1:1\npans 2:1\n", "rows of text")],
)
def test_it_needs_names_and_texts(desk, name, content, said):
    with pytest.raises(InputError, match=said):
        with_node_names(desk.read(name, content).dataset, True, InlineRunner())
