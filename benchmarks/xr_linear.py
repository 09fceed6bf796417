"""PECOS XR-Linear at its defaults, for `benchmarks.one_vs_rest`.

It runs in an environment of its own, without hotdist:

    python -m venv pecos
    pecos/bin/pip install 'numpy<2' 'scipy<1.14' scikit-learn
    pecos/bin/pip install --no-deps libpecos
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from pecos.xmc import Indexer, LabelEmbeddingFactory
from pecos.xmc.xlinear.model import XLinearModel


def main(folder: Path, threads: int) -> None:
    features, test = (sp.csr_matrix(sp.load_npz(folder / f"{x}.npz")) for x in ("train", "test"))
    classes, labels = np.unique(np.load(folder / "labels.npy"), return_inverse=True)
    truth = sp.csc_matrix((np.ones(len(labels), np.float32), (np.arange(len(labels)), labels)))

    started = time.perf_counter()
    means = LabelEmbeddingFactory.create(truth, features, method="pifa", threads=threads)
    clusters = Indexer.gen(means, threads=threads)
    del means
    model = XLinearModel.train(features, truth, C=clusters, threads=threads)
    solve_seconds = time.perf_counter() - started

    model.save(str(folder / "pecos"))
    weights = sum(layer.W.nnz for layer in model.model.model_chain)
    del model, features
    model = XLinearModel.load(str(folder / "pecos"), is_predict_only=True)  # its fastest form
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        scores = model.predict(test, only_topk=1, threads=threads)
        seconds.append(time.perf_counter() - started)
    np.save(folder / "predicted.npy", classes[scores.indices])
    result = {"solve_seconds": solve_seconds, "predict_seconds": sorted(seconds)[1]}
    print(json.dumps(result | {"weights": weights}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
