"""A model as the members of its file, which docs/model-file.md describes."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hotdist import __version__
from hotdist.lazy_sparse import SparseRows, narrow_type
from hotdist.model.archive import MOST_DEFLATED, Archive, into, open_archive, out_of, write_archive
from hotdist.model.head import Head
from hotdist.model.input_map import InputMap
from hotdist.model.layout import Layout
from hotdist.model.mapped import Location
from hotdist.model.parts import PartWeights, StoredPanel, parts_folder, remove_parts
from hotdist.model.path_head import PathHead
from hotdist.model.precision import HeldOutOffers
from hotdist.model.scorer import Scorer
from hotdist.model.training_record import TrainedRows, check_record
from hotdist.model.weights import PanelWeights, require_finite
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.taxonomy import ROOT, Taxonomy
from hotdist.upgrade.featurizer import read_featurizer
from hotdist.upgrade.model import upgrade_model

if TYPE_CHECKING:
    from hotdist.model.model import Model

AnyModel = TypeVar("AnyModel", bound="Model")
Arrays = dict[str, np.ndarray]

_TIERS = ("panel_starts", "child_panels", "columns")


def write_model(model: Model, url: Location) -> None:
    layout, weights = model.scorer.layout, model.scorer.by_panel
    calibration, of_head = model.head.stored()
    header: dict[str, object] = {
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
        **into("input_map", model.scorer.input_map.to_arrays()),
        **of_head,
        **into("extras", model.extras),
    }
    if layout.mixing:
        arrays |= into("mixing", layout.mixing._asdict())
    if layout.shares:
        arrays |= into("tiers", {name: getattr(layout, name) for name in _TIERS})
        arrays |= into("shares", layout.shares._asdict())
    if model.trained_rows:
        arrays["trained_rows/keys"] = model.trained_rows.keys
    folder, parts = parts_folder(url), set()
    if isinstance(weights, PartWeights):
        weights.copy_to(folder)
        header["panels"], parts = weights.panels, weights.names
    else:
        arrays |= _weight_arrays(weights)
    write_archive(url, header, arrays, into("reading", model.featurizer.to_members()))
    remove_parts(folder, kept=parts)


def _weight_arrays(weights: PanelWeights) -> Arrays:
    weights.require_unchanged()
    sizes: np.ndarray = weights.rows.sizes().astype(
        narrow_type(np.diff(weights.panel_starts).max())
    )
    return {
        **into("supports", weights.supports._replace(values=sizes)._asdict()),
        "weights/dense": weights.dense,
        "weights/classifiers": weights.rows.indices,
        "weights/values": _narrowest(weights.rows.values),
    }


def _narrowest(values: np.ndarray) -> np.ndarray:
    """Return weights as float16 if that loses nothing. Many are mapped, and so stay float32."""
    if 2 * len(values) > MOST_DEFLATED or np.abs(values).max(initial=0) > np.finfo(np.float16).max:
        return values
    halves = values.astype(np.float16)
    return halves if np.array_equal(halves, values) else values


def read_model(kind: type[AnyModel], url: Location, whole: bool) -> AnyModel:
    """Unless it is to be `whole`, leave out its extras, and fetch remote parts as they are used."""
    with open_archive(url) as archive:
        header = archive.header
        arrays = archive.arrays(("reading/",) if whole else ("reading/", "extras/"))
        upgrade_model(header, arrays)
        taxonomy = Taxonomy.from_json(header["taxonomy"])
        scorer, keys = _read_scorer(archive, arrays, url), arrays.get("trained_rows/keys")
        model = kind(
            taxonomy=taxonomy,
            featurizer=read_featurizer(archive.members("reading/")),
            scorer=scorer,
            head=_read_head(header, arrays, taxonomy, scorer.tree),
            inner_labels=header["inner_labels"],
            training=header["training"],
            trained_rows=None if keys is None else TrainedRows(keys),
            extras=out_of("extras", arrays),
        )
        _check_model(model)
    if isinstance(scorer.by_panel, PartWeights):
        scorer.by_panel.hold(fetch=whole)
    return model


def _read_scorer(archive: Archive, arrays: Arrays, url: Location) -> Scorer:
    header = archive.header
    tree = ColumnTree(arrays["columns/parents"], arrays["columns/nodes"])
    layout = Layout.of_tree(tree, header["rule"])
    if mixing := out_of("mixing", arrays):
        layout = replace(layout, mixing=SparseRows(**mixing))
    if out_of("tiers", arrays):
        tiers: dict[str, Any] = {name: arrays[f"tiers/{name}"] for name in _TIERS}
        shares = SparseRows(**out_of("shares", arrays))
        layout = replace(layout, **tiers, beam=int(header["beam"]), shares=shares)
    input_map = InputMap.from_arrays(out_of("input_map", arrays))
    if "panels" in header:
        panels = [StoredPanel(*each) for each in header["panels"]]
        parts = PartWeights(parts_folder(url), panels, input_map.width, input_map.n_dense)
        return Scorer(layout, input_map, parts)
    supports, stored = SparseRows(**out_of("supports", arrays)), out_of("weights", arrays)
    values = stored["values"]
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    rows = SparseRows.from_sizes(supports.values, stored["classifiers"], values)
    dense = np.ascontiguousarray(stored["dense"])
    weights = PanelWeights(
        layout.panel_starts, input_map.width, dense, supports, rows, archive.mapped
    )
    return Scorer(layout, input_map, weights)


def _read_head(
    header: dict[str, Any], arrays: Arrays, taxonomy: Taxonomy, tree: ColumnTree
) -> Head:
    if set_rule := out_of("set_rule", arrays):
        from hotdist.model.set_head import SetHead  # only these models need scipy.special

        return SetHead.from_arrays(taxonomy, set_rule)
    held_out = out_of("held_out", arrays)
    offers = HeldOutOffers.from_arrays(held_out, tree) if held_out else None
    return PathHead.from_json(header["calibration"], offers)


def _check_model(model: Model) -> None:
    """Check what the members must have in common, beyond what each checks of itself."""
    check_record(model.training)
    if len(model.training["label_counts"]) != len(model.taxonomy):
        raise ValueError("its counts of rows do not fit its taxonomy")
    if model.inner_labels not in ("leaf", "partial", "drop"):
        raise ValueError("its policy for inner labels is unknown")
    if model.label_sets and model.scorer.layout.rule != "leaf":
        raise ValueError("its rule for label sets does not go with descent")
    _check_columns(model.scorer.tree, model.taxonomy)
    _check_numbers(model.scorer, model.featurizer.n_features)


def _check_columns(tree: ColumnTree, taxonomy: Taxonomy) -> None:
    """Check that each column stands for a child of its parent's node, or for that node itself."""
    if tree.nodes.min() <= ROOT or tree.nodes.max() >= len(taxonomy):
        raise ValueError("a column stands for no node")
    above = np.where(tree.parents == TOP, ROOT, tree.nodes[tree.parents])
    if not np.all((tree.is_itself & tree.is_leaf) | (taxonomy.parents[tree.nodes] == above)):
        raise ValueError("its columns do not follow its taxonomy")


def _check_numbers(scorer: Scorer, n_features: int) -> None:
    if scorer.input_map.features.max(initial=0) >= n_features:
        raise ValueError("it has weights for features that it does not read")
    if kernel := scorer.input_map.kernel:
        if not kernel.width or kernel.landmarks.shape[1] != n_features:
            raise ValueError("its landmarks do not have its features")
        if not (0 < kernel.kernel.gamma < np.inf and 0 < kernel.kernel.degree <= 100):
            raise ValueError("its kernel is out of range")
        require_finite(kernel.whitening, kernel.landmarks.data)
    if links := scorer.layout.shares or scorer.layout.mixing:
        if links.values.dtype not in (np.float32, np.float64):
            raise ValueError("its shares of scores have the wrong type")
        require_finite(links.values)
