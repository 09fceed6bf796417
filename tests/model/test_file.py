"""The stored format: old files still open, and damaged ones are refused or harmless."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from hotdist import Model
from hotdist.errors import InputError
from hotdist.execution import resources
from hotdist.kernels.vectors import MAX_LANES

pytestmark = pytest.mark.kernels

STORED = Path(__file__).parents[1] / "fixtures" / "models"
ANSWERS = json.loads((STORED / "answers.json").read_text())
ODD_VALUES = [None, -1, 0, 2**31, 10**400, 1.5, float("nan"), True, "", "x", [], [[]], {}]
ODD_NUMBERS = [-(2**31), -2, -1, 0, 1, 5, 12, 1000, 2**16, 2**27, 2**31 - 1]

each_model = pytest.mark.parametrize("name", ANSWERS)


def stored(name):
    return STORED / f"{name}.hotdist"


def members_of(name):
    with zipfile.ZipFile(stored(name)) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def written(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def as_npy(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


@each_model
def test_a_stored_model_still_gives_its_answers(name):
    model, expected = Model.load(stored(name)), ANSWERS[name]
    assert model.predict(expected["rows"]) == expected["predictions"]
    chances = [ranked[0][1] for ranked in model.top_k(expected["rows"], 1)]
    assert chances == pytest.approx(expected["probabilities"], abs=1e-4)


@each_model
def test_saving_and_loading_lose_nothing(name, tmp_path):
    first = Model.load(stored(name))
    first.save(tmp_path / "once")
    second = Model.load(tmp_path / "once")
    second.save(tmp_path / "twice")
    assert (tmp_path / "once").read_bytes() == (tmp_path / "twice").read_bytes()
    assert (second.training, second.extras.keys()) == (first.training, first.extras.keys())
    rows = ANSWERS[name]["rows"]
    assert np.array_equal(second.probabilities(rows), first.probabilities(rows))
    with pytest.raises(InputError, match="overwrite"):
        first.save(tmp_path / "once")


def test_large_weights_are_mapped_and_outlast_their_file(tmp_path, monkeypatch):
    monkeypatch.setattr("hotdist.model.archive.MOST_DEFLATED", 0)
    monkeypatch.setattr("hotdist.model.file.MOST_DEFLATED", 0)
    path, expected = tmp_path / "model", ANSWERS["tiers-v2"]
    Model.load(stored("tiers-v2")).save(path)
    first = Model.load(path)
    weights = first.scorer.by_panel
    assert np.shares_memory(weights.rows.values, weights.file.bytes)
    first.save(path, overwrite=True)
    second = Model.load(path)
    path.write_bytes(b"written over")
    assert first.predict(expected["rows"]) == expected["predictions"]
    with pytest.raises(InputError, match="was changed while it was in use"):
        second.predict(expected["rows"])


def test_a_newer_version_asks_for_an_upgrade(tmp_path):
    header = json.dumps({"format": "hotdist-model", "version": 4})
    with pytest.raises(InputError, match=r"version 4.*Upgrade"):
        Model.load(written(tmp_path / "model", {"model.json": header}))


def test_no_member_may_be_a_pickle_or_claim_more_than_it_holds(tmp_path):
    members = members_of("text-v1")
    boastful = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (2**20, 2**20)}
    np.lib.format.write_array_header_1_0(boastful, header)
    for weights in (as_npy(np.array([print], object)), boastful.getvalue()):
        with pytest.raises(InputError, match="does not hold the array"):
            Model.load(written(tmp_path / "model", members | {"weights.npy": weights}))
    with pytest.raises(InputError, match="another method"):
        Model.load(written(tmp_path / "model", members, zipfile.ZIP_BZIP2))


def test_landmarks_that_end_before_they_start_are_refused(tmp_path):
    members = members_of("kernel-v1")
    starts = np.load(io.BytesIO(members["input_map/landmark_starts.npy"]))
    starts[-1] = -(2**31)
    members["input_map/landmark_starts.npy"] = as_npy(starts)
    with pytest.raises(InputError, match="must not decrease"):
        Model.load(written(tmp_path / "model", members))


def test_a_containers_memory_limit_counts_and_so_does_the_size_when_inflated(tmp_path, monkeypatch):
    files = {"memory.max": 10**8, "memory.current": 7 * 10**7, "membership": "0::/"}
    for name, content in (files | {"memory.stat": "active_file 0\ninactive_file 0"}).items():
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_MOUNT", tmp_path)
    members = members_of("text-v1") | {"extras/zeros.npy": as_npy(np.zeros(5 * 10**6))}
    with pytest.raises(InputError, match="takes 40 MB, and only 30 MB"):
        Model.load(written(tmp_path / "model", members, zipfile.ZIP_DEFLATED))


@each_model
def test_changed_or_missing_bytes_are_noticed_or_change_no_answer(name, tmp_path):
    rng, whole = np.random.default_rng(0), stored(name).read_bytes()
    rows, refused = ANSWERS[name]["rows"], 0
    expected = Model.load(stored(name)).probabilities(rows)
    for attempt, place in enumerate(rng.integers(len(whole), size=100)):
        rest = bytes([whole[place] ^ 1 << attempt % 8]) + whole[place + 1 :]
        (tmp_path / "model").write_bytes(whole[:place] + (rest if attempt % 5 else b""))
        try:
            model = Model.load(tmp_path / "model")
        except InputError:
            refused += 1
        else:
            assert np.array_equal(model.probabilities(rows), expected)
    assert 60 < refused < 100


def assert_within_bounds(scorer):
    """Check every index that the searches follow unchecked."""
    for panels in (scorer.search.panels, scorer.search.stored_panels):
        starts, size = panels.starts, len(panels.children)
        assert (starts[0], starts[-1], len(panels.columns)) == (0, size, size)
        assert np.all(np.diff(starts) > 0)
        own, opens = np.arange(len(starts) - 1).repeat(np.diff(starts)), panels.children
        assert np.all((opens == -1) | (own < opens) & (opens < len(starts) - 1))
        assert np.all((panels.columns >= -1) & (panels.columns < len(scorer.tree)))
        assert not 0 < len(panels.expanded) < panels.width * size + MAX_LANES
    assert panels.width > scorer.input_map.lookup.max()
    sparse = panels.sparse
    assert sparse.dense.shape == (size, scorer.input_map.n_dense)
    assert (len(sparse.support_starts), len(sparse.row_starts)) == (
        len(starts),
        len(sparse.support) + 1,
    )
    assert np.all(np.diff(sparse.support_starts, prepend=0, append=len(sparse.support)) >= 0)
    assert np.all(np.diff(sparse.row_starts, prepend=0, append=len(sparse.values)) >= 0)
    widths = np.diff(starts).repeat(np.diff(sparse.row_starts[sparse.support_starts]))
    assert np.all((sparse.classifiers >= 0) & (sparse.classifiers < widths))
    assert np.all((panels.blend_sources >= 0) & (panels.blend_sources < size))


def forged_array(array, rng):
    match rng.integers(8) if array.size and array.ndim else rng.integers(2):
        case 0:
            return array.astype(rng.choice(["i1", "u4", "i8", "f2", "f8", ">i4", "?", "U3"]))
        case 1:
            return np.resize(array, rng.integers(0, 4, rng.integers(3)))
        case 2:
            return np.delete(array, 0, rng.integers(array.ndim))
        case 3:
            return rng.permutation(array)
    odd = [*ODD_NUMBERS, *[np.nan, np.inf, 3e38] * (array.dtype.kind == "f")]
    array.flat[rng.integers(array.size)] = np.array(rng.choice(odd)).astype(array.dtype)
    return array


def forged_json(value, rng):
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return ODD_VALUES[rng.integers(len(ODD_VALUES))]
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key = keys[rng.integers(len(keys))]
    if rng.random() < 0.15:
        del value[key]
    else:
        value[key] = forged_json(value[key], rng)
    return value


def forged(members, rng):
    """Change one member. The archive's checksums are then made to match."""
    name = rng.choice([*(name for name in members if "extras" not in name), *["model.json"] * 4])
    content = members[name]
    if name.endswith(".npy"):
        return members | {name: as_npy(forged_array(np.load(io.BytesIO(content)), rng))}
    if name.endswith(".json"):
        return members | {name: json.dumps(forged_json(json.loads(content), rng))}
    place = rng.integers(len(content))
    return members | {name: content[:place] + rng.bytes(4) + content[place + rng.choice([0, 4]) :]}


@each_model
@pytest.mark.parametrize("attempts", [40, pytest.param(600, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # huge weights overflow
def test_a_forged_model_is_refused_or_keeps_the_kernels_in_bounds(name, attempts, tmp_path, cli):
    rng, members, rows = np.random.default_rng(0), members_of(name), ANSWERS[name]["rows"]
    refused = 0
    for attempt in range(attempts):
        path = written(tmp_path / "model", forged(members, rng))
        try:
            model = Model.load(path)
            assert_within_bounds(model.scorer)
            answers = [*model.predict(rows), *([x for x, _ in y] for y in model.top_k(rows, 2))]
        except InputError:
            refused += 1
            continue
        assert set(np.hstack(answers)) <= set(model.taxonomy.names)
        assert len(model.explain(rows[:1])) == 1
        if attempt % 10 == 0:
            assert cli("inspect", path, "--json").json["kind"] == "model"
    assert 0.4 < refused / attempts < 0.97
