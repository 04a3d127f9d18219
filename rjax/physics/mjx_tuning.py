"""Cheaper simulation settings for training on the `mjx` backend.

MJX computes every contact candidate and every solver iteration, whether or not a simulation needs
it. Training therefore keeps only the deepest contacts, and takes one warm-started Newton step.
"""

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtIntegrator

from rjax.morphology.interpolation.mjx_import import mjx
from rjax.morphology.model.actuators import has_joint_transmission
from rjax.morphology.morph import Morph
from rjax.physics.base import FidelityOptions, ModelFields

_SPARE_CONTACT_COUNT = 2
_MIN_CONTACT_COUNT = 4
_LINE_SEARCH_ITERATIONS = 4  # per solver iteration
_SETTLING_SECONDS = 0.2
_MAX_SETTLING_STEPS = 200
_HIGH_ACCURACY_CONTACT_FACTOR = 3
_HIGH_ACCURACY_ITERATION_FACTOR = 8


def estimate_contact_count(morph: Morph) -> int:
    """Returns the peak contact count per `condim` as the robots settle at home, plus a margin."""
    peak_count = 0
    for alpha in (0, 0.5, 1):
        model = morph.mujoco(alpha)
        data = mujoco.MjData(model)
        data.qpos = morph.path.interpolate(morph.home_qpos, np.float64(alpha), "qpos0")
        for _ in range(min(round(_SETTLING_SECONDS / model.opt.timestep), _MAX_SETTLING_STEPS)):
            mujoco.mj_step(model, data)
            counts_by_condim = np.bincount(data.contact.dim, minlength=1)
            peak_count = max(peak_count, int(counts_by_condim.max()))
    return max(peak_count + _SPARE_CONTACT_COUNT, _MIN_CONTACT_COUNT)


def limit_contacts(model: mjx.Model, contact_count: int, fidelity: FidelityOptions) -> mjx.Model:
    """Returns `model` with the custom numerics `max_contact_points` and `max_geom_pairs`."""
    if fidelity.high_accuracy:
        contact_count *= _HIGH_ACCURACY_CONTACT_FACTOR
    names = b"max_contact_points\0", b"max_geom_pairs\0"
    first_address = len(model.names)
    return model.replace(
        nnumeric=2,
        names=model.names + b"".join(names),
        name_numericadr=np.array([first_address, first_address + len(names[0])]),
        numeric_adr=np.arange(2),
        numeric_data=np.array([contact_count, 2 * contact_count], float),
    )


class ExplicitEuler:
    """Switches a model in place to Euler with explicit damping, which saves a factorization.

    MuJoCo's implicit integrators are also unstable when the solver has not converged. To keep
    damped joints stable without them, timestep × damping is added to the armature.
    """

    def __init__(self, model: mujoco.MjModel, fidelity: FidelityOptions) -> None:
        self._model = model
        options = model.opt
        is_euler = options.integrator == mjtIntegrator.mjINT_EULER
        is_implicit = not is_euler and options.integrator != mjtIntegrator.mjINT_RK4
        has_euler_damping = is_euler and not options.disableflags & mjtDisableBit.mjDSBL_EULERDAMP
        # The timesteps at which the original model already integrates damping explicitly.
        self._explicit_joint_timestep = (
            0.0 if is_implicit or has_euler_damping else options.timestep
        )
        self._explicit_servo_timestep = 0.0 if is_implicit else options.timestep

        joint_actuators = np.flatnonzero(has_joint_transmission(model))
        driven_dofs = model.jnt_dofadr[model.actuator_trnid[joint_actuators, 0]]
        self._actuation_matrix = np.zeros((model.nv, model.nu))
        self._actuation_matrix[driven_dofs, joint_actuators] = 1

        iteration_count = fidelity.solver_iterations
        if fidelity.high_accuracy:
            iteration_count *= _HIGH_ACCURACY_ITERATION_FACTOR
        options.integrator = mjtIntegrator.mjINT_EULER
        options.solver = mujoco.mjtSolver.mjSOL_NEWTON
        options.disableflags |= mjtDisableBit.mjDSBL_EULERDAMP
        options.iterations = min(options.iterations, iteration_count)
        options.ls_iterations = min(
            options.ls_iterations, _LINE_SEARCH_ITERATIONS * iteration_count
        )

    def add_damping_armature(self, fields: ModelFields) -> ModelFields:
        """Returns the `fields` of one robot with the stabilizing term in `dof_armature`."""
        armature, joint_damping, gear, bias = (
            fields.get(name, getattr(self._model, name))
            for name in ("dof_armature", "dof_damping", "actuator_gear", "actuator_biasprm")
        )
        actuator_damping = (-bias[:, 2] * gear[:, 0] ** 2).clip(0)
        servo_damping = (self._actuation_matrix * actuator_damping).sum(axis=1)
        joint_timestep = (fields["opt.timestep"] - self._explicit_joint_timestep).clip(0)
        servo_timestep = (fields["opt.timestep"] - self._explicit_servo_timestep).clip(0)
        armature = armature + joint_timestep * joint_damping + servo_timestep * servo_damping
        return fields | {"dof_armature": armature}
