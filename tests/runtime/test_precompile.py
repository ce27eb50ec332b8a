import os
import subprocess
import sys
from pathlib import Path

import pytest

from mixtura.kernels.distributions import noise, proportions
from mixtura.runtime.jit import kernel
from mixtura.runtime.precompile import precompile
from mixtura.runtime.threads import limit_threads

KERNELS = [
    getattr(module, name)
    for module in (noise, proportions)
    for name in ("log_density", "accumulate", "maximize", "prepare")
]

SCRIPT_WITHOUT_MAIN_GUARD = """
from test_precompile import KERNELS, limit_threads, precompile
print("started")
with limit_threads(2):
    precompile(KERNELS)
print(sum(item.cache_path.exists() for item in KERNELS))
"""


@pytest.fixture
def uncached_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("MIXTURA_CACHE_DIR", str(tmp_path / "cache"))
    with limit_threads(2):
        yield [kernel(item.function) for item in KERNELS]


def test_script_without_main_guard_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    module_path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    variables = {"MIXTURA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": module_path}
    output = subprocess.check_output([sys.executable, script], env=os.environ | variables, text=True)
    assert output.split() == ["started", "8"]


def test_worker_compiles_into_cache(uncached_kernels, monkeypatch):
    monkeypatch.setattr("mixtura.runtime.precompile._compile_unless_claimed", lambda item: None)
    precompile(uncached_kernels)
    assert all(item.cache_path.exists() for item in uncached_kernels)


def test_interrupt_ends_workers(uncached_kernels, monkeypatch):
    def interrupt(item):
        raise KeyboardInterrupt

    monkeypatch.setattr("mixtura.runtime.precompile._compile_unless_claimed", interrupt)
    with pytest.raises(KeyboardInterrupt):
        precompile(uncached_kernels)
    assert not any(item.cache_path.exists() for item in uncached_kernels)


def test_unwritable_cache_leaves_kernels_to_first_call(uncached_kernels, tmp_path):
    (tmp_path / "cache").touch()
    precompile(uncached_kernels)
    assert not any("compiled" in vars(item) for item in uncached_kernels)


def test_default_fit_calls_exactly_the_listed_kernels():
    code = """
import gc, mixtura as mx
from mixtura.analysis.compilation import list_kernels
from mixtura.analysis.options import Options
from mixtura.runtime.jit import kernel
listed = list_kernels(mx.cluster(mx.datasets.iris()).result.inputs, Options())
called = [item for item in gc.get_objects() if type(item) is kernel and "compiled" in vars(item)]
print([f"{item.__module__}.{item.__name__}" for item in set(listed) ^ set(called)])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
