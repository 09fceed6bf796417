"""A dataset that does not fit in the workers' memory."""

import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotdist import Dataset, connect, ingest, train
from hotdist.execution import InlineRunner

LIMIT = 520_000_000


def repeated(dataset, times):
    """Repeat a dataset's one shard through hard links, which costs no time and no disk."""
    [shard], manifest = dataset.shards, dataset.manifest
    copies = [shard.model_copy(update={"name": f"copy-{i}.parquet"}) for i in range(times)]
    for copy in copies:
        os.link(Path(dataset.folder, shard.name), Path(dataset.folder, copy.name))
    counts = {
        name: [times * count for count in getattr(manifest, name)]
        for name in ("label_counts", "label_weights")
    }
    manifest.model_copy(update={"shards": copies, **counts}).write(dataset.url)
    return Dataset.open(dataset.url)


def write_rows(path, rows=1000, width=1000):
    random = np.random.default_rng(0)
    classes = random.integers(4, size=rows)
    values = random.normal(size=(rows, width)) + 0.1 * random.normal(size=(4, width))[classes]
    starts = width * np.arange(rows + 1, dtype=np.int32)
    columns = {
        "label": np.array(["a/x", "a/y", "b/x", "b/y"])[classes],
        "indices": pa.ListArray.from_arrays(starts, np.tile(np.arange(width), rows)),
        "values": pa.ListArray.from_arrays(starts, (values / width**0.5).ravel()),
    }
    pq.write_table(pa.table(columns), path)


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux's /proc")
@pytest.mark.slow
def test_it_trains_and_the_worker_stays_within_its_limit(bed, tmp_path, caplog):
    write_rows(tmp_path / "rows.parquet")
    one = ingest(tmp_path / "rows.parquet", tmp_path / "data", shards=1, cluster=InlineRunner())
    # With an averaged loss, repeating the rows leaves the optimum where it is.
    options = {"average_loss": True, "C": 1.0, "calibrate": False}
    known = train(one, cluster=InlineRunner(), tol=1e-4, **options).training
    shard_bytes = 6 * one.shards[0].nonzeros
    dataset = repeated(one, -(-3 * LIMIT // shard_bytes))
    bed.have_workers(0)
    [worker] = bed.have_workers(1, memory=str(LIMIT), cwd=tmp_path)  # not forked
    with connect(bed.address, wait_seconds=0) as cluster:
        found = train(dataset, cluster=cluster, tol=0.2, **options).training
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    bed.kill(worker)
    assert "are read again in every round" in caplog.text
    assert found["converged"]
    assert max(found["lower"], known["lower"]) <= min(found["upper"], known["upper"]) * (1 + 1e-6)
    assert 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 0.95 * LIMIT  # a nanny's mark
