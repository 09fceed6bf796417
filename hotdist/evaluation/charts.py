"""The report's plots, as SVG images. They hold numbers only, never a user's text."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hotdist.model.training_record import RoundRecord

BLUE, ORANGE, GREY = "#1f6fb2", "#d9711a", "#8a929c"


def bounds_chart(history: Sequence[RoundRecord]) -> str:
    rounds, upper, lower = np.array(
        [(step["round"], step["upper"], step["lower"]) for step in history], np.float64
    ).T
    figure, (bounds, gaps) = _two_plots()
    marker = "." if len(rounds) <= 60 else None
    bounds.plot(rounds, upper, color=ORANGE, marker=marker, label="upper: the best model so far")
    bounds.plot(rounds, lower, color=BLUE, marker=marker, label="lower: no model is better")
    bounds.set(xlabel="round", ylabel="objective")
    if upper[0] > 4 * upper[-1] > 0:  # the first rounds would flatten all the others
        bounds.set_ylim(0, 4 * upper[-1])
    bounds.legend(frameon=False)
    is_open = upper > np.maximum(lower, 0)
    gaps.plot(rounds[is_open], 1 - lower[is_open] / upper[is_open], color=GREY, marker=marker)
    gaps.set(xlabel="round", ylabel="(upper − lower) / upper")
    if is_open.any():
        gaps.set_yscale("log")
    for axes in (bounds, gaps):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _as_address(figure)


def calibration_chart(
    bins: np.ndarray, steps: Sequence[Mapping[str, Any]], keys: Sequence[str]
) -> str:
    """Draw how often probabilities come true, and the shares `keys` at each step's confidence."""
    weight, claimed, right = bins[:, bins[0] > 0]
    figure, (reliability, backing) = _two_plots()
    reliability.plot([0, 1], [0, 1], color=GREY, linewidth=1, linestyle="--", label="ideal")
    sizes = 8 + 220 * np.sqrt(weight / weight.sum())
    reliability.scatter(claimed / weight, right / weight, sizes, color=BLUE, alpha=0.8)
    reliability.set(xlabel="probability of the answer", ylabel="answers that are right")
    reliability.legend(frameon=False, title="larger dots hold more rows", alignment="left")
    confidences = [step["confidence"] for step in steps]
    for key, colour in zip(keys, (BLUE, ORANGE, GREY), strict=False):
        shares = np.array([step[key] for step in steps], np.float64)
        backing.plot(confidences, shares, color=colour, marker=".", label=key)
    backing.set(xlabel="confidence asked for")
    backing.legend(frameon=False)
    for axes in (reliability, backing):
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return _as_address(figure)


def _two_plots() -> tuple[Figure, Sequence[Axes]]:
    figure = Figure(figsize=(11, 3), layout="constrained")
    plots = [figure.add_subplot(1, 2, place) for place in (1, 2)]
    for axes in plots:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#eceff2")
        axes.set_axisbelow(True)
    return figure, plots


def _as_address(figure: Figure) -> str:
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
