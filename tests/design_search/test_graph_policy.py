"""Graph policies, on the graphs of species and in ordinary runs."""

import jax
import numpy as np
import pytest

import rjax
from rjax.design_search.compiled_design import CompiledDesign
from rjax.envs.environment import Environment
from rjax.networks.nervenet import Graph, GraphBackbone
from rjax.networks.policy import Policy
from rjax.networks.robot_graph import create_graph_policy
from rjax.pipeline.transfer import TransferJob
from rjax.policy_io.onnx_policy import export_policy
from rjax.tasks.loading import make_task
from tests.support.design_spaces import DESIGN_SPACES
from tests.support.toy_problem import write_pair_files

NODE_COUNT, CHEETAH_BODY_COUNT = 10, 7
BATCH_SIZE, HIDDEN_SIZE, NODE_INPUT_SIZE, GLOBAL_INPUT_SIZE = 5, 8, 2, 3
INPUT_SIZE = NODE_COUNT * NODE_INPUT_SIZE + GLOBAL_INPUT_SIZE


@pytest.fixture(scope="module")
def cheetah_graph():
    design_space = DESIGN_SPACES["from_cheetah"]
    return CompiledDesign.from_species(design_space, design_space.start_species).graph


def make_backbone(graph, *, recurrent=False, use_skip_connection=False):
    backbone = GraphBackbone(
        params={},
        constants=graph.to_constants(),
        hidden_size=HIDDEN_SIZE,
        round_count=1,
        node_input_size=NODE_INPUT_SIZE,
        node_output_size=1,
        recurrent=recurrent,
    )
    return backbone.init_params(jax.random.PRNGKey(0), INPUT_SIZE, use_skip_connection)


@pytest.mark.parametrize("recurrent", [False, True])
def test_graph_backbone_is_permutation_equivariant_and_ignores_padding(cheetah_graph, recurrent):
    backbone, rng = make_backbone(cheetah_graph, recurrent=recurrent), np.random.default_rng(0)
    node_inputs = rng.normal(size=(BATCH_SIZE, NODE_COUNT, NODE_INPUT_SIZE))
    global_inputs = rng.normal(size=(BATCH_SIZE, GLOBAL_INPUT_SIZE))
    node_states = rng.normal(size=(BATCH_SIZE, NODE_COUNT, HIDDEN_SIZE))
    apply_backbone = jax.jit(GraphBackbone.__call__)

    def compute_second_actions(nodes, node_inputs=node_inputs):
        subgraph = Graph(
            cheetah_graph.adjacency[np.ix_(nodes, nodes)], cheetah_graph.node_features[nodes]
        )
        sub_backbone = backbone.replace(constants=subgraph.to_constants())
        inputs = np.hstack([node_inputs[:, nodes].reshape(BATCH_SIZE, -1), global_inputs])
        hidden_state = node_states[:, nodes].reshape(BATCH_SIZE, -1)
        hidden_state = hidden_state[:, : sub_backbone.hidden_state_size]
        for _ in range(2):
            actions, hidden_state = apply_backbone(sub_backbone, inputs, hidden_state)
        return np.asarray(actions)

    all_nodes = np.arange(NODE_COUNT)
    actions = compute_second_actions(all_nodes)
    for nodes in (rng.permutation(NODE_COUNT), np.arange(CHEETAH_BODY_COUNT)):
        np.testing.assert_allclose(compute_second_actions(nodes), actions[:, nodes], atol=1e-7)

    # A change of the inputs of node 1 reaches its parent and its child.
    changed_actions = compute_second_actions(all_nodes, node_inputs + (all_nodes == 1)[:, None])
    assert np.abs(changed_actions - actions)[:, [0, 2]].min() > 1e-7


def test_skip_connection_starts_at_zero_and_is_linear(cheetah_graph):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(BATCH_SIZE, INPUT_SIZE))
    kernel = rng.normal(size=(INPUT_SIZE, NODE_COUNT))
    with_skip = make_backbone(cheetah_graph, use_skip_connection=True)
    with_trained_skip = with_skip.replace(params=with_skip.params | {"reflexes": kernel})

    def compute_outputs(backbone):
        return backbone(inputs, np.zeros((BATCH_SIZE, 0)))[0]

    base_outputs = compute_outputs(make_backbone(cheetah_graph))
    np.testing.assert_array_equal(compute_outputs(with_skip), base_outputs)
    skip_outputs = compute_outputs(with_trained_skip) - base_outputs
    np.testing.assert_allclose(skip_outputs, inputs @ kernel, atol=1e-5)


@pytest.mark.slow
def test_transfer_distills_expert_into_graph_policy_and_learns_optimal_control(tmp_path):
    pair_path, task = write_pair_files(tmp_path), f"{tmp_path}/cruise.py"
    constant_policy = Policy.create(jax.random.PRNGKey(0), (1, 1, 1))
    constant_policy.layers[-1]["bias"] += 0.8
    source_env = Environment(
        rjax.Morph.from_robot(tmp_path / "weak.xml"), make_task(task), "native"
    )
    expert_path = tmp_path / "constant.onnx"
    expert_path.write_bytes(export_policy(constant_policy, source_env, {}))
    options = {"envs": 64, "unroll": 8, "width": 4, "minibatches": 4, "discount": 0.5, "lr": 3e-3}
    options |= {"network": "graph++", "steps": 30_000, "graph_steps": 600, "episodes": 2}
    result = rjax.transfer(pair_path, policy=expert_path, out=tmp_path / "run", **options)

    job = TransferJob.open(result.folder)
    initial_policy = job.run.checkpoints.restore(0, job.make_initial_state()).policy
    action, _ = initial_policy.apply(np.ones((1, 1)), initial_policy.init_hidden_state(1))
    assert action.item() == pytest.approx(0.8, abs=0.05)
    assert job.load_policy().hidden_state_size == 4
    assert result.summary["target_score"] > 19  # The maximum is 20.
    assert result.summary["env_steps"] <= 30_000
    recording = rjax.record(
        tmp_path / "strong.xml", task=task, policy=result.folder, out=tmp_path / "demos.npz"
    )
    assert recording["score"] == pytest.approx(result.summary["target_score"], abs=0.2)


@pytest.mark.parametrize(
    ("robot", "node_count", "node_input_size"), [("ant", 9, 2), ("humanoid", 11, 6)]
)
def test_create_graph_policy_assigns_each_joint_to_one_node(robot, node_count, node_input_size):
    env = Environment(rjax.Morph.from_robot(robot), make_task(robot), "native")

    @jax.jit
    def create_policy(key):
        return create_graph_policy(
            env, key, hidden_size=4, round_count=2, recurrent=False, use_skip_connection=True
        )

    policy, model = (
        jax.device_get(create_policy(jax.random.PRNGKey(0))),
        env.morph.path.template_model,
    )
    backbone = policy.backbone
    input_kernel, output_kernel = (layer["kernel"] for layer in policy.layers)
    assert (backbone.node_count, backbone.node_input_size) == (node_count, node_input_size)
    for actuator_id, joint_id in enumerate(model.actuator_trnid[:, 0]):
        # The observation is `qpos` without x and y, followed by `qvel`.
        position_index = model.jnt_qposadr[joint_id] - 2
        velocity_index = model.nq - 2 + model.jnt_dofadr[joint_id]
        node = output_kernel[:, actuator_id].argmax() // backbone.node_output_size
        assert input_kernel[position_index].argmax() // node_input_size == node
        assert input_kernel[velocity_index].argmax() // node_input_size == node
    # The export runs the ONNX model, and compares its outputs with the policy's.
    assert export_policy(policy, env, {})
