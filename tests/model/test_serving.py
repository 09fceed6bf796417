"""A model inside a service: what it imports, threads, and what one call costs."""

import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from hotdist import Model
from hotdist.features.tfidf import Tfidf
from hotdist.features.union import FeatureUnion
from hotdist.model.input_map import InputMap
from hotdist.model.scorer import Scorer

STORED = Path(__file__).parents[1] / "fixtures" / "models"
HEAVY = {"dask", "distributed", "sklearn", "matplotlib", "pandas", "pyarrow"}

SERVICE = """
import json, sys, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hotdist

folder = Path(sys.argv[1])
cases = json.loads((folder / "answers.json").read_text())
hotdist.Model.load(folder / "named-v2.hotdist").predict(["refund"])
at_first = list(sys.modules)

def ask(model, rows):
    return model.predict(rows), model.predict(rows * 10), model.top_k(rows, 2), model.explain(rows)

def serve(_):
    start.wait()
    own = {name: hotdist.Model.load(folder / f"{name}.hotdist") for name in cases}
    return [ask(shared.setdefault(name, own[name]), cases[name]["rows"]) for name in cases]

shared, start = {}, threading.Barrier(4)
sys.setswitchinterval(1e-4)
with ThreadPoolExecutor(4) as pool:
    together = list(pool.map(serve, range(4)))
alone = [ask(shared[name], cases[name]["rows"]) for name in cases]
print(json.dumps({"first": at_first, "last": list(sys.modules), "answers": [alone, *together]}))
"""


@pytest.fixture(scope="module")
def service():
    """Threads race to make each first call, in a new process."""
    done = subprocess.run([sys.executable, "-c", SERVICE, STORED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_first_answer_of_a_small_model_needs_only_numpy(service):
    assert not {*HEAVY, "scipy", "numba", "pydantic", "fsspec"} & {*service["first"]}


def test_no_answer_imports_a_library_that_only_training_needs(service):
    assert "numba" in service["last"]
    assert not HEAVY & {*service["last"]}


def test_threads_get_the_answers_that_one_caller_gets(service):
    alone, *together = service["answers"]
    assert together == [alone] * 4
    expected = json.loads((STORED / "answers.json").read_text()).values()
    assert [answers[0] for answers in alone] == [each["predictions"] for each in expected]


@pytest.mark.parametrize("name", ["named-v2", "sets-v2"])
def test_a_call_allocates_nothing_of_the_size_of_the_vocabulary(name):
    model, width = Model.load(STORED / f"{name}.hotdist"), 65_000
    words = "".join(f"w{number:06}\n" for number in range(width)).encode()
    text = Tfidf(model.featurizer.kinds["text"].options, {"words": words}, np.ones(width, "f4"))
    shape = model.scorer.weights.shape[0], width + 1
    weights = sp.random_array(shape, density=0.1, dtype=np.float32, rng=np.random.default_rng(0))
    input_map = InputMap(np.arange(width, dtype=np.int32), True)
    scorer = Scorer.from_matrix(model.scorer.layout, input_map, weights)
    model = replace(model, scorer=scorer, featurizer=FeatureUnion({"text": text}))

    def ask():
        rows = ["w000007 w064999"]
        model.predict(rows), model.predict(rows * 9), model.top_k(rows, 2), model.answers(rows)

    def peak():
        tracemalloc.start()
        try:
            ask()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    ask()
    # The threads of a cluster that other tests share are traced too, whenever they wake.
    assert min(peak() for _ in range(5)) < width  # a byte a word


@pytest.mark.parametrize("name", ["text-v1", "sets-v2"])
@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_missing_text_is_answered_like_an_empty_one(name, missing):
    model = Model.load(STORED / f"{name}.hotdist")
    expected = model.predict(["refund", ""])
    assert model.predict(["refund", missing]) == expected
    assert model.predict([missing, "refund"]) == expected[::-1]
    assert model.predict([missing]) == expected[1:]
    assert model.answers([missing])[0]["no_known_feature"]
