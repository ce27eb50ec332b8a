import subprocess
import sys

import psutil
import pytest

from mixtura.runtime import resources

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs cgroups and rlimits")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        (
            "4:cpu,cpuacct:/docker/abc",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_core_count_respects_cpu_quota(tmp_path, monkeypatch, membership, files, expected):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "_read_cpu_quotas", resources._read_cpu_quotas.__wrapped__)
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    assert resources.get_core_count() == expected


@linux_only
@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [
        ("0::/", "memory.max"),
        ("0::/job/step", "job/memory.max"),
        ("5:cpu:/\n4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_available_memory_respects_cgroup_limit(tmp_path, monkeypatch, membership, limit_file):
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / limit_file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / limit_file).write_text(f"{psutil.Process().memory_info().rss + 10**8}\n")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert resources.get_available_memory() == pytest.approx(10**8, rel=0.1)


@linux_only
@pytest.mark.parametrize(("resource", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_distance_matrix_above_ulimit_raises_input_error(resource, usage):
    code = f"""
import psutil
from mixtura.classical.condensed import allocate_condensed
process = psutil.Process()
process.rlimit(psutil.{resource}, [process.memory_info().{usage} + 10**8] * 2)
allocate_condensed(10_000)
"""
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "InputError: The distances between 10,000 objects need 0.4 GB" in stderr
