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
    model = hotdist.train(dataset, cluster=InlineRunner(), node_names=True)
    assert model.predict(["tomato seeds", "kettle"]) == ["2/22", "1/11"]


@pytest.mark.parametrize("multi_path", ["error", "keep"])
def test_names_are_counted_and_never_held_out(desk, multi_path):
    dataset = desk.read("rows.csv", ROWS, TREE, multi_path=multi_path).dataset
    named = pickle.loads(pickle.dumps(with_node_names(dataset, InlineRunner())))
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
        with_node_names(desk.read(name, content).dataset, InlineRunner())
