from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from hotdist import storage
from hotdist.catalog.cache import checksum
from hotdist.errors import InputError
from hotdist.pipeline import promotion
from hotdist.pipeline.promotion import Basis
from hotdist.pipeline.records import RunStore, Stage


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def store(request, tmp_path):
    return RunStore(request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path))


def offer(store, run, after):
    model = f"runs/{run}/model.hotdist"
    storage.write_bytes(store.at(model), run.encode())
    trained = Stage(key=f"key-{run}", run=run, output=model, sha256=checksum(store.at(model)))
    return promotion.promote(store, after, run, trained, Basis(test_rows=1, loss=0))


def fixed_address(store):
    return storage.read_bytes(store.at(promotion.CURRENT)).decode()


@pytest.mark.slow
def test_of_runs_that_race_exactly_one_wins_each_time(store):
    # SeaweedFS makes each writer to a busy name wait for seconds.
    racers, heats = (8, 20) if storage.is_local(store.url) else (2, 2)
    together = Barrier(racers)

    def race(run, after):
        together.wait()
        won = offer(store, run, after)
        promotion.publish(store)
        return won

    for heat in range(heats):
        after, runs = promotion.current(store), [f"run-{heat}-{i}" for i in range(racers)]
        with ThreadPoolExecutor(racers) as threads:
            won = list(threads.map(race, runs, [after] * racers))
        assert won.count(True) == 1
        assert promotion.current(store).run == fixed_address(store) == runs[won.index(True)]


def test_a_run_that_died_between_deciding_and_copying_is_made_good(store):
    offer(store, "a", None)
    promotion.publish(store)
    offer(store, "b", promotion.current(store))
    assert fixed_address(store) == "a"
    promotion.publish(store)
    assert fixed_address(store) == "b"


def test_rollbacks_walk_back_and_never_return_to_a_withdrawn_model(store):
    for run in "abc":
        offer(store, run, promotion.current(store))
    assert promotion.roll_back(store).run == fixed_address(store) == "b"
    offer(store, "d", promotion.current(store))
    assert [promotion.roll_back(store).run for _ in range(2)] == ["b", "a"]
    assert set(promotion.current(store).withdrawn) == {"key-b", "key-c", "key-d"}
    with pytest.raises(InputError, match="No model was current before"):
        promotion.roll_back(store)
