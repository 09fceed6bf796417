"""Old names, until their callers have moved."""

from dataclasses import dataclass
from typing import Any

from hotdist.model.layout import Layout
from hotdist.model.weights import PanelWeights


@dataclass(frozen=True, eq=False)
class Tiers:
    panel_starts: Any
    child_panels: Any
    columns: Any
    shares: Any
    beam: int = 10
    count: int = 0


def old_arguments(args: Any, named: Any) -> Any:
    if not args or isinstance(args[0], Layout):
        found = dict(zip(("layout", "input_map", "by_panel"), args, strict=False)) | named
        if t := found.pop("tiers", None):
            arrays = t.panel_starts, t.child_panels, t.columns, t.shares, t.beam
            found["layout"] = Layout.of_tiers(found["layout"].tree, *arrays)
        return found
    tree, rule, input_map, matrix, *rest = args
    if t := named.get("tiers"):
        layout = Layout.of_tiers(tree, t.panel_starts, t.child_panels, t.columns, t.shares, t.beam)
    else:
        layout = Layout.of_tree(tree, rule, *rest)
    weights = PanelWeights.from_matrix(layout.panel_starts, input_map.n_dense, matrix)
    return {"layout": layout, "input_map": input_map, "by_panel": weights}


def old_attribute(scorer: Any, name: str) -> Any:
    if name in ("rule", "paths", "blend", "unmixing", "column_blend"):
        return getattr(scorer.layout, name)
    if name == "mixing":
        return scorer.layout.mixing and scorer.layout.mixing.to_scipy(len(scorer.tree))
    if name == "run_length":
        return lambda size: scorer.spans(2048, size)[0].stop
    if name != "tiers":
        raise AttributeError(name)
    x = scorer.layout
    return x.shares and Tiers(x.panel_starts, x.child_panels, x.columns, x.blend, x.beam, x.n_tiers)
