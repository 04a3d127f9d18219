"""Each backend simulates a MuJoCo feature as `mj_step` does, or refuses it by name."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import rjax
from rjax.envs.environment import Environment
from rjax.errors import InputError
from rjax.morphology.interpolation.mjx_model import fold_actuator_terms
from rjax.morphology.model.actuators import action_to_control, compute_control_bounds
from rjax.morphology.morph import Morph
from rjax.physics import extra_state, verification
from rjax.physics.features import find_unsupported_features
from rjax.physics.verification import verify_backend
from rjax.tasks.base import Task, Verdict
from tests.support.env_steps import KEY
from tests.support.feature_models import FEATURES, make_arm, make_arm_xml, sample_feature_names

WARP_REFUSALS = {
    "actuator_delay": r"a delayed actuator \(motor\)",
    "interpolated_delay": r"a delayed actuator \(servo\)",
    "plastic_spring": r"a plastic spring \(elbow\)",
}
MJX_REFUSALS = WARP_REFUSALS | {
    "actuator_dampingpoly": r"polynomial damping \(servo\)",
    "actearly": r"actearly \(servo\)",
    "disabled_group": r"a disabled actuator group \(tendon_motor\)",
    "joint_stiffnesspoly": r"polynomial stiffness \(shoulder\)",
    "joint_dampingpoly": r"polynomial damping \(elbow\)",
    "tendon_stiffnesspoly": r"polynomial stiffness \(coupling\)",
    "ellipsoid_fluid": r"the ellipsoid fluid model \(forearm\)",
}
REFUSALS = {"native": {}, "mjx": MJX_REFUSALS, "warp": WARP_REFUSALS}
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (12, 3)).astype(np.float32)


class StartAtHome(Task):
    reads = ()

    def start(self, robot, key):
        return robot.home, jnp.zeros_like(robot.dof_presence), None

    def judge(self, robot, before, ctrl, after, memory):
        return Verdict(0.0)


def compute_env_trajectories(env):
    """Returns the union's `qpos` after each of `ACTIONS`, as [role, time, nq]."""

    def step(state, action):
        state = env.step_without_reset(state, action)
        return state, state.episodes.physics.qpos

    actions = np.stack([ACTIONS @ np.sign(each.ctrl.matrix).T for each in env.morph.embeddings], 1)
    _, qpos = jax.jit(lambda: jax.lax.scan(step, env.reset(KEY, np.arange(2)), actions))()
    return np.swapaxes(qpos, 0, 1)


def compute_mj_step_trajectory(robot):
    model, control_bounds = robot.model, compute_control_bounds(robot.structure)
    data, trajectory = mujoco.MjData(model), []
    mujoco.mj_resetDataKeyframe(model, data, 0)
    for action in ACTIONS:
        data.ctrl = action_to_control(action, control_bounds)
        mujoco.mj_step(model, data, 4)
        trajectory.append(data.qpos.copy())
    return np.array(trajectory)


def assert_matches_mj_step(backend, morph, message):
    env = Environment(morph, StartAtHome(), backend, fidelity=None)
    trajectories = compute_env_trajectories(env)
    for embedding, qpos in zip(morph.embeddings, trajectories, strict=True):
        expected = compute_mj_step_trajectory(embedding.robot)
        np.testing.assert_allclose(
            embedding.qpos.apply_inverse(qpos), expected, atol=2e-4, err_msg=message
        )


@pytest.mark.parametrize(
    ("backend", "seed", "feature_count"),
    [
        *[("native", seed, 16) for seed in range(2)],
        *[pytest.param("native", seed, 8, marks=pytest.mark.slow) for seed in range(2, 10)],
        pytest.param("mjx", 0, len(FEATURES), marks=pytest.mark.slow),
        *[pytest.param("mjx", seed, 6, marks=pytest.mark.slow) for seed in range(1, 5)],
        pytest.param("warp", 0, len(FEATURES), marks=pytest.mark.slow),
    ],
)
def test_backend_matches_mj_step_for_random_features(backend, seed, feature_count):
    candidates = [name for name in FEATURES if name not in REFUSALS[backend]]
    if backend == "mjx":
        candidates.remove("implicitfast")  # MJX refuses it in a fluid, and training uses Euler.
    names = sample_feature_names(np.random.default_rng(seed), candidates, feature_count)
    model = make_arm(*names)
    assert not list(find_unsupported_features(model, backend))
    assert_matches_mj_step(backend, Morph.from_robot(model), str(names))


@pytest.mark.parametrize("backend", ["native", pytest.param("mjx", marks=pytest.mark.slow)])
def test_union_matches_mj_step_for_random_features(backend):
    rng = np.random.default_rng(1)
    excluded = {*WARP_REFUSALS, *REFUSALS[backend], "actearly", "implicitfast", "no_gravity"}
    candidates = [name for name in FEATURES if name not in {*excluded, "filter", "disabled_group"}]
    names = [sample_feature_names(rng, candidates, 10) for _ in range(2)]
    source = make_arm("filter", *names[0])
    source.key_act[0] = -1
    morph = Morph.between(source, make_arm("filter", *names[1], length=0.4))
    verify_backend(backend, morph, ())
    assert_matches_mj_step(backend, morph, str(names))


@pytest.mark.parametrize("backend", ["mjx", "warp"])
def test_verify_backend_refuses_unsupported_feature_by_name(backend):
    rng = np.random.default_rng(0)
    supported = [name for name in FEATURES if name not in MJX_REFUSALS]
    for name, cause in REFUSALS[backend].items():
        other_name = next(other for other in rng.permutation(supported) if is_valid(name, other))
        with pytest.raises(InputError, match=f"{cause}, which the {backend} backend cannot"):
            verify_backend(backend, Morph.from_robot(make_arm(name, other_name)), ())


def is_valid(*feature_names):
    return len(sample_feature_names(np.random.default_rng(0), feature_names, 2)) == 2


@pytest.mark.slow
def test_verify_backend_detects_unlisted_feature(monkeypatch):
    monkeypatch.setattr(verification, "find_unsupported_features", lambda *_: iter(()))
    with pytest.raises(InputError, match=r"the velocity of the joint '(shoulder|elbow)' differs"):
        verify_backend("mjx", Morph.from_robot(make_arm("joint_stiffnesspoly")), ())


def test_verify_backend_compiles_mjx_only_for_features_that_are_not_basic(monkeypatch):
    compared_backends = []
    monkeypatch.setattr(verification, "find_unsupported_features", lambda *_: iter(()))
    monkeypatch.setattr(
        verification, "_compare_steps", lambda backend, *_: compared_backends.append(backend)
    )
    basic_names = ["joint_stiffness", "joint_friction", "force_limit"]
    other_names = ["joint_dampingpoly", "actuator_armature", "tendon_limit", "fluid", "filter"]
    for name in basic_names + other_names:
        spec = mujoco.MjSpec.from_string(make_arm_xml(name))
        spec.delete(spec.actuator("tendon_motor"))
        verify_backend.__wrapped__("mjx", Morph.from_robot(spec), ())
    assert compared_backends == ["native"] * len(basic_names) + ["mjx"] * len(other_names)


def test_verify_backend_detects_state_lost_between_steps(monkeypatch):
    morph = Morph.from_robot(make_arm("actuator_delay"))
    verify_backend.__wrapped__("native", morph, ())
    monkeypatch.setattr(extra_state, "EXTRA_STATE_FIELDS", ("history",))  # without the time
    with pytest.raises(InputError, match="native backend does not simulate 'arm' as C MuJoCo"):
        verify_backend.__wrapped__("native", morph, ())


def test_verify_backend_refuses_pair_only_if_differing_flag_changes_motion():
    with pytest.raises(InputError, match="differ in <flag gravity>"):
        verify_backend("native", Morph.between(make_arm("no_gravity"), make_arm()), ())
    verify_backend("native", Morph.between(make_arm(flag='contact="disable"'), make_arm()), ())


def test_delay_matches_mj_step_at_every_fidelity_level():
    model = make_arm("actuator_delay")
    env = Environment(Morph.from_robot(model), StartAtHome(), "native")
    assert env.physics.substep_ratios.tolist() == [1, 1, 1]
    assert_matches_mj_step("native", env.morph, "")


def test_fold_actuator_terms_preserves_accelerations_of_c_mujoco():
    original, folded = make_arm("actuator_armature", "actuator_damping"), make_arm()
    for name, value in fold_actuator_terms(original, {}).items():
        setattr(folded, name, np.asarray(value))
    accelerations = []
    for model in (original, folded, make_arm()):
        data = mujoco.MjData(model)
        data.qvel, data.ctrl = 1, 0.5
        mujoco.mj_forward(model, data)
        accelerations.append(data.qacc)
    np.testing.assert_allclose(accelerations[1], accelerations[0], rtol=1e-5)
    assert not np.allclose(accelerations[2], accelerations[0], rtol=0.1)


def test_encode_values_preserves_float64():
    values = np.random.default_rng(0).normal(size=(4, 9)) * np.logspace(-6, 6, 9)
    terms = extra_state.encode_values(values)
    assert terms.dtype == np.float32
    np.testing.assert_array_equal(extra_state.decode_values(terms), values)


def test_make_env_refuses_features_that_no_backend_simulates():
    pid = make_arm_xml().replace("</actuator>", '<pid name="pid" joint="elbow" kp="3"/></actuator>')
    with pytest.raises(InputError, match=r"several inputs or outputs.* \(pid\)"):
        rjax.make_env(mujoco.MjSpec.from_string(pid), task="reach")
    rjax.make_env(mujoco.MjSpec.from_string(pid.replace('kp="3"', 'input="pos"')), task="reach")

    ball = '<body name="ball" pos="1 1 1" sleep="init"><freejoint/><geom size="0.1"/></body>'
    xml = make_arm_xml("sleep").replace("</worldbody>", f"{ball}</worldbody>")
    with pytest.raises(InputError, match=r'sleep="init" \(ball\)'):
        rjax.make_env(mujoco.MjSpec.from_string(xml), task="reach")
