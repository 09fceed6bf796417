"""Old names, until their callers have moved."""

from hotdist.model.model import Model

ModelParts = Model
