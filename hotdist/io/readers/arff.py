"""ARFF as Weka specifies it, with Clus's `hierarchical` class and Mulan's or MEKA's 0/1 labels."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import accumulate, chain
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.errors import InputError
from hotdist.io.files import SourceFile, load_each, read_whole
from hotdist.io.format import Format
from hotdist.io.pieces import Piece, in_chunks
from hotdist.io.readers.arff_syntax import Attribute, Instance, read_arff
from hotdist.io.records import NEXT_LABEL, NEXT_LEVEL
from hotdist.io.sources import find_files
from hotdist.io.tables.cells import Cells, fold
from hotdist.io.tables.names import LABEL
from hotdist.taxonomy import NodePath

_BYTES_PER_CELL = 24


def _read(piece: Piece) -> Iterator[Cells]:
    attributes, label_count, instances = read_arff(piece)
    if (first := next(instances, None)) is None:
        return
    role, labels = _labels(piece, attributes, label_count)
    named = [*piece.named_columns, *labels]
    as_typed = {*map(fold, named)} - {*map(fold, piece.settings.number_columns)}
    features = [one for one in attributes if one.is_feature and fold(one.name) not in as_typed]
    # The first row of the first file, or the model, settles it, unless columns are asked for.
    sparse = first.is_sparse or piece.planned or "indices" in piece.expected
    sparse = sparse and bool(features) and not piece.settings.feature_columns
    columns = [
        one for one in attributes if not (sparse and one.is_feature) or fold(one.name) in as_typed
    ]
    overhead = _BYTES_PER_CELL * len(columns)
    for chunk in in_chunks((one, one.size + overhead) for one in chain([first], instances)):
        lines = np.array([instance.line for instance in chunk])
        cells: dict[str, pa.Array] = {}
        numbers: list[str] = []
        for attribute in columns:
            column = _column(piece, attribute, chunk)
            if not attribute.is_feature or fold(attribute.name) in as_typed:
                cells[attribute.name] = column
                continue
            one_hot = {f"{attribute.name}={v}": pc.equal(column, v) for v in attribute.values}
            cells |= one_hot or {attribute.name: column}
            numbers += one_hot or [attribute.name]
        if sparse:
            cells |= _vectors(piece, features, chunk)
        texts = [one.name for one in columns if one.kind == "string"]
        declared = {role: labels, "text_columns": texts, "number_columns": numbers}
        weights = np.array([instance.weight for instance in chunk], np.float32)
        yield Cells(list(cells), list(cells.values()), lines, declared, weights=weights)


def _labels(piece: Piece, attributes: list[Attribute], count: int) -> tuple[str, list[str]]:
    """Return the attributes that hold the labels, and the setting that they belong in."""
    settings, names = piece.settings, [attribute.name for attribute in attributes]
    if settings.label_columns:
        return "label_columns", settings.label_columns
    if globs := [*map(fold, settings.indicator_columns)]:
        exact = set(globs)
        patterns = exact - {*map(fold, names)}
        chosen = [
            one.name
            for one in attributes
            if fold(one.name) in exact
            or (one.is_binary and any(fnmatchcase(fold(one.name), glob) for glob in patterns))
        ]
        return "indicator_columns", chosen
    if settings.label_file:
        return "indicator_columns", [path[-1] for path in _mulan_labels(settings.label_file)]
    if count:
        return "indicator_columns", names[:count] if count > 0 else names[count:]
    label = _class_attribute(piece, attributes)
    several = len(attributes) > 2 and all(one.is_binary for one in attributes[-2:])
    if several and label.is_binary and piece.labelled and not _is_called_class(label):
        raise InputError(
            f"{piece.file} ends in several attributes of 0 and 1, which may each be a label, as in "
            "Mulan's files. Name Mulan's XML file with --label-file, or each label with "
            f"--indicator-column. If there is one label, pass --label-column '{label.name}'."
        )
    return "label_columns", [label.name]


def _class_attribute(piece: Piece, attributes: list[Attribute]) -> Attribute:
    """The last one, by Weka's custom. Its filters for text move the class to the front."""
    if tree := [one for one in attributes if one.kind == "hierarchical"]:
        return tree[0]
    last = attributes[-1]
    named = [one for one in attributes if one.kind == "nominal" and _is_called_class(one)]
    if not named or _is_called_class(last):
        return last
    if last.kind != "nominal" and len(named) == 1:
        return named[0]
    if piece.labelled and piece.settings.checks:
        raise InputError(
            f"The label of {piece.file} may be '{named[0].name}' or its last attribute, "
            f"'{last.name}'. Name it with --label-column."
        )
    return last


def _is_called_class(attribute: Attribute) -> bool:
    return bool(LABEL.fullmatch(fold(attribute.name).strip("@_")))


def _column(piece: Piece, attribute: Attribute, chunk: list[Instance]) -> pa.Array:
    place, omitted = attribute.place, attribute.omitted
    column = pa.array([one.values.get(place, omitted) for one in chunk], pa.large_string())
    if attribute.kind == "hierarchical":
        return pc.replace_substring(pc.replace_substring(column, "/", NEXT_LEVEL), "@", NEXT_LABEL)
    if attribute.kind == "nominal":
        known = pc.is_in(column, pa.array([*attribute.values, None], column.type))
        if (row := pc.index(known, False).as_py()) >= 0:
            raise _undeclared(piece, chunk[row], attribute)
    return column


def _undeclared(piece: Piece, instance: Instance, attribute: Attribute) -> InputError:
    value = instance.values[attribute.place]
    return piece.fault(instance.line, f"{value!r} is not a declared value of '{attribute.name}'.")


def _vectors(piece: Piece, features: list[Attribute], chunk: list[Instance]) -> dict[str, pa.Array]:
    """Number the features in order. A nominal one takes a number for each value but its first."""
    starts = accumulate((max(len(one.values) - 1, 1) for one in features), initial=0)
    by_place = {one.place: (one, start) for one, start in zip(features, starts, strict=False)}
    rows: list[dict[int, float]] = []
    for instance in chunk:
        rows.append({})
        for place in instance.values.keys() & by_place.keys():
            (attribute, start), value = by_place[place], instance.values[place]
            if value is None:
                problem = f"'{attribute.name}' is missing, which a sparse row cannot say."
                raise piece.fault(instance.line, f"{problem} Pass --number-column '*'.")
            try:
                if not attribute.values:
                    rows[-1][start] = float(value)
                elif rank := attribute.values.index(value):
                    rows[-1][start + rank - 1] = 1.0
            except ValueError:
                raise _undeclared(piece, instance, attribute) from None
    return {
        "indices": pa.array([list(row) for row in rows], pa.list_(pa.int32())),
        "values": pa.array([list(row.values()) for row in rows], pa.list_(pa.float64())),
    }


def _mulan_labels(url: str) -> list[NodePath]:
    """Return the path of each `<label name="…">` in Mulan's XML file, where they may nest."""
    file = find_files(url)[0]
    try:
        pending = [
            ((), ElementTree.fromstring(read_whole(file, "the limit for a list of labels.")))
        ]
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{file} is not Mulan's XML file of labels ({error}).") from None
    paths: list[NodePath] = []
    for above, element in pending:
        named = [((*above, child.attrib["name"]), child) for child in element if child.get("name")]
        paths += [path for path, _ in named]
        pending += named  # type: ignore[arg-type]
    if not paths:
        raise InputError(f'{file} has no <label name="…">, as Mulan\'s XML file of labels has.')
    return paths


def declared_paths(piece: Piece) -> list[NodePath]:
    """Return the nodes that the headers list, or Mulan's file if its labels form a tree."""
    if piece.settings.label_file:
        paths = _mulan_labels(piece.settings.label_file)
        return paths if any(len(path) > 1 for path in paths) else []
    files = load_each(piece.files) if len(piece.files) > 1 else piece.files
    headers = (read_arff(replace(piece, files=(file,)))[0] for file in files)
    listed = (one.values for header in headers for one in header if one.kind == "hierarchical")
    return [tuple(filter(None, path.split("/"))) for paths in listed for path in paths]


def _recognise(file: SourceFile, lines: list[str]) -> bool:
    return lines[0].lower().startswith("@relation")


FORMAT = Format("ARFF", ("arff",), cells=_read, recognise=_recognise)
