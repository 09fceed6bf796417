"""What a trained model consists of. `Model` adds the methods that users call."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hotdist.features.union import FeatureUnion
from hotdist.model.calibration import Calibration
from hotdist.model.scorer import Scorer
from hotdist.model.trained_rows import TrainedRows
from hotdist.taxonomy import Taxonomy

if TYPE_CHECKING:
    from hotdist.model.set_rule import SetRule


@dataclass(kw_only=True, eq=False, repr=False)
class ModelParts:
    taxonomy: Taxonomy
    scorer: Scorer
    featurizer: FeatureUnion
    inner_labels: str
    training: dict[str, Any]
    calibration: Calibration | None = None
    set_rule: "SetRule | None" = None  # with it, the model answers with sets of labels
    trained_rows: TrainedRows | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # for warm starts

    @property
    def calibration_rows(self) -> int:
        """How many held-out rows the probabilities were fitted on."""
        fitted = self.set_rule or self.calibration
        return fitted.rows if fitted else 0

    @cached_property
    def has_names(self) -> bool:
        """Whether nodes have names beside the codes that their paths are made of."""
        return any(self.taxonomy.titles)

    @cached_property
    def display_names(self) -> list[str]:
        """Each node's name, or else the last part of its path."""
        pairs = zip(self.taxonomy.titles, self.taxonomy.parts, strict=True)
        return [title or part for title, part in pairs]
