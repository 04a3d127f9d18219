"""The MuJoCo features that each backend would ignore or simulate incorrectly, by name."""

import copy
from collections.abc import Iterator

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtEnableBit, mjtGain

from rjax.morphology.model.actuators import has_joint_transmission
from rjax.morphology.model.layout import get_element_name

# The name of a feature, the accessor of its elements, and a mask of the elements that have it.
type _FeatureMask = tuple[str, str, np.ndarray]

# The flags that change the physical model, as opposed to the numerical method.
PHYSICAL_DISABLE_BITS = (
    mjtDisableBit.mjDSBL_CONSTRAINT,
    mjtDisableBit.mjDSBL_EQUALITY,
    mjtDisableBit.mjDSBL_FRICTIONLOSS,
    mjtDisableBit.mjDSBL_LIMIT,
    mjtDisableBit.mjDSBL_CONTACT,
    mjtDisableBit.mjDSBL_SPRING,
    mjtDisableBit.mjDSBL_DAMPER,
    mjtDisableBit.mjDSBL_GRAVITY,
    mjtDisableBit.mjDSBL_CLAMPCTRL,
    mjtDisableBit.mjDSBL_ACTUATION,
)

# By field prefix: rigid bodies, linear springs and dampers, limits, friction, motors and servos.
_BASIC_ATTRIBUTES = {
    "body": ("pos", "quat", "ipos", "iquat", "mass", "subtreemass", "inertia", "invweight0"),
    "jnt": (
        "pos", "axis", "stiffness", "limited", "range", "margin", "solref", "solimp",
        "actfrclimited", "actfrcrange",
    ),
    "dof": ("armature", "damping", "frictionloss", "solref", "solimp", "invweight0", "M0"),
    "actuator": (
        "gear", "gainprm", "biasprm", "ctrllimited", "ctrlrange", "forcelimited", "forcerange",
    ),
    "tendon": (),
}  # fmt: skip


def reduce_to_basic_features(model: mujoco.MjModel) -> mujoco.MjModel | None:
    """Returns a copy without fluid, and with all but the basic parameters of the robot set to zero.

    That includes parameters that rjax does not know. The result is `None` for a model with
    equalities, or with an actuator other than a stateless motor or servo on a joint.
    """
    is_basic = has_joint_transmission(model) & (model.actuator_gaintype == mjtGain.mjGAIN_FIXED)
    if model.na or model.neq or not is_basic.all():
        return None
    model = copy.copy(model)
    model.opt.density = model.opt.viscosity = 0
    for name in dir(model):
        prefix, _, attribute = name.partition("_")
        if attribute and attribute not in _BASIC_ATTRIBUTES.get(prefix, (attribute,)):
            values = getattr(model, name)
            if not np.issubdtype(values.dtype, np.signedinteger):  # Those define the structure.
                values[:] = 0
    return model


def disable_sleep(model: mujoco.MjModel) -> None:
    """Keeps all bodies awake. Sleep only saves time, and its counters are not part of the state."""
    model.opt.enableflags &= ~int(mjtEnableBit.mjENBL_SLEEP)


def find_unsupported_features(model: mujoco.MjModel, backend_name: str) -> Iterator[str]:
    """Yields the features of `model` that the backend lacks, and that its library does not report.

    Args:
        model: The model of a robot.
        backend_name: One of `BACKEND_NAMES`.
    """
    if model.opt.enableflags & mjtEnableBit.mjENBL_IPC or model.flex_ipc.any():
        yield "IPC contact"
    masks = _get_sleep_masks(model)
    if backend_name != "native":
        masks += _get_stateful_feature_masks(model)
    if backend_name == "mjx":
        masks += _get_mjx_masks(model)
    for feature, kind, mask in masks:
        for element_id in np.unique(np.nonzero(mask)[0]).tolist():
            yield f"{feature} ({get_element_name(model, kind, element_id)})"


def _get_sleep_masks(model: mujoco.MjModel) -> list[_FeatureMask]:
    if not model.opt.enableflags & mjtEnableBit.mjENBL_SLEEP:
        return []
    starts_asleep = model.tree_sleep_policy == mujoco.mjtSleepPolicy.mjSLEEP_INIT
    mask = np.isin(np.arange(model.nbody), model.tree_bodyadr[starts_asleep])
    return [('a body with sleep="init"', "body", mask)]


def _get_stateful_feature_masks(model: mujoco.MjModel) -> list[_FeatureMask]:
    return [
        ("a delayed actuator", "actuator", model.actuator_delay),
        ("a plastic spring", "joint", model.jnt_springyield),
        ("a plastic spring", "tendon", model.tendon_springyield),
    ]


def _get_mjx_masks(model: mujoco.MjModel) -> list[_FeatureMask]:
    damped_joint_ids = model.dof_jntid[model.dof_dampingpoly.any(axis=1)]
    disabled_groups = [group for group in range(31) if model.opt.disableactuator >> group & 1]
    has_fluid = model.opt.density > 0 or model.opt.viscosity > 0
    return [
        ("polynomial stiffness", "joint", model.jnt_stiffnesspoly),
        ("polynomial stiffness", "tendon", model.tendon_stiffnesspoly),
        ("polynomial damping", "joint", np.isin(np.arange(model.njnt), damped_joint_ids)),
        ("polynomial damping", "tendon", model.tendon_dampingpoly),
        ("polynomial damping", "actuator", model.actuator_dampingpoly),
        ("a disabled actuator group", "actuator", np.isin(model.actuator_group, disabled_groups)),
        (
            "an actuator with actearly",
            "actuator",
            model.actuator_actearly & (model.actuator_actnum > 0),
        ),
        ("the ellipsoid fluid model", "geom", (model.geom_fluid[:, 0] > 0) & has_fluid),
        ("contact adhesion", "geom", model.geom_adhesion),
        ("contact adhesion", "pair", model.pair_adhesion),
        ("a surface velocity", "geom", model.geom_surfacevel),
    ]
