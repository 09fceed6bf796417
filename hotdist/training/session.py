"""Earlier names of `loaded_rows`, until their callers have moved."""

from contextlib import AbstractContextManager

from hotdist.execution import Runner
from hotdist.model.input_map import InputMap
from hotdist.training.loaded_rows import LoadedRows, load_rows
from hotdist.training.plan import FitPlan
from hotdist.training.shards import TrainingData

TrainingSession = LoadedRows


def load(
    data: TrainingData, input_map: InputMap, plan: FitPlan, runner: Runner
) -> AbstractContextManager[LoadedRows]:
    return load_rows(data, plan, runner, input_map)
