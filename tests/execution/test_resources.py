"""A container's or job's limits, on folders laid out as Linux's control groups."""

import pytest

from hotdist.execution import memory_at_hand, resources, usable_cores

V2_MEMORY = {"memory.current": 700, "memory.stat": "active_file 100\ninactive_file 50\n"}
V1_MEMORY = {
    "memory.usage_in_bytes": 700,
    "memory.stat": "total_active_file 100\ntotal_inactive_file 50\n",
}
LAYOUTS = {
    "0::/job/step": {
        "job": {"memory.max": 1000, "cpu.max": "250000 100000", **V2_MEMORY},
        "job/step": {"memory.max": "max", "cpu.max": "max 100000", **V2_MEMORY},
    },
    "7:cpu,cpuacct:/job/step\n4:memory:/job/step\n3:pids:/other": {
        "memory/job": {"memory.limit_in_bytes": 1000, **V1_MEMORY},
        "memory/job/step": {"memory.limit_in_bytes": 2**63, **V1_MEMORY},
        "cpu,cpuacct/job": {"cpu.cfs_quota_us": 250000, "cpu.cfs_period_us": 100000},
        "cpu,cpuacct/job/step": {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000},
    },
}


@pytest.mark.parametrize("membership", LAYOUTS, ids=["v2", "v1"])
def test_limits_above_this_process_count_and_file_cache_does_not(tmp_path, monkeypatch, membership):
    (tmp_path / "membership").write_text(membership)
    for group, files in LAYOUTS[membership].items():
        (tmp_path / group).mkdir(parents=True)
        for name, content in files.items():
            (tmp_path / group / name).write_text(f"{content}")
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_MOUNT", tmp_path)
    monkeypatch.setattr(resources, "_cpu_quota", resources._cpu_quota.__wrapped__)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert memory_at_hand() == 1000 - 700 + 150
    assert usable_cores() == 3
