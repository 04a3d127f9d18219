"""Small hand-written MuJoCo models for tests of the union."""

import mujoco


def make_model_on_floor(bodies, sections=""):
    """Returns a model with a floor, the MJCF `bodies`, and further top-level MJCF `sections`."""
    floor = '<geom type="plane" size="0 0 1"/>'
    return mujoco.MjModel.from_xml_string(
        f"<mujoco><worldbody>{floor}{bodies}</worldbody>{sections}</mujoco>"
    )


def make_two_finger_model(
    *,
    is_reframed=False,
    equality="",
    tendon="",
    actuator="",
    contact="",
    floor_attributes="",
    finger_attributes="",
):
    """Returns a free palm with fingers "a" and "b". The string arguments are MJCF fragments.

    With `is_reframed`, the fingers have other body frames, joint signs and joint zeros.
    """
    if is_reframed:
        frame, axis, reference, tip = 'euler="0 0 90"', "-1 0 0", 'ref="20"', "0 -0.2 0"
    else:
        frame, axis, reference, tip = "", "0 1 0", "", "0.2 0 0"
    fingers = "".join(
        f"""<body name="{name}" pos="0.1 {y} 0" {frame}>
              <joint name="{name}" axis="{axis}" {reference} damping="0.05" armature="0.01"/>
              <geom name="{name}" type="capsule" size="0.02" fromto="0 0 0 {tip}"
                    {finger_attributes}/>
              <site name="{name}" pos="{tip}"/></body>"""
        for name, y in (("a", 0.1), ("b", -0.1))
    )
    return mujoco.MjModel.from_xml_string(f"""
      <mujoco><option tolerance="1e-14"/>
        <worldbody><geom name="floor" type="plane" size="0 0 1" {floor_attributes}/>
          <body name="palm" pos="0 0 0.1"><freejoint/><geom name="palm" size="0.05"/>
            <site name="palm" pos="0 0 0.1"/>{fingers}</body></worldbody>
        <equality>{equality}</equality><tendon>{tendon}</tendon><actuator>{actuator}</actuator>
        <contact>{contact}</contact></mujoco>""")
