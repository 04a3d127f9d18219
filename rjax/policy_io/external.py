"""Policies from other tools: Python functions, ONNX files, Brax and rsl_rl checkpoints."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnxruntime

from rjax.errors import InputError, format_single_line
from rjax.networks.policy import Policy
from rjax.policy_io.brax_checkpoint import read_brax_checkpoint
from rjax.policy_io.metadata import load_onnx_model
from rjax.policy_io.mlp_import import read_mlp_policy
from rjax.policy_io.rsl_rl_checkpoint import read_rsl_rl_policy
from rjax.policy_io.torch_archive import is_pickle

# Maps one observation to an array-like, or to a tuple whose first element is one.
type PolicyFunction = Callable[[np.ndarray], Any]

_RECURRENT_TENSOR_NAMES = ["obs", "state", "action", "next_state"]
_INPUT_DTYPES = {"tensor(double)": np.float64, "tensor(float16)": np.float16}


@dataclasses.dataclass(frozen=True)
class ExternalPolicy:
    """A policy that runs on the host.

    Attributes:
        act: Maps observations [batch, observation_size] to outputs [batch, outputs].
        observation_size: The input size, if the policy declares it.
        reset_hidden_state: Zeroes any recurrent state in the rows of a Boolean mask [batch].
        parameter_count: The number of weights, if it is known.
        read_mlps: Returns MLPs that may compute the same outputs, the most trainable one first.
    """

    act: Callable[[np.ndarray], np.ndarray]
    observation_size: int | None = None
    reset_hidden_state: Callable[[np.ndarray], None] = lambda _: None
    parameter_count: int | None = None
    read_mlps: Callable[[], Iterable[Policy]] = tuple


def _wrap_mlp_policy(policy: Policy) -> ExternalPolicy:
    """Returns the policy that is defined by the weights of `policy`."""
    act = jax.jit(Policy.__call__)
    return ExternalPolicy(
        lambda obs: np.asarray(act(policy, obs)),
        policy.observation_size,
        read_mlps=lambda: [policy],
    )


def wrap_policy_function(function: PolicyFunction) -> ExternalPolicy:
    """Returns the policy that calls `function` on each observation of a batch."""

    def compute_action(obs: np.ndarray) -> np.ndarray:
        result = function(obs.copy())
        has_extras = isinstance(result, tuple) and np.ndim(result[0]) > 0
        return np.ravel(result[0] if has_extras else result)

    return ExternalPolicy(lambda batch: np.array([compute_action(obs) for obs in batch], float))


def load_external_policy(
    path: Path, name: str, action_size: int, activation: str | None = None
) -> ExternalPolicy:
    """Loads an ONNX file, an rsl_rl checkpoint or a Brax checkpoint directory.

    Args:
        path: The file or directory.
        name: How error messages refer to the policy.
        action_size: Selects the action among several ONNX outputs.
        activation: That of an rsl_rl checkpoint which does not state its own.
    """
    if is_pickle(path):
        return _wrap_mlp_policy(read_rsl_rl_policy(path, name, activation))
    if not path.is_dir():
        return _load_onnx_policy(path, name, action_size)
    checkpoint = read_brax_checkpoint(path, name)
    return ExternalPolicy(
        lambda obs: np.asarray(checkpoint.act(obs)),
        checkpoint.observation_size,
        parameter_count=checkpoint.parameter_count,
        read_mlps=lambda: [checkpoint.policy] if checkpoint.policy else [],
    )


def _load_onnx_policy(path: Path, name: str, action_size: int) -> ExternalPolicy:
    initializers = load_onnx_model(path, name).graph.initializer
    parameter_count = sum(math.prod(tensor.dims) for tensor in initializers)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # fatal errors only
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # The exceptions of ONNX Runtime have no common base class.
        raise InputError(
            f"--policy '{name}' cannot be read as ONNX: {format_single_line(error)}."
        ) from None
    inputs, outputs = session.get_inputs(), session.get_outputs()
    if [tensor.name for tensor in (*inputs, *outputs[:2])] == _RECURRENT_TENSOR_NAMES:
        return dataclasses.replace(
            _wrap_recurrent_session(session), parameter_count=parameter_count
        )
    if len(inputs) != 1 or len(inputs[0].shape) not in (1, 2):
        signature = ", ".join(f"{tensor.name} {tensor.shape}" for tensor in inputs)
        raise InputError(
            f"--policy '{name}' takes {signature}. rjax needs a policy with one flat observation, "
            "and supports a hidden state only in policies that it exported."
        )
    input_tensor = inputs[0]
    *batch_shape, input_size = input_tensor.shape
    output_tensor = max(
        outputs,
        key=lambda tensor: (tensor.shape[-1:] == [action_size], "act" in tensor.name.lower()),
    )
    dtype = _INPUT_DTYPES.get(input_tensor.type, np.float32)

    def run_session(obs: np.ndarray) -> np.ndarray:
        return session.run([output_tensor.name], {input_tensor.name: obs.astype(dtype)})[0]

    def run_single_observation(obs: np.ndarray) -> np.ndarray:
        result = run_session(np.broadcast_to(obs, (*batch_shape, len(obs))))
        return result.reshape(batch_shape[0] if batch_shape else 1, -1)[0]

    def read_mlps() -> Iterator[Policy]:
        """A clip of the outputs stops gradients, and usually repeats that of the environment."""
        unclipped = read_mlp_policy(path, name, output_tensor.name, keeps_output_clip=False)
        if unclipped is not None:
            yield unclipped
            clipped = read_mlp_policy(path, name, output_tensor.name)
            if clipped is not None and len(clipped.layers) > len(unclipped.layers):
                yield clipped

    has_dynamic_batch_size = bool(batch_shape) and not isinstance(batch_shape[0], int)
    return ExternalPolicy(
        run_session if has_dynamic_batch_size else wrap_policy_function(run_single_observation).act,
        observation_size=input_size if isinstance(input_size, int) else None,
        parameter_count=parameter_count,
        read_mlps=read_mlps,
    )


def _wrap_recurrent_session(session: onnxruntime.InferenceSession) -> ExternalPolicy:
    observation_size, hidden_state_size = (tensor.shape[1] for tensor in session.get_inputs())
    hidden_states: dict[int, np.ndarray] = {}  # by batch size

    def get_hidden_state(batch_size: int) -> np.ndarray:
        initial_state = np.zeros((batch_size, hidden_state_size), np.float32)
        return hidden_states.setdefault(batch_size, initial_state)

    def act(obs: np.ndarray) -> np.ndarray:
        inputs = {"obs": obs, "state": get_hidden_state(len(obs))}
        action, hidden_states[len(obs)] = session.run(["action", "next_state"], inputs)
        return action

    def reset_hidden_state(mask: np.ndarray) -> None:
        get_hidden_state(len(mask))[mask] = 0

    return ExternalPolicy(act, observation_size, reset_hidden_state)
