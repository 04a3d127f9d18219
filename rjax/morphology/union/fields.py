"""The `MjModel` fields that are interpolated, other than options and contact pairs."""

import numpy as np

type FieldValues = dict[str, np.ndarray]

SPRING_ATTRIBUTES = ("stiffness", "stiffnesspoly")
DAMPER_ATTRIBUTES = ("damping", "dampingpoly", "armature")
_ATTRIBUTES_BY_KIND = {
    "body": ("pos", "quat", "ipos", "iquat", "mass", "inertia", "gravcomp"),
    "jnt": (
        "pos", "axis", "range", "actfrcrange", "margin", "solref", "solimp", *SPRING_ATTRIBUTES,
    ),
    "dof": ("frictionloss", "solref", "solimp", *DAMPER_ATTRIBUTES),
    "geom": (
        "pos", "quat", "size", "friction", "margin", "gap", "solref", "solimp", "surfacevel",
        "adhesion", "fluid", "rgba",
    ),
    "site": ("pos", "quat"),
    "tendon": (
        "range", "actfrcrange", "margin", "lengthspring", "frictionloss", "solref_lim",
        "solimp_lim", "solref_fri", "solimp_fri", *SPRING_ATTRIBUTES, *DAMPER_ATTRIBUTES,
    ),
    "wrap": ("prm",),
    "eq": ("data", "solref", "solimp"),
    "actuator": (
        "gear", "gainprm", "biasprm", "dynprm", "ctrlrange", "forcerange", "actrange",
        *DAMPER_ATTRIBUTES,
    ),
}  # fmt: skip

# The kind of element that indexes the first axis of each field.
KIND_BY_FIELD = {
    f"{kind}_{attribute}": kind
    for kind, attributes in _ATTRIBUTES_BY_KIND.items()
    for attribute in attributes
} | {"qpos0": "qpos", "qpos_spring": "qpos"}
