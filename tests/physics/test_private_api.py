"""The wrappers of private MuJoCo and MJX interfaces, which a library update can break."""

import subprocess
import sys

import jax
import mujoco
import numpy as np
import pytest

from rjax.envs.environment import Environment
from rjax.morphology.morph import Morph
from rjax.physics.private_api import (
    disable_overflow_warnings,
    disable_profiler,
    has_buffer_overflow,
)
from tests.support.env_steps import take_first_step
from tests.support.toy_problem import Cruise, make_puck


def measure_step_duration():
    """Returns the duration of one step according to MuJoCo's profiler."""
    model = make_puck(1)
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data)
    return data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration


def test_disable_profiler_stops_timers_only_inside_context():
    model = make_puck(1)
    data = mujoco.MjData(model)
    with disable_profiler():
        mujoco.mj_step(model, data)
    assert data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration == 0
    assert measure_step_duration() > 0


def test_native_step_leaves_profiler_enabled():
    env = Environment(Morph.from_robot(make_puck(1)), Cruise(), "native")
    model = env.morph.mujoco(1)
    data = mujoco.MjData(model)
    take_first_step(env, [1], action=1.0)
    mujoco.mj_step(model, data)
    assert data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration > 0


def test_import_does_not_load_mujoco_library_with_ctypes():
    code = (
        "from rjax.physics import native, private_api\n"
        "assert private_api._load_timer_callback_pointer.cache_info().misses == 0"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def mjx():
    pytest.importorskip("warp")
    return pytest.importorskip("mujoco.mjx")


def test_disable_overflow_warnings_clears_warp_option(mjx):
    model = mjx.put_model(make_puck(1), impl="warp")
    assert model.opt._impl.warn_overflow
    assert not disable_overflow_warnings(model).opt._impl.warn_overflow


def test_has_buffer_overflow_ignores_iteration_limits(mjx):
    from mujoco.mjx.third_party.mujoco_warp import OverflowType

    data = mjx.make_data(make_puck(1), impl="warp", naconmax=4, njmax=4)
    assert not has_buffer_overflow(data).any()
    flags = [OverflowType.ITERATIONS, OverflowType.LS_ITERATIONS, OverflowType.NEFC]
    data = data.tree_replace({"_impl.overflow": np.array(flags, np.int32)})
    assert jax.device_get(has_buffer_overflow(data)).tolist() == [False, False, True]
