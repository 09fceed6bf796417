"""Old names, until their callers have moved."""

from typing import Any

import scipy.sparse as sp

from hotdist.model.head import needs_probabilities  # noqa: F401


def check_search(model: Any, settings: Any) -> None:
    model.head.check(settings)


def answer(model: Any, *others: Any) -> Any:
    return model.head.answer(model.scorer, *others)


def answer_sets(model: Any, *others: Any) -> Any:
    return (sp.csr_array(answer(model, *others).to_matrix(len(model.taxonomy))),)
