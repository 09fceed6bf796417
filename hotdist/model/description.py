"""How a model was trained, in words."""

from collections.abc import Mapping
from typing import Any


def describe_method(training: Mapping[str, Any]) -> str:
    settings = training["settings"]
    parts = [settings["method"], f"C = {settings['C']:g}"]
    if training["alpha"]:
        parts.append(f"alpha = {training['alpha']:.3g}")
    if settings["kernel"] != "linear":
        parts.append(f"{settings['kernel']} kernel")
    return ", ".join(parts)


def describe_outcome(training: Mapping[str, Any]) -> str:
    outcome = "converged" if training["converged"] else "did not converge"
    rounds = f"{training['rounds']:,} round{'s' * (training['rounds'] != 1)}"
    if isinstance(tasks := training.get("tasks"), int) and tasks > 1:
        return f"{outcome} in {tasks:,} tasks of at most {rounds}"
    return f"{outcome} in {rounds}"
