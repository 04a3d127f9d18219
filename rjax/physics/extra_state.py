"""The state that only some models have: the time, delay buffers, plastic strain and plugin state.

MuJoCo compares the timestamps of a delay buffer at float64 precision. Each value is therefore
stored as three float32 terms whose sum is exactly that value.
"""

import mujoco
import numpy as np

EXTRA_STATE_FIELDS = ("time", "history", "plastic", "plugin_state")  # of `MjData`
_TERM_COUNT = 3


def has_delays(model: mujoco.MjModel) -> bool:
    """Returns whether an actuator, or a sensor that is computed, has a delay or an interval."""
    has_delayed_sensor = _has_sensors(model) and model.sensor_history[:, 0].any()
    return bool(model.actuator_delay.any() or has_delayed_sensor)


def make_extra_state(model: mujoco.MjModel) -> np.ndarray:
    """Returns the encoded initial values, which are empty if no step depends on them."""
    has_clock = _has_sensors(model) and (model.sensor_type == mujoco.mjtSensor.mjSENS_CLOCK).any()
    if not (has_delays(model) or has_clock or model.nplastic or model.npluginstate):
        return np.zeros(0, np.float32)
    data = mujoco.MjData(model)
    return encode_values(np.hstack([np.ravel(getattr(data, name)) for name in EXTRA_STATE_FIELDS]))


def encode_values(values: np.ndarray) -> np.ndarray:
    """Splits float64 `values` [..., n] into float32 terms [..., 3 n], the largest terms first."""
    terms = []
    for _ in range(_TERM_COUNT):
        terms.append(values.astype(np.float32))
        values = values - terms[-1]
    return np.concatenate(terms, axis=-1)


def decode_values(terms: np.ndarray) -> np.ndarray:
    """Inverts `encode_values`."""
    return np.sum(np.split(terms.astype(np.float64), _TERM_COUNT, axis=-1), axis=0)


def _has_sensors(model: mujoco.MjModel) -> bool:
    return not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_SENSOR
