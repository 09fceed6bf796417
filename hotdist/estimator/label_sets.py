"""Sets of labels as scikit-learn users hold them: an indicator matrix, or a list of paths a row."""

from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.rows import node_sets
from hotdist.errors import InputError
from hotdist.estimator.labels import Labels, SetForm, listed_rows, raw_label
from hotdist.io.label_text import LabelFault, infer_lists
from hotdist.io.labels import LabelReader
from hotdist.io.records import NEXT_ITEM
from hotdist.objective.methods import METHODS
from hotdist.taxonomy import Taxonomy


def holds_sets(y: Any, multi_path: str | None, method: str) -> bool:
    """Tell whether the rows of `y` are sets of labels, and not the levels of one path."""
    if multi_path not in (None, "keep", "error"):
        raise InputError(f"multi_path must be 'keep', 'error' or None, not {multi_path!r}.")
    if multi_path:
        return multi_path == "keep"
    rows = listed_rows(y)
    if is_indicator(y) or any(isinstance(row, set | frozenset) or not len(row) for row in rows):
        return True
    if not _look_like_sets(rows):
        return False
    if method not in METHODS or not METHODS[method].label_sets:
        raise InputError(
            "Each row of y looks like a set of labels, but could be the levels of one path. Pass "
            "multi_path='keep' for sets, or multi_path='error' for levels."
        )
    return True


def is_indicator(y: Any) -> bool:
    """Tell whether `y` is a matrix that marks each row's labels, as scikit-learn would take it."""
    if sp.issparse(y):
        return True
    rows = listed_rows(y)
    if rows and (isinstance(rows[0], set | frozenset) or len({*map(len, rows)}) > 1):
        return False
    cells = np.asarray(rows or y)
    if cells.ndim != 2 or cells.shape[1] < 2 or cells.dtype.kind not in "biufO":
        return False
    # A data frame gives objects if its columns differ in type, and those cannot be sorted.
    values = set(cells.flat if cells.dtype == object else np.unique(cells))
    return values <= {0, 1} or values == {-1, 1}


def _look_like_sets(rows: list[Any]) -> bool:
    """Tell whether whole paths stand side by side, or a file's reader would see sets."""
    labels = [[*map(raw_label, row)] for row in rows]
    later = {label for row in labels for label in row[1:] if label and label != row[0]}
    if later and all("/" in label or ">" in label for label in later):
        return True
    try:
        return infer_lists({*map(NEXT_ITEM.join, labels)}, None, several=False) == "set"
    except LabelFault:
        raise InputError(
            "y holds 0 and 1 as text. Give numbers for an indicator matrix, or pass "
            "multi_path='error' for levels."
        ) from None


def encode_sets(y: Any, taxonomy: Any = None, columns: np.ndarray | None = None) -> Labels:
    """Read an indicator matrix, or a list of labels a row. `columns` names those of a matrix."""
    if is_indicator(y):
        marks = sp.csr_array(y if sp.issparse(y) else np.asarray(listed_rows(y) or y, np.int8))
        classes = _column_labels(y, marks.shape[1], taxonomy) if columns is None else columns
        if marks.shape[1] != len(classes) or not np.isin(marks.data, (0, 1)).all():
            raise InputError(f"y must have {len(classes):,} columns of 0 and 1.")
        texts = [raw_label(label) for label in classes.tolist()]
        return Labels(classes, texts, marks > 0, "sparse" if sp.issparse(y) else "dense")
    if not (rows := [set(map(raw_label, row)) for row in listed_rows(y)]):
        raise InputError("For sets of labels, y is a matrix of 0 and 1, or a list of paths a row.")
    texts = sorted(set().union(*rows))
    codes = {text: code for code, text in enumerate(texts)}
    marks = node_sets([[codes[text] for text in row] for row in rows], len(texts))
    return Labels(np.array(texts), texts, marks, "lists")


def _column_labels(y: Any, width: int, taxonomy: Any) -> np.ndarray:
    """Name a matrix's columns as a data frame or a list of paths does, or else by number."""
    if hasattr(y, "columns"):
        return np.array(y.columns)
    if taxonomy is None:
        return np.arange(width)
    names = taxonomy.names[1:] if isinstance(taxonomy, Taxonomy) else taxonomy
    if np.ndim(names) != 1 or len(names) != width:
        raise InputError(
            f"y has {width:,} columns. Give `taxonomy` as a list with the path of each, or give y "
            "as a data frame whose columns are named."
        )
    return np.array(names)


def marked_nodes(labels: Labels, reader: LabelReader, tree: Taxonomy) -> sp.csr_array:
    """Return rows × nodes, which marks the labels without their ancestors."""
    nodes_of_classes = node_sets([[tree.index[path]] for path in labels.paths(reader)], len(tree))
    return (labels.marks @ nodes_of_classes).sorted_indices()


def in_form(chosen: sp.csr_array, form: SetForm, classes: np.ndarray) -> Any:
    """Give rows × classes the form in which the labels came."""
    if form == "lists":
        labels = classes[chosen.sorted_indices().indices].tolist()
        return [labels[first:stop] for first, stop in pairwise(chosen.indptr.tolist())]
    return chosen.astype(np.int64) if form == "sparse" else chosen.astype(np.int64).toarray()
