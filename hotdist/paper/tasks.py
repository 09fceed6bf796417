"""The paper's four tasks: their rows, and the error rates that it gives."""

from typing import Any

from hotdist import storage
from hotdist.catalog.entries import Catalog
from hotdist.errors import InputError
from hotdist.settings.paper import ReproduceSettings

# Mean and deviation of the test error, in percent.
PUBLISHED = {
    "flat": [(5.26, 0.20), (21.49, 0.27), (11.85, 0.29), (11.50, 0.50)],
    "hierarchical": [(4.87, 0.18), (21.48, 0.31), (12.09, 0.34), (11.37, 0.49)],
    "multitask": [(4.73, 0.18), (21.99, 0.32), (12.05, 0.33), (11.36, 0.48)],
    "path-loss": [(13.55, 0.60), (26.48, 0.42), (15.40, 0.43), (33.22, 1.14)],
    "path-01": [(6.65, 0.22), (22.21, 0.31), (13.01, 0.32), (11.95, 0.54)],
    "orthogonal": [(3.03, 0.13), (17.53, 0.55), (10.01, 0.28), (11.19, 0.46)],
}
TASKS = ("mcat", "ccat", "ecat", "20news")
HIERARCHY = "rcv1.topics.hier.orig"


def train_share(task: str, settings: ReproduceSettings) -> float:
    """Return the share of rows to train on. RCV1's own would leave a sample a few dozen."""
    if task == "20news":
        return 0.6
    return 0.5 if settings.rcv1_sample else 23_149 / 804_414


def task_files(task: str, settings: ReproduceSettings) -> tuple[list[str], dict[str, Any]]:
    """Return the files of all a task's rows, training and test alike, and how to read them."""
    where = settings.model_dump(include={"catalog", "cache", "mirror"})
    entry = Catalog(**where).entry(f"paper-{task}")
    own = settings.news_archive if task == "20news" else settings.rcv1_sample
    corpus = entry.corpus() if own else entry.fetch()
    options: dict[str, Any] = corpus.ingest
    sources = [*corpus.train, *corpus.test]
    if own and task == "20news":
        sources, options["include"] = [own], "*"
    elif own:
        names = storage.list_names(own)
        sources = [storage.join(own, name) for name in names if ".libsvm" in name]
        if not sources or HIERARCHY not in names:
            raise InputError(
                f"{storage.redact(own)} should be a folder of *.libsvm files and {HIERARCHY}."
            )
        options |= {
            "format": "libsvm",
            "include": "*",  # the experiment pools the sample's halves, and draws its own splits
            "label_file": None,
            "taxonomy": storage.join(own, HIERARCHY),
        }
    return sources, options
