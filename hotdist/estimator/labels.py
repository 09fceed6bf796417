"""Labels as scikit-learn and HiClass users hold them, read as paths in a tree."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from hotdist.cluster.collections import gathered
from hotdist.data.labels import LabelFault, LabelReader, infer_separator
from hotdist.data.records import NEXT_LEVEL
from hotdist.errors import InputError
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


def encode(y: Any) -> Labels:
    """Read one label a row, or one column a level with "", None or NaN below a short path."""
    y = gathered(y)
    if isinstance(y, list) and y and all(isinstance(row, list | tuple) for row in y):
        levels = max(map(len, y))
        if levels > 1:
            y = np.array([[*row, *[""] * (levels - len(row))] for row in y], object)
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] > 1:
        rows = np.array([NEXT_LEVEL.join(map(_text, row)) for row in y.tolist()], object)
        texts, first, codes = np.unique(rows, return_index=True, return_inverse=True)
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
        from hotdist.data.taxonomy_files import read_taxonomy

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
