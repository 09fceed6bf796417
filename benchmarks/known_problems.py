"""Small problems whose optima come from independent solvers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import hotdist
from benchmarks.measuring import all_rows
from benchmarks.testbed import CHECKOUT
from hotdist.execution import InlineRunner
from hotdist.taxonomy import ROOT

OPTIMA = CHECKOUT / "tests" / "fixtures" / "optima"
OPTIMUM_ERROR = 2e-5  # relative
TOLERANCES = {"dual": 1e-4, "rda": 1e-4, "per-node": 1e-3, "one-vs-rest": 1e-3, "parts": 1e-3}
WORKERS = 3


@dataclass
class Problem:
    name: str
    optimum: float
    dataset: Path
    objective: dict[str, Any]
    tolerances: dict[str, float] = field(default_factory=TOLERANCES.copy)

    def options(self, kind: str) -> dict[str, Any]:
        """Return the arguments of `train`, for a solver or a method with independent tasks."""
        # Left to itself, the dual solver would use one worker for so few rows.
        solvers = {"dual": {"blocks": WORKERS}, "rda": {"solver": "rda"}}
        solving = {**solvers.get(kind, {}), "tol": self.tolerances[kind], "calibrate": False}
        return {"source": self.dataset, **self.objective, "bias": False, **solving}

    def bounds_violated(self, bounds: Mapping[str, Any]) -> int:
        slack = OPTIMUM_ERROR * self.optimum
        held = [bounds["lower"] <= self.optimum + slack, bounds["upper"] >= self.optimum - slack]
        return held.count(False)


def read_problems(folder: Path) -> list[Problem]:
    """The orthogonal cases of tests/fixtures/optima, which a conic solver has solved."""
    problems = []
    for tree in sorted(OPTIMA.iterdir()):
        dataset = folder / tree.name
        rows, taxonomy = tree / "rows.libsvm", str(tree / "taxonomy.txt")
        hotdist.ingest(rows, dataset, taxonomy=taxonomy, shards=2 * WORKERS, cluster=InlineRunner())
        for case in json.loads((tree / "optima.json").read_text())["cases"]:
            if case["method"] == "orthogonal":
                name, optimum = f"{tree.name} {case['diagonal']} C={case['C']:g}", case["optimum"]
                objective = {key: case[key] for key in ("method", "C", "diagonal", "alpha")}
                problems.append(Problem(name, optimum, dataset, objective))
    return problems


def generate_problems(folder: Path, groups: int = 48, size: int = 16) -> dict[str, Problem]:
    """Problems of about `groups` tasks, by method, which LIBLINEAR solves."""
    from sklearn.svm import LinearSVC

    random, leaves = np.random.default_rng(0), np.tile(np.arange(groups * size), 2)
    tops, centres = leaves // size, random.normal(size=(groups * size, 12))
    x = (centres[tops] + centres[leaves] + random.normal(size=(len(leaves), 12))) / 6
    x = x.astype(np.float32).astype(float)
    columns = {
        "label": [f"g{top}/n{leaf}" for top, leaf in zip(tops, leaves, strict=True)],
        "indices": [list(range(12))] * len(x),
        "values": pa.array(x.tolist(), pa.list_(pa.float32())),
    }
    pq.write_table(pa.table(columns), folder / "generated.parquet")
    dataset = folder / "generated"
    hotdist.ingest(
        folder / "generated.parquet", dataset, shards=2 * WORKERS, cluster=InlineRunner()
    )

    def optimum(rows: np.ndarray, labels: np.ndarray, multi_class: str) -> float:
        exactly = {"tol": 1e-8, "max_iter": 10**6, "random_state": 0}
        peer = LinearSVC(multi_class=multi_class, fit_intercept=False, **exactly).fit(rows, labels)
        scores, own = peer.decision_function(rows), labels[:, None] == peer.classes_
        if multi_class == "ovr":
            loss = np.maximum(0, 1 - np.where(own, scores, -scores)) ** 2
        else:
            loss = (scores + ~own).max(axis=1) - scores[own]
        return float(np.sum(peer.coef_**2) / 2 + loss.sum())

    parts = [(x, tops), *((x[tops == top], leaves[tops == top]) for top in range(groups))]
    leaves_alone = {"method": "one-vs-rest", "ancestor_share": 0}
    kinds = {
        "per-node": ({"method": "per-node"}, parts, "crammer_singer"),
        "one-vs-rest": (leaves_alone | {"group_size": len(x)}, [(x, leaves)], "ovr"),
        "parts": (leaves_alone | {"group_size": size}, parts, "ovr"),
    }
    return {
        kind: Problem("generated", sum(optimum(*each, loss) for each in own), dataset, objective)
        for kind, (objective, own, loss) in kinds.items()
    }


def objective_in_tiers(model: hotdist.Model, dataset: Path) -> float:
    """Work out J of the problem `parts` from the weights that its model has stored."""
    x, labels = all_rows(hotdist.Dataset.open(dataset))
    scorer, parents = model.scorer, model.taxonomy.parents
    nodes, weights = scorer.tree.nodes[scorer.layout.columns], scorer.weights.toarray()
    labels, tops = labels[:, None], parents[labels, None]
    signs = np.where((labels == nodes) | (tops == nodes), 1, -1)
    is_seen = (parents[nodes] == ROOT) | (parents[nodes] == tops)
    loss = np.maximum(0, 1 - signs * (x @ weights.T.astype(float))) ** 2
    return float(np.sum(weights.astype(float) ** 2) / 2 + loss[is_seen].sum())
