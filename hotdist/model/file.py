"""A model's parts as the members of its file, which docs/model-file.md describes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import TypeVar

import hotdist.lazy_sparse as sp
from hotdist import __version__
from hotdist.features.union import FeatureUnion
from hotdist.model.archive import Archive, Location, open_archive, write_archive
from hotdist.model.calibration import Calibration
from hotdist.model.checks import check_parts
from hotdist.model.compressed import Compressed, to_arrays
from hotdist.model.input_map import InputMap
from hotdist.model.parts import ModelParts
from hotdist.model.scorer import Scorer
from hotdist.model.tiers import Tiers
from hotdist.model.trained_rows import TrainedRows
from hotdist.objective.tree import ColumnTree
from hotdist.taxonomy import Taxonomy

Parts = TypeVar("Parts", bound=ModelParts)
Member = TypeVar("Member")

_TIERS = ("panel_starts", "child_panels", "columns")


def write_model(model: ModelParts, url: Location) -> None:
    scorer, tiers, n_dense = model.scorer, model.scorer.tiers, model.scorer.input_map.n_dense
    header = {
        "hotdist": __version__,
        "rule": scorer.rule,
        "beam": tiers and int(tiers.beam),
        "inner_labels": model.inner_labels,
        "calibration": model.calibration and asdict(model.calibration),
        "training": model.training,
        "taxonomy": model.taxonomy.to_json(),
    }
    arrays = {
        "columns/parents": scorer.tree.parents,
        "columns/nodes": scorer.tree.nodes,
        "weights/dense": scorer.weights[:, :n_dense].T.toarray(order="C"),
        **_within("weights", to_arrays(scorer.weights.T, first=n_dense)),
        **_within("input_map", scorer.input_map.to_arrays()),
        **_within("extras", model.extras),
    }
    if scorer.mixing is not None:
        arrays |= _within("mixing", to_arrays(scorer.mixing))
    if tiers:
        arrays |= _within("tiers", {name: getattr(tiers, name) for name in _TIERS})
        arrays |= _within("shares", to_arrays(tiers.shares))
    if model.set_rule:
        arrays |= _within("set_rule", model.set_rule.to_arrays())
    if model.trained_rows:
        arrays["trained_rows/keys"] = model.trained_rows.keys
    write_archive(url, header, arrays, _within("reading", model.featurizer.to_members()))


def read_model(kind: type[Parts], url: Location, with_extras: bool) -> Parts:
    with open_archive(url) as archive:
        header = archive.header
        calibration = header["calibration"]
        model = kind(
            taxonomy=Taxonomy.from_json(header["taxonomy"]),
            scorer=_read_scorer(archive),
            featurizer=FeatureUnion.from_members(archive.members("reading")),
            inner_labels=header["inner_labels"],
            training=header["training"],
            calibration=None if calibration is None else Calibration(**calibration),
            extras=archive.arrays("extras") if with_extras else {},
        )
        if stored := archive.arrays("set_rule"):
            from hotdist.model.set_rule import SetRule  # only these models need scipy.special

            model.set_rule = SetRule.from_arrays(model.taxonomy, stored)
        if stored := archive.arrays("trained_rows"):
            model.trained_rows = TrainedRows(stored["keys"])
        check_parts(model)
        return model


def _read_scorer(archive: Archive) -> Scorer:
    tree = ColumnTree(archive.array("columns/parents"), archive.array("columns/nodes"))
    rule, input_map = archive.header["rule"], InputMap.from_arrays(archive.arrays("input_map"))
    if archive.version == 1:
        return Scorer(tree, rule, input_map, sp.csr_array(archive.array("weights")).T)
    stored = archive.arrays("weights")
    n_classifiers = stored["dense"].shape[1]
    weights = Compressed.from_arrays(stored, n_classifiers)
    if len(stored["dense"]):
        weights = sp.vstack([sp.csr_array(stored["dense"]), weights.to_scipy()], format="csr")
    mixing = tiers = None
    if stored := archive.arrays("mixing"):
        mixing = Compressed.from_arrays(stored, n_classifiers)
    if stored := archive.arrays("tiers"):
        shares = Compressed.from_arrays(archive.arrays("shares"), n_classifiers).to_scipy()
        starts, children, columns = (stored[name] for name in _TIERS)
        tiers = Tiers(starts, children, columns, shares, int(archive.header["beam"]))
    return Scorer(tree, rule, input_map, weights.transpose(), mixing, tiers)


def _within(folder: str, members: Mapping[str, Member]) -> dict[str, Member]:
    return {f"{folder}/{name}": member for name, member in members.items()}
