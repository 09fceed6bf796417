"""`y` as users of scikit-learn and HiClass hold it: a path, levels or a set of labels a row."""

import os
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from hotdist.dataset.rows import node_sets
from hotdist.errors import InputError
from hotdist.execution.dask.collections import gathered
from hotdist.io.label_text import LabelFault, infer_lists
from hotdist.io.labels import LabelReader, infer_separator
from hotdist.io.records import NEXT_ITEM, NEXT_LEVEL
from hotdist.objective.methods import METHODS
from hotdist.taxonomy import NodePath, Taxonomy

SetForm = Literal["dense", "sparse", "lists"]


@dataclass
class Labels:
    """What `y` says, in any of its forms."""

    classes: np.ndarray  # the distinct labels; a row of levels each, if that is how they came
    texts: list[str]  # each class as a raw label
    marks: sp.csr_array  # rows × classes
    set_form: SetForm | None = None  # None for one label a row

    def __len__(self) -> int:
        return int(self.marks.shape[0])

    @property
    def codes(self) -> np.ndarray:
        """Each row's class, where it has only one."""
        return np.asarray(self.marks.indices)

    def paths(self, reader: LabelReader) -> list[NodePath]:
        """Return each class's path."""
        paths = []
        for code, text in enumerate(self.texts):
            try:
                found = reader.paths(text)
                if len(found) != 1:
                    raise LabelFault(f"the label {text!r} is empty, or is not one path.")
            except LabelFault as fault:
                where = "y" if self.set_form else f"y[{(self.codes == code).argmax()}]"
                raise InputError(f"{where}: {fault}") from None
            paths += found
        return paths


def one_hot(codes: np.ndarray, width: int) -> sp.csr_array:
    """Return a boolean matrix that marks one column in each row."""
    arrays = np.ones(len(codes), bool), codes, np.arange(len(codes) + 1)
    return sp.csr_array(arrays, shape=(len(codes), width))


def listed_rows(y: Any) -> list[Any]:
    """Return the rows of a list, pandas column or object array of lists, and otherwise none."""
    kinds: tuple[type, ...] = (list, tuple, set, frozenset)
    if getattr(y, "ndim", 0) == 1 and y.dtype.kind == "O":
        kinds += (np.ndarray,)
    elif not isinstance(y, list):
        return []
    return list(y) if all(isinstance(row, kinds) for row in y) else []


def encode(y: Any) -> Labels:
    """Read one label a row, or one column a level with "", None or NaN below a short path."""
    y = gathered(y)
    if rows := listed_rows(y):
        levels = max(map(len, rows))
        y = [[*row, *[""] * (levels - len(row))] for row in rows]
        y = np.array(y, object) if levels > 1 else y
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] > 1:
        joined = np.array([NEXT_LEVEL.join(map(_text, row)) for row in y.tolist()], object)
        texts, first, codes = np.unique(joined, return_index=True, return_inverse=True)
        return Labels(y[first], texts.tolist(), one_hot(codes, len(texts)))
    y = column_or_1d(y, warn=True)
    if y.dtype == object and "" in (cells := list(map(_text, y))):
        raise InputError(f"y[{cells.index('')}]: the label is empty, None or NaN.")
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    return Labels(classes, list(map(_text, classes.tolist())), one_hot(codes, len(classes)))


def label_reader(texts: list[str], taxonomy: Any, separator: str | None) -> LabelReader:
    """Make the reader of these labels. `taxonomy` is None, a tree, a file or a list of paths."""
    root_name = ""
    if isinstance(taxonomy, str | os.PathLike):
        from hotdist.io.taxonomy_files import read_taxonomy

        named = read_taxonomy(taxonomy, separator=separator)
        taxonomy, root_name = named.taxonomy, named.root_name
    elif taxonomy is not None and not isinstance(taxonomy, Taxonomy):
        listed = encode(list(taxonomy))
        taxonomy = Taxonomy(listed.paths(label_reader(listed.texts, None, separator)))
    return LabelReader(separator or infer_separator(texts), taxonomy, root_name)


def raw_label(label: Any) -> str:
    """Spell a label as a cell of a file would. A tuple holds levels."""
    return NEXT_LEVEL.join(map(_text, label)) if isinstance(label, tuple) else _text(label)


def _text(cell: Any) -> str:
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))  # pandas turns a column of numbers into floats if it has a gap
    missing = cell is None or type(cell).__name__ == "NAType" or cell != cell
    return "" if missing else str(cell)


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


def row_weights(sample_weight: Any, count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(count)
    given = gathered(sample_weight)
    given = np.full(count, given) if np.isscalar(given) else given
    weights = check_array(
        given,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (count,):
        raise InputError(f"sample_weight has shape {weights.shape}, but y has {count:,} rows.")
    return weights
