"""Options of `train` and `tune`."""

from typing import Literal

from pydantic import Field

from hotdist.settings.base import Settings

MethodName = Literal[
    "orthogonal-by-level",
    "orthogonal",
    "hierarchical",
    "multitask",
    "per-node",
    "flat",
    "path-01",
    "path-loss",
    "one-vs-rest",
]
SetMetric = Literal["mean_f1", "micro_f1", "macro_f1"]


class FitSettings(Settings):
    """What `train` and `tune` have in common."""

    bias: bool = Field(True, description="add a constant feature")
    class_weight: Literal["balanced"] | dict[str, float] | None = Field(
        None, description="'balanced', or a JSON object from label path to weight"
    )
    tol: float = Field(0.01, ge=1e-6, lt=1, description="stop at this certified relative gap")
    prune: float | None = Field(
        None,
        ge=0,
        description="drop weights below this size; 0 keeps all (default: those that hardly matter)",
    )
    set_metric: SetMetric = Field(
        "mean_f1", description="label sets: what to choose labels for; mean_f1 is of the other two"
    )
    seed: int = Field(0, ge=0, description="seeds row order, landmarks and held-out rows")
    threads: int | None = Field(None, ge=1, description="threads a worker (default: all it has)")
    blocks: int | None = Field(
        None, ge=1, description="blocks of rows (default: one on each worker that will help)"
    )


class TrainSettings(FitSettings):
    method: MethodName = Field(
        "orthogonal-by-level",
        description="label sets get one-vs-rest",
    )
    solver: Literal["dual", "rda"] = Field("dual", description="the optimiser")
    C: float = Field(1.0, gt=0, description="the weight of each row's loss")
    average_loss: bool = Field(False, description="divide C by the number of rows, as the paper")
    alpha: float | None = Field(
        None,
        ge=0,
        description="strength of the orthogonality penalty (default: half the convexity limit "
        "for the orthogonal methods, 0 for the others)",
    )
    diagonal: Literal["ones", "subtree"] = Field(
        "ones", description="weight of each node's squared norm: 1, or the size of its subtree"
    )
    beta: float = Field(
        1.0, ge=0, le=1e6, description="multitask: how near a node stays to its parent"
    )
    sharing: float = Field(
        1.0,
        ge=1e-6,
        le=1e6,
        description="path methods: how much inner nodes share; their k is 1 / sharing",
    )
    ancestor_share: float = Field(
        0.2, ge=0, le=10, description="one-vs-rest: share of its ancestors' scores in a leaf's"
    )
    group_size: int | None = Field(
        None,
        ge=2,
        description="one-vs-rest: about the most leaves in a group (default: 100 on a large tree, "
        "and one tier on a small one)",
    )
    kernel: Literal["linear", "rbf", "poly"] = Field("linear", description="the kernel")
    gamma: float | None = Field(
        None, gt=0, description="scale of the kernel (default: from the rows' spread)"
    )
    degree: int = Field(2, ge=1, le=10, description="degree of the poly kernel")
    landmarks: int = Field(2000, ge=1, le=20_000, description="rows that span the kernel's map")
    averaging: Literal["accelerated", "line-search", "uniform"] = Field(
        "accelerated", description="rda: how planes are averaged; uniform is the paper's 1/t"
    )
    absolute_gap: float | None = Field(
        None, ge=0, description="stop when upper − lower is at most this, instead of at --tol"
    )
    max_rounds: int | None = Field(
        None, ge=1, description="stop after this many rounds (default: 1,000; rda: 10,000)"
    )
    node_names: bool | None = Field(
        None,
        description="also train on the nodes' names and descriptions, as rows of text (default: if "
        "the taxonomy gives them)",
    )
    calibrate: bool = Field(True, description="fit probabilities on held-out rows")
    checkpoint_seconds: float = Field(30.0, ge=0, description="time between checkpoints")


class TuneSettings(FitSettings):
    metric: Literal["error", "tree_distance", "macro_f1", "micro_f1", "mean_f1"] | None = Field(
        None,
        description="what to optimise on the held-out rows (default: error; for label sets, "
        "--set-metric)",
    )
    node_names: bool | None = Field(
        None,
        description="also train on the taxonomy's names and descriptions (default: if that helps)",
    )
    budget_seconds: float = Field(240.0, gt=0, description="time for the search and the refit")
