"""`hotdist inspect`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hotdist.cli.output import show
from hotdist.cli.tables import aligned
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.description import describe_dataset
from hotdist.model.model import for_answering
from hotdist.model.parts import SUFFIX
from hotdist.model.training_record import describe_method, describe_outcome, describe_quality
from hotdist.taxonomy import Taxonomy

MOST_LINES = 200


def inspect(args: Namespace) -> None:
    if Dataset.is_at(args.path):
        dataset = Dataset.open(args.path)
        taxonomy, counts = dataset.taxonomy, dataset.node_counts
        facts = {"kind": "dataset", **dataset.summary()}
        text = describe_dataset(dataset)
    else:
        model = for_answering(args.path)
        taxonomy, counts = model.taxonomy, model.node_counts
        facts = {"kind": "model", **model.summary()}
        text = _describe_model(facts)
    rows = counts.tolist()
    facts["tree"] = dict(zip(taxonomy.names[1:], rows[1:], strict=True))
    if any(taxonomy.titles):
        facts["names"] = dict(zip(taxonomy.names[1:], taxonomy.titles[1:], strict=True))
    tree = draw_tree(taxonomy, rows, args.options.get("levels"))
    show(args, facts, f"{text}\n\n{tree}")


def _describe_model(facts: dict[str, Any]) -> str:
    settings, held_out = facts["settings"], facts["calibration_rows"]
    if members := facts.get("members"):
        method = f"an average of {len(members)} models, which has no bounds of its own"
        solved = [
            ["member", f"{each['name']}; share {each['share']:.3g}; {_bounds(each)}"]
            for each in members
        ]
    else:
        method = describe_method(facts)
        solved = [
            ["solver", f"{settings['solver']}, {describe_outcome(facts)}"],
            ["bounds", _bounds(facts)],
        ]
    lines = [
        ["method", method],
        ["trained on", f"{facts['rows']:,} rows of {facts['features']:,} features"],
        *(
            ["quality" if not place else "", line]
            for place, line in enumerate(describe_quality(facts))
        ),
        *solved,
        ["weights", f"{facts['weights']:,}, in {max(facts['weight_bytes'] / 1e6, 0.1):,.1f} MB"],
        ["answers", "a set of labels" if facts["label_sets"] else "one path"],
        ["calibrated", f"on {held_out:,} held-out rows" if held_out else "no"],
        ["tree", f"{facts['nodes']:,} nodes, {facts['leaves']:,} leaves, {facts['depth']} deep"],
    ]
    if parts := facts["parts"]:
        lines.append(["parts", f"{parts:,}, in the folder whose name adds {SUFFIX} to the model's"])
    if facts["tiers"] > 1:
        lines.append(["search", f"in {facts['tiers']} tiers, with a beam of {facts['beam']}"])
    if board := facts.get("leaderboard"):
        scored = sum(entry["score"] is not None for entry in board)
        lines.append(["tuned", f"{board[0]['name']}, the best of {scored} candidates"])
    return aligned(lines)


def _bounds(fit: dict[str, Any]) -> str:
    return f"{fit['lower']:,.6g} ≤ optimum ≤ {fit['upper']:,.6g}"


def draw_tree(taxonomy: Taxonomy, rows: Sequence[int], levels: int | None) -> str:
    """Draw each node with the rows at or below it. By default, only the levels that fit."""
    if levels is None:
        too_deep = taxonomy.depths[MOST_LINES + 1 :]
        levels = max(1, too_deep[0] - 1) if len(too_deep) else taxonomy.depths.max()
    below = taxonomy.subtree_sums(np.ones(len(taxonomy), int)) - 1

    def branches(parent: int, stem: str) -> Iterator[list[str]]:
        for node in taxonomy.children[parent]:
            depth, last = taxonomy.depths[node], node == taxonomy.children[parent][-1]
            notes = [taxonomy.titles[node] or taxonomy.ids[node]]
            if not rows[node]:
                notes.append("(no rows)")
            if depth == levels and below[node]:
                notes.append(f"(+{below[node]:,} below)")
            twig = "└─ " if last else "├─ "
            yield [
                f"{rows[node]:,}",
                " ".join(filter(None, [stem + twig + taxonomy.parts[node], *notes])),
            ]
            if depth < levels:
                yield from branches(node, stem + ("   " if last else "│  "))

    drawing = aligned([[f"{rows[0]:,}", "rows"], *branches(0, "")], "><")
    if levels < taxonomy.depths.max():
        drawing += f"\nPass --levels {taxonomy.depths.max()} to see every node."
    return drawing


COMMANDS = {"inspect": inspect}
