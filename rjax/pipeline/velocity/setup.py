"""Fits robots to their policy specs, and configures the task `velocity` from them.

A fitted robot stores its spec as custom text, so a run's robot files define the interface.
"""

import dataclasses
import json
import logging
import math
import tomllib
from pathlib import Path

import mujoco

from rjax.errors import InputError, get_entry
from rjax.morphology.model.robot import Robot
from rjax.pipeline.velocity.target_spec import SpecOverrides, derive_target_spec, make_default_spec
from rjax.policy_io.policy_specs import (
    describe_policy_spec,
    find_policy_spec,
    format_policy_spec,
)
from rjax.policy_io.spec_schema import get_motor_joint_names, parse_spec_document
from rjax.runs.config import EnvConfig
from rjax.runs.pair_file import Pair
from rjax.tasks.policy_spec import PolicySpec
from rjax.tasks.spec_fitting import find_foot_sites, fit_robot_to_spec, make_upright
from rjax.tasks.velocity import COST_NAMES, Velocity

_EPISODE_SECONDS = 10
_SPEC_TEXT = "rjax_policy_spec"
_MOTOR_ORDER_TEXT = "rjax_motor_order"
_LOGGER = logging.getLogger(__name__)


def fit_single_robot(
    robot: Robot, task: Velocity, config: EnvConfig, policy_path: Path | None
) -> Robot:
    """Returns `robot` fitted to the spec of a policy, or else to a default one."""
    robot = make_upright(robot)
    spec = _find_source_spec(robot, task, config, policy_path, _get_overrides(config))
    return _fit_robot(robot, _override_period(spec, config))


def fit_pair(
    pair: Pair,
    robots: tuple[Robot, Robot],
    task: Velocity,
    config: EnvConfig,
    policy_path: Path | None,
) -> tuple[Robot, Robot]:
    """Returns the source fitted to its policy's spec, and the target to a derived spec."""
    source, target = map(make_upright, robots)
    source_spec = _find_source_spec(source, task, config, policy_path, SpecOverrides())
    fitted_source = _fit_robot(source, source_spec)
    match = pair.match_joints(source.model, target.model)
    target_spec = derive_target_spec(source, source_spec, target, match, _get_overrides(config))
    target_spec = _override_period(target_spec, config)
    fitted_target = _fit_robot(target, target_spec)
    _LOGGER.info(f"The result on '{target.name}' will have:\n{describe_policy_spec(target_spec)}")
    foot_counts = [len(find_foot_sites(robot.model)) for robot in (fitted_source, fitted_target)]
    if foot_counts[0] != foot_counts[1]:
        raise InputError(
            f"in their default poses, '{source.name}' stands on {foot_counts[0]} feet and "
            f"'{target.name}' on {foot_counts[1]}. The task 'velocity' needs equal numbers; --home "
            "sets the target's pose."
        )
    return fitted_source, fitted_target


def read_robot_spec(robot: Robot) -> PolicySpec:
    """Returns the spec that a fitted robot stores."""
    return parse_spec_document(tomllib.loads(_read_custom_text(robot, _SPEC_TEXT)))


def read_motor_order(robot: Robot) -> list[str]:
    """Returns the actuated joints of a fitted robot, in the order of its original actuators."""
    return json.loads(_read_custom_text(robot, _MOTOR_ORDER_TEXT))


def configure_task(task: Velocity, source: Robot, config: EnvConfig) -> Velocity:
    """Returns `task` with the terms and timing of the fitted `source`, and the user's weights."""
    spec = read_robot_spec(source)
    return dataclasses.replace(
        task,
        observations=spec.observations,
        history_layout=spec.history_layout,
        command_ranges=spec.command_ranges,
        period=spec.control_period,
        horizon=round(_EPISODE_SECONDS / min(spec.control_period, config.task.period or math.inf)),
        weights=dataclasses.replace(task.weights, **_parse_weights(config.task.reward_weights)),
    )


def _find_source_spec(
    robot: Robot,
    task: Velocity,
    config: EnvConfig,
    policy_path: Path | None,
    overrides: SpecOverrides,
) -> PolicySpec:
    if policy_path is None and config.task.policy_spec is None:
        spec, origin = make_default_spec(robot, task, overrides), "rjax's defaults"
    elif overrides != SpecOverrides():
        raise InputError("--kp, --kd and --home cannot change a robot that has a policy spec.")
    else:
        spec, origin = find_policy_spec(
            policy_path, config.task.policy_spec, robot.model, config.task.period
        )
    _LOGGER.info(f"The policy spec of '{robot.name}', from {origin}:\n{describe_policy_spec(spec)}")
    return spec


def _override_period(spec: PolicySpec, config: EnvConfig) -> PolicySpec:
    return dataclasses.replace(spec, control_period=config.task.period or spec.control_period)


def _get_overrides(config: EnvConfig) -> SpecOverrides:
    return SpecOverrides(config.task.stiffness, config.task.damping, config.urdf.home)


def _fit_robot(robot: Robot, policy_spec: PolicySpec) -> Robot:
    fitted = fit_robot_to_spec(robot, policy_spec)
    assert fitted.spec is not None
    fitted.spec.add_text(name=_SPEC_TEXT, data=format_policy_spec(policy_spec))
    fitted.spec.add_text(
        name=_MOTOR_ORDER_TEXT, data=json.dumps(get_motor_joint_names(robot.model))
    )
    notes = tuple(note for note in robot.notes if "no keyframe" not in note)  # It has one now.
    return dataclasses.replace(fitted, model=fitted.spec.compile(), notes=notes)


def _parse_weights(text: str | None) -> dict[str, float]:
    weights = {}
    for entry in filter(str.strip, (text or "").split(",")):
        name, _, number = (part.strip() for part in entry.partition("="))
        get_entry("cost in --reward-weights", name, dict.fromkeys(COST_NAMES))
        try:
            weights[name] = float(number)
        except ValueError:
            weights[name] = math.nan
        if not 0 <= weights[name] < math.inf:
            raise InputError(
                f"--reward-weights needs a number from 0 for '{name}', not '{number}'."
            )
    return weights


def _read_custom_text(robot: Robot, name: str) -> str:
    model = robot.model
    text_id = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXT, name)
    if text_id < 0:
        raise InputError(f"'{robot.name}' has lost its custom text '{name}'.")
    return model.text_data[model.text_adr[text_id] :][: model.text_size[text_id] - 1].decode()
