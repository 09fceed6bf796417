"""Time `HierarchicalSVC.fit` beside `LinearSVC.fit` on 20 Newsgroups, both at their defaults.

    python -m benchmarks.estimator 20news-bydate.tar.gz [--repeats 5]

The fits take turns, and each is run once beforehand, which loads or compiles the kernels.
"""

import argparse
import statistics
import tarfile
import time
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from hotdist import HierarchicalSVC

TREE = Path(__file__).parents[1] / "data_catalog" / "20news-tree.txt"


def read_posts(archive: Path) -> dict[str, tuple[list[str], list[str]]]:
    sides: dict[str, tuple[list[str], list[str]]] = {"train": ([], []), "test": ([], [])}
    with tarfile.open(archive) as members:
        for member in members:
            if post := members.extractfile(member):
                side, group, _ = member.name.split("/")[-3:]
                texts, groups = sides[side.removeprefix("20news-bydate-")]
                texts.append(post.read().decode("latin-1"))
                groups.append(group)
    return sides


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    (texts, labels), (test_texts, test_labels) = read_posts(args.archive).values()
    words = TfidfVectorizer(sublinear_tf=True, min_df=2)
    rows, test_rows = words.fit_transform(texts), words.transform(test_texts)
    estimators = {
        "LinearSVC()": LinearSVC(),
        "HierarchicalSVC()": HierarchicalSVC(taxonomy=TREE),
        "HierarchicalSVC(threads=1)": HierarchicalSVC(taxonomy=TREE, threads=1),
        "HierarchicalSVC(calibrate=False)": HierarchicalSVC(taxonomy=TREE, calibrate=False),
        'HierarchicalSVC("flat")': HierarchicalSVC("flat", taxonomy=TREE),
    }
    seconds: dict[str, list[float]] = {name: [] for name in estimators}
    for _ in range(1 + args.repeats):
        for name, estimator in estimators.items():
            started = time.perf_counter()
            estimator.fit(rows, labels)
            seconds[name].append(time.perf_counter() - started)

    print(f"{rows.shape[0]:,} rows, {rows.shape[1]:,} features")
    print(f"{'':34}{'first fit':>10}{'median':>10}{'speed-up':>10}{'error':>10}")
    peer = statistics.median(seconds["LinearSVC()"][1:])
    for name, (first, *later) in seconds.items():
        median = statistics.median(later)
        error = 1 - estimators[name].score(test_rows, test_labels)
        print(f"{name:34}{first:>8.2f} s{median:>8.2f} s{peer / median:>10.2f}{error:>10.2%}")


if __name__ == "__main__":
    main()
