"""Labels as scikit-learn and HiClass users hold them, read as paths in a tree."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from hotdist.errors import InputError
from hotdist.execution.dask.collections import gathered
from hotdist.io.labels import LabelFault, LabelReader, infer_separator
from hotdist.io.records import NEXT_LEVEL
from hotdist.taxonomy import NodePath, Taxonomy


@dataclass
class Labels:
    classes: np.ndarray  # distinct and sorted; a row of levels each, if that is how they came
    codes: np.ndarray  # each row's class
    texts: list[str]  # each class as a raw label

    def paths(self, reader: LabelReader) -> list[NodePath]:
        paths = []
        for code, text in enumerate(self.texts):
            try:
                found = reader.paths(text)
                if len(found) != 1:
                    raise LabelFault("the label is empty, or is not one path.")
            except LabelFault as fault:
                raise InputError(f"y[{(self.codes == code).argmax()}]: {fault}") from None
            paths += found
        return paths


def listed_rows(y: Any) -> list[Any]:
    """Return the rows of a list, pandas column or object array of lists, and otherwise none."""
    is_column = getattr(y, "ndim", 0) == 1 and y.dtype.kind == "O"
    is_listed = isinstance(y, list) or is_column
    kinds = (list, tuple, set, frozenset, *[np.ndarray] * is_column)
    return list(y) if is_listed and all(isinstance(row, kinds) for row in y) else []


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
        return Labels(y[first], codes, texts.tolist())
    y = column_or_1d(y, warn=True)
    if y.dtype == object and "" in (cells := list(map(_text, y))):
        raise InputError(f"y[{cells.index('')}]: the label is empty, None or NaN.")
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    return Labels(classes, codes, list(map(_text, classes.tolist())))


def label_reader(texts: list[str], taxonomy: Any, separator: str | None) -> LabelReader:
    """`taxonomy` is None, a `Taxonomy`, the address of a taxonomy file, or a list of paths."""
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
    return NEXT_LEVEL.join(map(_text, label)) if isinstance(label, tuple) else _text(label)


def _text(cell: Any) -> str:
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))  # pandas turns a column of numbers into floats if it has a gap
    missing = cell is None or type(cell).__name__ == "NAType" or cell != cell
    return "" if missing else str(cell)
