"""Labels as scikit-learn and HiClass users hold them, read as paths in a tree."""

import os
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from hotdist.errors import InputError
from hotdist.execution.dask.collections import gathered
from hotdist.io.labels import LabelFault, LabelReader, infer_separator
from hotdist.io.records import NEXT_LEVEL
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
