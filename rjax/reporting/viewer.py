"""Playback of robot poses in MuJoCo's interactive viewer."""

import copy
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import mujoco
import numpy as np

from rjax.errors import InputError, format_single_line
from rjax.morphology.model.robot import Robot


def check_display(report_path: Path) -> None:
    """Raises `InputError` if there is no display, and suggests `report_path` instead."""
    import glfw  # Loads OpenGL, which only the viewer needs.

    with warnings.catch_warnings(action="ignore"):
        # On macOS, `mjpython` has already initialized GLFW.
        if sys.platform != "darwin" and not glfw.init():
            raise InputError(
                f"there is no display to open the viewer on. '{report_path}' has an animation "
                "that needs none."
            )


def show_viewer(
    robot: Robot, period: float, poses: Iterator[tuple[np.ndarray, np.ndarray]]
) -> None:
    """Plays `poses` in real time until the window is closed.

    Args:
        robot: The robot to show. Its model is not modified.
        period: The time between two poses, in seconds.
        poses: An infinite iterator of `qpos` [nq] and offsets of `body_pos` [nbody, 3].
    """
    from mujoco.viewer import launch_passive  # Loads OpenGL.

    model = copy.copy(robot.model)
    data = mujoco.MjData(model)
    nominal_body_pos = model.body_pos.copy()
    try:
        viewer = launch_passive(model, data, show_left_ui=False, show_right_ui=False)
    except RuntimeError as error:  # On macOS, the message asks for `mjpython`.
        raise InputError(f"the viewer cannot open: {format_single_line(error)}.") from None
    with viewer:
        viewer.cam.type = mujoco.mjtCamera.mjCAMERA_TRACKING
        viewer.cam.trackbodyid = robot.structure.base_body_id
        viewer.cam.distance = 2 * model.stat.extent
        while viewer.is_running():
            qpos, body_offsets = next(poses)
            deadline = time.monotonic() + period
            with viewer.lock():
                data.qpos = qpos
                model.body_pos = nominal_body_pos + body_offsets
                mujoco.mj_forward(model, data)
            viewer.sync()
            time.sleep(max(deadline - time.monotonic(), 0))
