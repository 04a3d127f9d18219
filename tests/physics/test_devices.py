"""The devices and the CPUs that the backends may use."""

import os
import subprocess
import sys

from rjax.utils.system import get_cpu_count


def test_import_adds_cpu_to_jax_platforms():
    code = "import jax, rjax.physics; print(jax.config.jax_platforms)"
    environment = os.environ | {"JAX_PLATFORMS": "cuda"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.strip() == "cuda,cpu"


def test_get_cpu_count_respects_cgroup_quota(monkeypatch):
    from joblib.externals.loky.backend import context

    monkeypatch.setattr(context, "_cpu_count_cgroup", lambda os_cpu_count: 1)
    assert get_cpu_count() == 1
