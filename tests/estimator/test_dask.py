import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer

from hotdist import HierarchicalSVC
from hotdist.errors import InputError
from tests.model.tickets import tickets

TEXTS, LABELS = tickets(400, seed=0)
Y = np.sort(LABELS)  # so some partitions hold one class
X = TfidfVectorizer().fit_transform(np.array(TEXTS)[np.argsort(LABELS)]).toarray()
FRAME = pd.DataFrame(X).add_prefix("word").assign(label=Y)


def collections(form):
    if form == "frame":
        frame = dd.from_pandas(FRAME, npartitions=4)
        return frame.drop(columns="label"), frame["label"]
    array = da.from_array(X, chunks=((150, 0, 30, 220), 10))
    return (array.rechunk({1: -1}).map_blocks(sp.csr_matrix) if form == "sparse" else array), Y


@pytest.fixture(scope="module")
def in_memory():
    return HierarchicalSVC(tol=1e-3).fit(X, Y)


def assert_solves_the_same_problem(svm, rows, in_memory):
    ours, theirs = svm.model_.training, in_memory.model_.training
    assert ours["converged"]
    assert max(ours["lower"], theirs["lower"]) <= min(ours["upper"], theirs["upper"])
    assert np.mean(svm.predict(rows) == in_memory.predict(X)) > 0.97


@pytest.mark.parametrize("form", ["dense", "sparse", "frame"])
def test_a_collection_on_workers_gives_the_model_of_its_rows(client, in_memory, form):
    rows, labels = collections(form)
    svm = HierarchicalSVC(tol=1e-3).fit(rows, labels)
    assert_solves_the_same_problem(svm, rows, in_memory)


@pytest.mark.parametrize("form", ["sparse", "frame"])
def test_with_no_client_a_collection_is_fitted_in_this_process(in_memory, form):
    rows, labels = collections(form)
    svm = HierarchicalSVC(tol=1e-3).fit(rows, labels)
    np.testing.assert_allclose(svm.predict_proba(rows), in_memory.predict_proba(X), atol=1e-6)


def test_faults_in_a_collection_are_named(client):
    with pytest.raises(InputError, match="400 rows, but y has 399"):
        HierarchicalSVC().fit(da.from_array(X, chunks=100), Y[1:])
    with pytest.raises(ValueError, match="NaN"):
        HierarchicalSVC().fit(da.from_array(X, chunks=100) * np.nan, Y)
