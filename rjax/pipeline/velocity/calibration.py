"""Calibrates the task `velocity` on the source policy's own gait."""

import dataclasses
import json
from typing import Any

import numpy as np

from rjax.errors import InputError
from rjax.pipeline.velocity.trials import (
    PUSH_SPEED_RANGE,
    PUSH_TRIAL_COUNT,
    TRACKING_TRIAL_COUNT,
    Trials,
)
from rjax.tasks.velocity import COST_NAMES, GaitCalibration, GaitCosts

CALIBRATION_FILE = "calibration.json"

_MIN_UPRIGHT_FRACTION = 0.5
_MIN_REFERENCE_FRACTION = 0.25  # of a cost's default reference, for costs that the source avoids
_PUSH_MARGIN = 1.1  # the largest push in training, over the speed that topples the source
# These depend on the calibration itself, and keep their default references.
_FIXED_REFERENCE_COSTS = ("clearance", "air_time", "stance_time")


def calibrate_gait(trials: Trials) -> GaitCalibration:
    """Returns the gait of the policy behind `trials`, which ran on the source."""
    robot, default = trials.env.morph.target.robot, GaitCalibration()
    if len(trials.upright_trials) < _MIN_UPRIGHT_FRACTION * TRACKING_TRIAL_COUNT:
        return default
    steady = trials.steady_records
    references = {
        name: max(
            float(steady.metrics[name].mean()),
            _MIN_REFERENCE_FRACTION * getattr(default.reference_costs, name),
        )
        for name in COST_NAMES
        if name not in _FIXED_REFERENCE_COSTS
    }
    low, high = PUSH_SPEED_RANGE
    toppling_speed = low + (high - low) * trials.survived_push_count / PUSH_TRIAL_COUNT
    calibration = dataclasses.replace(
        default,
        push_speed=_PUSH_MARGIN * toppling_speed,
        reference_costs=dataclasses.replace(default.reference_costs, **references),
    )
    contacts = steady.foot_contacts
    if not (swing_count := (contacts[1:] & ~contacts[:-1]).sum()):
        return calibration
    height = robot.structure.home_qpos[2] - (robot.structure.ground_height or 0.0)
    swing_seconds = (~contacts).sum() * trials.env.period / swing_count
    return dataclasses.replace(
        calibration,
        swing_height=float(np.average(steady.foot_heights, weights=steady.foot_speeds)),
        swing_duration=float(swing_seconds / np.sqrt(height / 9.81)),
    )


def check_source_policy(trials: Trials, policy_name: str) -> None:
    """Raises `InputError` if the policy falls in most tracking trials on its own robot."""
    fall_count = TRACKING_TRIAL_COUNT - len(trials.upright_trials)
    if fall_count > (1 - _MIN_UPRIGHT_FRACTION) * TRACKING_TRIAL_COUNT:
        raise InputError(
            f"--policy '{policy_name}' falls in {fall_count} of {TRACKING_TRIAL_COUNT} trials on "
            f"the source '{trials.env.morph.target.robot.name}'. Check its policy spec: the order "
            "of the joints and terms, the scales, the gains and the control period."
        )


def format_calibration(calibration: GaitCalibration) -> str:
    """Returns the text of `calibration.json`. The cost names are those of `--reward-weights`."""
    table = {
        "swing_height": calibration.swing_height,
        "swing_duration": calibration.swing_duration,
        "push_speed": calibration.push_speed,
        "reference_costs": dataclasses.asdict(calibration.reference_costs),
    }
    return json.dumps(table, indent=2) + "\n"


def parse_calibration(table: dict[str, Any]) -> GaitCalibration:
    return GaitCalibration(
        swing_height=float(table["swing_height"]),
        swing_duration=float(table["swing_duration"]),
        push_speed=float(table["push_speed"]),
        reference_costs=GaitCosts(**table["reference_costs"]),
    )
