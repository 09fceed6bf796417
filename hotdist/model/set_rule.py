"""Old names, until their callers have moved."""

from hotdist.model.set_head import SetHead

SetRule = SetHead
