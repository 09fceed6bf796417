"""The paper's experiment, on generated stories in the layout of an RCV1 sample."""

import numpy as np
import pytest

from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from hotdist.paper import HIERARCHY, METHODS, reproduce
from hotdist.settings.catalog import ReproduceSettings

PARENTS = {"MCAT": "Root", "CCAT": "Root"} | dict.fromkeys(["M11", "M12", "M13", "M14"], "MCAT")
PARENTS |= {"M131": "M13", "M132": "M13", "M141": "M14", "M142": "M14"}
KEPT, LEFT_OUT = ["M131", "M132", "M141", "M142"], ["M11", "CCAT", "M13", "M131,M141"]


def write_sample(folder, signal):
    """Each topic has a feature of its own, of size `signal`, among noise."""
    edges = (f"parent: {up}  child: {node}  child-description: X\n" for node, up in PARENTS.items())
    (folder / HIERARCHY).write_text("".join(edges))
    random, lines = np.random.default_rng(0), []
    for row in range(160):
        values = 0.05 * random.normal(size=8) + signal * (np.arange(8) == row % 8)
        cells = " ".join(f"{place + 1}:{value:.4f}" for place, value in enumerate(values))
        lines.append(f"{(KEPT + LEFT_OUT)[row % 8]} {cells}\n")
    (folder / "stories.libsvm").write_text("".join(lines))
    return ReproduceSettings(tasks=["mcat"], splits=2, rcv1_sample=str(folder))


def test_every_method_learns_the_stories_on_one_path(tmp_path):
    task = reproduce(write_sample(tmp_path, signal=1), InlineRunner())["tasks"]["mcat"]
    assert (task["rows"], task["train_rows"]) == (80, 40)
    assert task["methods"].keys() == METHODS.keys()
    assert task["methods"]["orthogonal"]["published"] == (3.03, 0.13)
    for method in task["methods"].values():
        assert method["tuned_c"] == [0, 0]
        assert method["unconverged_fits"] == 0


@pytest.mark.slow
def test_no_method_learns_noise(cli, tmp_path):
    write_sample(tmp_path, signal=0)
    words = "reproduce", "--task", "mcat", "--splits", 1, "--rcv1-sample", tmp_path, "--json"
    methods = cli(*words).json["tasks"]["mcat"]["methods"]
    assert min(each[c][0] for each in methods.values() for c in ("paper_c", "tuned_c")) > 50


def test_a_folder_that_is_no_sample_is_refused(tmp_path):
    with pytest.raises(InputError, match=HIERARCHY):
        reproduce(ReproduceSettings(tasks=["mcat"], rcv1_sample=str(tmp_path)), InlineRunner())
