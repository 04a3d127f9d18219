"""The interface of a velocity-tracking policy: what it observes, and what its outputs mean."""

import dataclasses
from typing import Literal

type HistoryLayout = Literal["by_term", "by_time", "by_time_newest_first"]
type Interval = tuple[float, float]

# The terms with one entry per joint, and those with three entries. A phase term has one per offset.
JOINT_TERM_NAMES = ("joint_pos_rel", "joint_vel_rel", "last_action")
VECTOR_TERM_NAMES = ("base_lin_vel", "base_ang_vel", "projected_gravity", "velocity_commands")
PHASE_TERM_NAMES = ("phase_cos", "phase_sin")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TermSpec:
    """One observation term. Its value is clipped first, and then scaled.

    Attributes:
        scale: One factor, or one per entry.
        period: Of a phase term, in seconds.
        offsets: Of a phase term, in cycles.
    """

    name: str
    clip: Interval | None = None
    scale: float | tuple[float, ...] = 1.0
    history_length: int = 1
    period: float | None = None
    offsets: tuple[float, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicySpec:
    """Every per-joint tuple is in the order of `joint_names`, which is the policy's.

    Attributes:
        control_period: Seconds between two actions.
        action_scale: The position target is `default_joint_pos + action_scale * output`.
        stiffness: The PD gain kp. With `None`, the position target is the robot file's `ctrl`.
        damping: The PD gain kd. It is `None` exactly if `stiffness` is.
        imu_site: The frame of the base terms. With `None`, the base body's.
        command_ranges: Of the forward and lateral speeds in m/s, and of the yaw rate in rad/s.
    """

    control_period: float
    joint_names: tuple[str, ...]
    default_joint_pos: tuple[float, ...]
    action_scale: tuple[float, ...]
    stiffness: tuple[float, ...] | None = None
    damping: tuple[float, ...] | None = None
    imu_site: str | None = None
    command_ranges: tuple[Interval, Interval, Interval]
    history_layout: HistoryLayout = "by_term"
    observations: tuple[TermSpec, ...]

    def get_term_size(self, term: TermSpec) -> int:
        """Returns the number of entries in one frame of `term`."""
        if term.name in JOINT_TERM_NAMES:
            return len(self.joint_names)
        return len(term.offsets) if term.name in PHASE_TERM_NAMES else 3

    @property
    def observation_size(self) -> int:
        return sum(self.get_term_size(term) * term.history_length for term in self.observations)
