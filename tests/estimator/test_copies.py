"""The estimator's calibration keeps copies of a row together, in every form of input."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp

from hotdist import HierarchicalSVC

RANDOM = np.random.default_rng(0)
ROWS, NEW = RANDOM.normal(size=(2, 150, 400)) / 20
X = np.tile(ROWS, (3, 1))


@pytest.fixture(params=["dense", "sparse", pytest.param("dask", marks=pytest.mark.slow)])
def form(request):
    if request.param == "dask":
        request.getfixturevalue("client")
        return lambda rows: da.from_array(rows, chunks=(len(rows) // 5, -1))
    return np.asarray if request.param == "dense" else sp.csr_array


def test_labels_that_can_only_be_remembered_get_no_confidence(form):
    y = np.tile(np.random.default_rng(1).integers(4, size=150), 3)
    svm = HierarchicalSVC(C=10).fit(form(X), y)
    assert svm.model_.calibration_rows
    assert svm.predict_proba(NEW).max(axis=1).mean() < 0.45


def test_sets_that_can_only_be_remembered_get_no_confidence(form):
    y = np.tile(np.random.default_rng(1).random((150, 4)) < 0.5, (3, 1))
    svm = HierarchicalSVC(C=10).fit(form(X), y)
    assert svm.model_.calibration_rows
    assert np.abs(svm.predict_proba(NEW) - 0.5).mean() < 0.15


def test_one_distinct_row_a_class_is_not_calibrated(form):
    svm = HierarchicalSVC().fit(form(X), np.tile(np.arange(150), 3))
    assert not svm.model_.calibration_rows
