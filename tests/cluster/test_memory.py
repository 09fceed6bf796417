import pytest

from hotdist.cluster.memory import _left_in_control_groups


@pytest.mark.parametrize(
    ("line", "folder", "limit", "usage", "prefix", "unlimited"),
    [
        ("0::/job/step", "", "memory.max", "memory.current", "", "max"),
        (
            "4:memory:/job/step",
            "memory",
            *("memory.limit_in_bytes", "memory.usage_in_bytes", "total_", str(2**63)),
        ),
    ],
)
def test_a_job_limit_above_this_process_counts_and_file_cache_does_not(
    tmp_path, line, folder, limit, usage, prefix, unlimited
):
    (tmp_path / "membership").write_text(f"7:cpu:/other\n{line}\n")
    for group, most in [("job", "1000"), ("job/step", unlimited)]:
        place = tmp_path / folder / group
        place.mkdir(parents=True)
        (place / limit).write_text(most)
        (place / usage).write_text("700")
        (place / "memory.stat").write_text(f"{prefix}active_file 100\n{prefix}inactive_file 50\n")
    assert min(_left_in_control_groups(tmp_path / "membership", tmp_path)) == 1000 - 700 + 150
