"""Seeded random robot pairs that differ in every way that a morph must handle."""

import copy

import mujoco
import numpy as np

SIZE_COUNT_BY_SHAPE = {"sphere": 1, "capsule": 2, "box": 3, "cylinder": 2, "ellipsoid": 3}

_NUMERIC_JOINT_ATTRIBUTES = (
    "axis",
    "pos",
    "range",
    "armature",
    "damping",
    "stiffness",
    "ref",
    "frictionloss",
)


def make_random_pair(
    seed, shapes=("sphere", "capsule", "box"), body_count=5, options="tolerance='1e-14'"
):
    """Returns the models of two independent mutations of one random tree.

    Args:
        seed: The random seed.
        shapes: The geom types to sample from.
        body_count: The number of bodies before mutation.
        options: The attributes of the MJCF `<option>` element.
    """
    rng = np.random.default_rng(seed)
    root = _sample_body(rng, "b0", shapes)
    for index in range(1, body_count):
        parent = rng.choice(list(_iterate_bodies(root)))
        parent["children"].append(_sample_body(rng, f"b{index}", shapes))
    return tuple(_compile_tree(_mutate_tree(rng, root, shapes, tag), options) for tag in "st")


def _sample_joint(rng, name):
    joint_type = rng.choice(["hinge", "hinge", "slide"])
    low = rng.uniform(-0.8, 0.2)
    return {
        "name": name,
        "type": joint_type,
        "axis": rng.normal(size=3),
        "pos": rng.uniform(-0.05, 0.05, 3),
        "range": [low, low + rng.uniform(0.2, 1)] if rng.random() < 0.7 else None,
        "armature": rng.uniform(0.01, 0.2),
        "damping": rng.uniform(0, 2),
        "stiffness": rng.uniform(0, 5),
        "ref": rng.choice([0, 0.1]),
        "frictionloss": rng.choice([0, 0.3]),
        "actuator": rng.choice(["motor", "position", "none"]),
        "gear": rng.uniform(1, 5) * rng.choice([1, -1]),
    }


def _sample_body(rng, name, shapes):
    shape = rng.choice(shapes)
    return {
        "name": name,
        "pos": rng.uniform(-0.2, 0.2, 3),
        "quat": rng.normal(size=4),
        "shape": shape,
        "size": rng.uniform(0.05, 0.15, SIZE_COUNT_BY_SHAPE[shape]),
        "geom_pos": rng.uniform(-0.1, 0.1, 3),
        "density": rng.uniform(200, 2000),
        "joints": [_sample_joint(rng, f"{name}j{index}") for index in range(rng.integers(0, 3))],
        "children": [],
    }


def _iterate_bodies(body):
    yield body
    for child in body["children"]:
        yield from _iterate_bodies(child)


def _mutate_tree(rng, root, shapes, tag):
    """Returns a copy with resampled parameters, and with added bodies and joints named by `tag`."""
    root = copy.deepcopy(root)
    for body in list(_iterate_bodies(root)):
        resampled = _sample_body(rng, body["name"], shapes)
        body["pos"] = body["pos"] + resampled["pos"] / 3
        body["quat"] = body["quat"] + resampled["quat"] / 3
        body["density"] = resampled["density"]
        if rng.random() < 0.4:
            body |= {key: resampled[key] for key in ("shape", "size", "geom_pos")}
        for index, joint in enumerate(body["joints"]):
            body["joints"][index] = _sample_joint(rng, joint["name"]) | {"type": joint["type"]}
        if rng.random() < 0.3:
            index = rng.integers(len(body["joints"]) + 1)
            body["joints"].insert(index, _sample_joint(rng, f"{body['name']}{tag}"))
        if rng.random() < 0.3:
            limb = _sample_body(rng, f"{body['name']}{tag}limb", shapes)
            limb["children"] = [_sample_body(rng, f"{limb['name']}tip", shapes)]
            body["children"].insert(0, limb)
        elif body["children"] and rng.random() < 0.3:
            link = _sample_body(rng, f"{body['name']}{tag}link", shapes)
            link["children"] = [body["children"][0]]
            body["children"][0] = link
        rng.shuffle(body["children"])
    return root


def _format_numbers(values):
    return " ".join(f"{value:.6f}" for value in np.ravel(values))


def _format_joint(joint):
    attributes = " ".join(
        f"{key}='{_format_numbers(joint[key])}'"
        for key in _NUMERIC_JOINT_ATTRIBUTES
        if joint[key] is not None
    )
    return f"<joint name='{joint['name']}' type='{joint['type']}' {attributes}/>"


def _format_actuator(joint):
    limit = "ctrlrange='-0.5 1'" if joint["frictionloss"] else "forcerange='-0.3 0.6'"
    return f"<{joint['actuator']} joint='{joint['name']}' gear='{joint['gear']}' {limit}/>"


def _format_body(body, *, is_root=False):
    joints = "<freejoint name='root'/>" if is_root else "".join(map(_format_joint, body["joints"]))
    return f"""
      <body name="{body["name"]}" pos="{_format_numbers(body["pos"])}"
            quat="{_format_numbers(body["quat"])}">
        {joints}
        <geom type="{body["shape"]}" size="{_format_numbers(body["size"])}"
              pos="{_format_numbers(body["geom_pos"])}" density="{body["density"]}"/>
        {"".join(map(_format_body, body["children"]))}
      </body>"""


def _compile_tree(root, options):
    actuators = [
        _format_actuator(joint)
        for body in _iterate_bodies(root)
        for joint in body["joints"]
        if body is not root and joint["actuator"] != "none"
    ]
    return mujoco.MjModel.from_xml_string(f"""
      <mujoco>
        <compiler angle="radian"/>
        <option {options}/>
        <worldbody>
          <geom name="floor" type="plane" size="0 0 1" pos="0 0 -0.2"/>
          {_format_body(root, is_root=True)}
        </worldbody>
        <actuator>{"".join(actuators)}</actuator>
      </mujoco>""")
