"""Sets of labels as scikit-learn users hold them: an indicator matrix, or a list of paths a row."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.rows import UNKNOWN_LABEL, Rows
from hotdist.errors import InputError
from hotdist.estimator.labels import label_reader, listed_rows, raw_label
from hotdist.evaluation.metrics import number_truths
from hotdist.evaluation.set_tally import true_sets
from hotdist.io.label_text import infer_lists
from hotdist.io.labels import LabelFault, LabelReader
from hotdist.io.records import NEXT_ITEM
from hotdist.objective.methods import ONE_VS_REST
from hotdist.taxonomy import NodePath, Taxonomy

Form = Literal["dense", "sparse", "lists"]


@dataclass(frozen=True)
class LabelSets:
    taxonomy: Taxonomy
    distinct: sp.csr_array  # the different sets × nodes, closed under ancestors
    form: Form

    def label(self, rows: Rows) -> Rows:
        """Turn labels that number the sets into the sets themselves."""
        deepest = self.taxonomy.deepest(self.distinct)
        firsts = np.append(deepest.indices, 0)[deepest.indptr[:-1]]
        nodes = np.where(np.diff(deepest.indptr), firsts, UNKNOWN_LABEL).astype(np.int32)
        return replace(rows, labels=nodes[rows.labels], label_sets=self.distinct[rows.labels])


class GivenSets(NamedTuple):
    sets: LabelSets
    codes: np.ndarray  # each row's set
    reader: LabelReader
    classes: np.ndarray
    class_nodes: np.ndarray


def holds_sets(y: Any, multi_path: str | None, method: str) -> bool:
    """A list, or a row of a matrix, may also hold the levels of one path."""
    if multi_path not in (None, "keep", "error"):
        raise InputError(f"multi_path must be 'keep', 'error' or None, not {multi_path!r}.")
    if multi_path:
        return multi_path == "keep"
    rows = listed_rows(y)
    if is_indicator(y) or any(isinstance(row, set | frozenset) or not len(row) for row in rows):
        return True
    if not _look_like_sets(rows):
        return False
    if method != ONE_VS_REST:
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
    """Whole paths stand side by side, or the lists would be taken for sets in a file."""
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


def read_label_sets(y: Any, taxonomy: Any, separator: str | None) -> GivenSets:
    if is_indicator(y):
        form: Form = "sparse" if sp.issparse(y) else "dense"
        classes = _column_labels(y, taxonomy)
    elif rows := listed_rows(y):
        form, classes = "lists", np.unique([raw_label(label) for row in rows for label in row])
    else:
        raise InputError("For sets of labels, y is a matrix of 0 and 1, or a list of paths a row.")
    reader = label_reader([*map(raw_label, classes.tolist())], taxonomy, separator)
    class_paths = [_path(label, reader) for label in classes.tolist()]
    tree = reader.tree or Taxonomy(class_paths)
    if form == "lists":  # answers have the ancestors too
        classes, class_paths = np.array(tree.names[1:]), tree.paths[1:]
    truths, codes = number_truths(row_paths(y, reader, classes))
    sets = LabelSets(tree, true_sets(tree, [*map(list, truths)])[0], form)
    class_nodes = np.array([tree.index[path] for path in class_paths], np.int32)
    return GivenSets(sets, codes, reader, classes, class_nodes)


def _column_labels(y: Any, taxonomy: Any) -> np.ndarray:
    """A data frame names its columns, and a list of paths may. Otherwise they are numbered."""
    width = y.shape[1] if sp.issparse(y) else np.shape(listed_rows(y) or y)[1]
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


def _path(label: object, reader: LabelReader) -> NodePath:
    try:
        (path,) = reader.paths(raw_label(label))
    except (LabelFault, ValueError) as fault:
        reason = fault if isinstance(fault, LabelFault) else f"{label!r} is not one path."
        raise InputError(f"y: {reason}") from None
    return path


def row_paths(y: Any, reader: LabelReader, classes: np.ndarray) -> list[list[NodePath]]:
    """Return each row's labels. `classes` names the columns of an indicator matrix."""
    if is_indicator(y):
        marks = sp.csr_array(y if sp.issparse(y) else np.asarray(listed_rows(y) or y, np.int8))
        if marks.shape[1] != len(classes) or not np.isin(marks.data, (0, 1)).all():
            raise InputError(f"y must have {len(classes):,} columns of 0 and 1.")
        rows = in_form(marks > 0, "lists", classes)
    else:
        rows = listed_rows(y)
    paths = {label: _path(label, reader) for label in {label for row in rows for label in row}}
    return [sorted({paths[label] for label in row}) for row in rows]


def in_form(chosen: sp.csr_array, form: Form, classes: np.ndarray) -> Any:
    """Give rows × classes the form in which the labels came."""
    if form == "lists":
        labels = classes[chosen.sorted_indices().indices].tolist()
        return [labels[first:stop] for first, stop in pairwise(chosen.indptr.tolist())]
    return chosen.astype(np.int64) if form == "sparse" else chosen.astype(np.int64).toarray()
