"""The products of a `velocity` run: its deployment files, its policy selection and its report."""

import math
from collections.abc import Mapping

from rjax.morphology.model.robot import Robot
from rjax.pipeline.velocity.setup import read_motor_order, read_robot_spec
from rjax.pipeline.velocity.trials import WALKING_SPEED, Trials
from rjax.policy_io.deploy_yaml import format_deploy_yaml
from rjax.policy_io.policy_specs import format_policy_spec
from rjax.reporting.charts import plot_contacts
from rjax.reporting.html import Figures, make_svg_url, make_webp_url
from rjax.reporting.rendering import render_animations, sample_scenes

SPEC_FILE = "policy_spec.toml"
DEPLOY_FILE = "deploy.yaml"

# The policies that are compared, by their key under "locomotion" in summary.json.
POLICY_LABELS = {
    "source": "original on the source",
    "zero_shot": "original on the target",
    "target": "result on the target",
}
_METRIC_FORMATS = {
    "falls": "{falls} of {tracking_trials}",
    "pushes survived": "{pushes_survived} of {push_trials}",
    "linear error, m/s": "{linear_error:.3f}",
    "yaw rate error, rad/s": "{yaw_error:.3f}",
    "power, W/kg": "{watts_per_kg:.1f}",
    "jitter, rad per action": "{target_change:.3f}",
    "peak torque of its limit": "{peak_torque_fraction:.0%}",
    "peak joint speed, rad/s": "{peak_joint_speed:.1f}",
}


def format_deployment_files(robot: Robot) -> dict[str, str]:
    """Returns the spec files of the fitted `robot`, by file name."""
    spec = read_robot_spec(robot)
    files = {SPEC_FILE: format_policy_spec(spec)}
    if deploy_yaml := format_deploy_yaml(spec, read_motor_order(robot)):
        files[DEPLOY_FILE] = deploy_yaml
    return files


def is_original_better(original: Trials, trained: Trials) -> bool:
    """Prefers fewer falls if the difference exceeds sampling noise, and else the higher return."""
    gained_count = int((original.has_fallen & ~trained.has_fallen).sum())
    lost_count = int((~original.has_fallen & trained.has_fallen).sum())
    if abs(gained_count - lost_count) > math.sqrt(gained_count + lost_count):
        return lost_count > gained_count
    return original.mean_return > trained.mean_return


def build_locomotion_table(locomotion: Mapping[str, Mapping[str, float]]) -> list[dict[str, str]]:
    """Returns one row per metric and one column per policy, for "locomotion" of a summary."""
    rows = []
    for name, template in _METRIC_FORMATS.items():
        row = {"": name}
        for key, metrics in locomotion.items():
            try:
                row[POLICY_LABELS[key]] = template.format(**metrics)
            except KeyError:  # The policy fell in every trial.
                row[POLICY_LABELS[key]] = "-"
        rows.append(row)
    return rows


def draw_trials(trials_by_policy: Mapping[str, Trials]) -> dict[str, Figures]:
    """Animates each policy's first tracking trial, and charts its foot contacts."""
    scenes, contact_charts = {}, {}
    for key, trials in trials_by_policy.items():
        caption, records = POLICY_LABELS[key].capitalize(), trials.records
        structure, period = trials.env.morph.target.robot.structure, trials.env.period
        scenes[caption] = sample_scenes(structure, records.qpos[:, 0], period)
        contact_charts[caption] = make_svg_url(plot_contacts(records.foot_contacts[:, 0], period))
    animations = {
        caption: make_webp_url(frames) for caption, frames in render_animations(scenes).items()
    }
    command = f"at a forward command of {WALKING_SPEED} m/s"
    return {f"Gait {command}": animations, f"Foot contacts {command}": contact_charts}
