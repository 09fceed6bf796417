"""A model's parts as the members of its file, which docs/model-file.md describes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hotdist import __version__
from hotdist.lazy_sparse import SparseArrays
from hotdist.model.archive import Location, open_archive, write_archive
from hotdist.model.checks import check_model
from hotdist.model.head import Head
from hotdist.model.input_map import InputMap
from hotdist.model.layout import Layout
from hotdist.model.path_head import PathHead
from hotdist.model.scorer import Scorer
from hotdist.model.trained_rows import TrainedRows
from hotdist.model.weights import PanelWeights
from hotdist.objective.tree import ColumnTree
from hotdist.taxonomy import Taxonomy
from hotdist.upgrade.featurizer import read_featurizer
from hotdist.upgrade.model import upgrade_model

if TYPE_CHECKING:
    from hotdist.model.model import Model

AnyModel = TypeVar("AnyModel", bound="Model")
Member = TypeVar("Member")
Arrays = dict[str, np.ndarray]

_TIERS = ("panel_starts", "child_panels", "columns")


def write_model(model: Model, url: Location) -> None:
    layout, weights = model.scorer.layout, model.scorer.by_panel
    calibration, set_rule = model.head.stored()
    header = {
        "hotdist": __version__,
        "rule": layout.rule,
        "beam": int(layout.beam) if layout.in_tiers else None,
        "inner_labels": model.inner_labels,
        "calibration": calibration,
        "training": model.training,
        "taxonomy": model.taxonomy.to_json(),
    }
    arrays = {
        "columns/parents": layout.tree.parents,
        "columns/nodes": layout.tree.nodes,
        **_into("supports", weights.supports._asdict()),
        "weights/dense": weights.dense,
        "weights/classifiers": weights.rows.indices,
        "weights/values": weights.rows.values,
        **_into("input_map", model.scorer.input_map.to_arrays()),
        **_into("set_rule", set_rule),
        **_into("extras", model.extras),
    }
    if layout.mixing:
        arrays |= _into("mixing", layout.mixing._asdict())
    if layout.shares:
        arrays |= _into("tiers", {name: getattr(layout, name) for name in _TIERS})
        arrays |= _into("shares", layout.shares._asdict())
    if model.trained_rows:
        arrays["trained_rows/keys"] = model.trained_rows.keys
    write_archive(url, header, arrays, _into("reading", model.featurizer.to_members()))


def read_model(kind: type[AnyModel], url: Location, with_extras: bool) -> AnyModel:
    with open_archive(url) as archive:
        header = archive.header
        arrays = archive.arrays(("reading/",) if with_extras else ("reading/", "extras/"))
        upgrade_model(header, arrays)
        taxonomy = Taxonomy.from_json(header["taxonomy"])
        keys = arrays.get("trained_rows/keys")
        model = kind(
            taxonomy=taxonomy,
            featurizer=read_featurizer(archive.members("reading/")),
            scorer=_read_scorer(header, arrays),
            head=_read_head(header, arrays, taxonomy),
            inner_labels=header["inner_labels"],
            training=header["training"],
            trained_rows=None if keys is None else TrainedRows(keys),
            extras=_out_of("extras", arrays),
        )
        check_model(model)
        return model


def _read_scorer(header: dict[str, Any], arrays: Arrays) -> Scorer:
    tree = ColumnTree(arrays["columns/parents"], arrays["columns/nodes"])
    layout = Layout.of_tree(tree, header["rule"])
    if mixing := _out_of("mixing", arrays):
        layout = replace(layout, mixing=SparseArrays(**mixing))
    if _out_of("tiers", arrays):
        tiers: dict[str, Any] = {name: arrays[f"tiers/{name}"] for name in _TIERS}
        shares = SparseArrays(**_out_of("shares", arrays))
        layout = replace(layout, **tiers, beam=int(header["beam"]), shares=shares)
    input_map = InputMap.from_arrays(_out_of("input_map", arrays))
    supports, stored = SparseArrays(**_out_of("supports", arrays)), _out_of("weights", arrays)
    rows = SparseArrays.from_sizes(supports.values, stored["classifiers"], stored["values"])
    dense = np.ascontiguousarray(stored["dense"])
    weights = PanelWeights(layout.panel_starts, input_map.width, dense, supports, rows)
    return Scorer(layout, input_map, weights)


def _read_head(header: dict[str, Any], arrays: Arrays, taxonomy: Taxonomy) -> Head:
    if set_rule := _out_of("set_rule", arrays):
        from hotdist.model.set_head import SetHead  # only these models need scipy.special

        return SetHead.from_arrays(taxonomy, set_rule)
    return PathHead.from_json(header["calibration"])


def _into(folder: str, members: Mapping[str, Member]) -> dict[str, Member]:
    return {f"{folder}/{name}": member for name, member in members.items()}


def _out_of(folder: str, arrays: Arrays) -> Arrays:
    inside = [name for name in arrays if name.startswith(f"{folder}/")]
    return {name.removeprefix(f"{folder}/"): arrays[name] for name in inside}
