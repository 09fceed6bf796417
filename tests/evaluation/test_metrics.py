import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from sklearn.metrics import f1_score, precision_recall_fscore_support, zero_one_loss

from hotdist.errors import InputError
from hotdist.evaluation.metrics import confusion_of, judged_pair, score_confusion
from hotdist.taxonomy import Taxonomy
from tests.model.samples import ragged

TREE = Taxonomy([("A", "other"), ("A", "x", "deep"), ("B", "other"), ("B", "never")])


def score_nodes(taxonomy, true, predicted, partial=False, weights=None):
    """A true node of -1 is outside the taxonomy."""
    truths = [(path,) for path in (*taxonomy.paths, ("",))]
    return score_confusion(confusion_of(truths, true, taxonomy.paths, predicted, weights, partial))


def scored(true, predicted, **options):
    def nodes(names):
        return np.array([TREE.index.get(tuple(name.split("/")), -1) for name in names])

    return score_nodes(TREE, nodes(true), nodes(predicted), **options)


@given(seed=st.integers(0, 10_000))
def test_metrics_agree_with_scikit_learn_and_scipy(seed):
    taxonomy, _ = ragged(seed)
    rng, n = np.random.default_rng(seed), len(taxonomy)
    true, weights = rng.integers(1, n, 40), rng.random(40)
    predicted = np.where(rng.random(40) < 0.5, true, rng.integers(1, n, 40))
    edges = coo_array((np.ones(n - 1), (np.arange(1, n), taxonomy.parents[1:])), shape=(n, n))
    distances = shortest_path(edges.tocsr(), directed=False)[true, predicted]
    ancestors = np.array([[p[: len(a)] == a for a in taxonomy.paths[1:]] for p in taxonomy.paths])
    micro = precision_recall_fscore_support(
        ancestors[true], ancestors[predicted], average="micro", sample_weight=weights
    )

    result = score_nodes(taxonomy, true, predicted, weights=weights)

    assert result["error"] == pytest.approx(zero_one_loss(true, predicted, sample_weight=weights))
    assert result["tree_distance"] == pytest.approx(np.average(distances, weights=weights))
    macro = f1_score(true, predicted, average="macro", sample_weight=weights)
    assert result["macro_f1"] == pytest.approx(macro)
    hierarchical = [result[f"hierarchical_{name}"] for name in ("precision", "recall", "f1")]
    assert hierarchical == pytest.approx(micro[:3])


def test_one_name_under_two_parents_is_two_nodes():
    result = scored(["A/other"], ["B/other"])
    assert (result["error"], result["tree_distance"], result["hierarchical_f1"]) == (1, 4, 0)


def test_each_level_counts_the_rows_whose_label_reaches_it():
    true = ["A", "A/other", "B/other", "A/x/deep"]
    predicted = ["B/other", "A/other", "B/never", "A/x"]
    assert scored(true, predicted)["error_by_level"] == pytest.approx([1 / 4, 1 / 3, 1])


def test_a_descendant_is_right_only_under_partial_labels():
    assert scored(["A"], ["A/x/deep"])["error"] == 1
    result = scored(["A"], ["A/x/deep"], partial=True)
    assert (result["error"], result["tree_distance"], result["hierarchical_precision"]) == (0, 0, 1)


def test_a_label_outside_the_taxonomy_is_wrong():
    assert scored(["Z", "A"], ["A", "A"], partial=True)["error"] == 0.5


def test_classes_never_predicted_or_never_true_divide_nothing_by_zero():
    assert scored(["A/other", "B/other"], ["A/other", "B/never"])["macro_f1"] == pytest.approx(
        1 / 3
    )


def test_a_row_on_several_branches_is_held_to_the_nearest():
    assert judged_pair((("A", "x"), ("B", "y")), ("B", "z"), False) == (("B", "y"), ("B", "z"))


def test_no_rows_is_an_error():
    with pytest.raises(InputError, match="no labelled rows"):
        score_nodes(TREE, np.zeros(0, int), np.zeros(0, int))
