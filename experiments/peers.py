"""Trains policies with other libraries, and saves them as those libraries document.

    python experiments/peers.py sb3|brax OUTPUT_DIRECTORY

`sb3` requires `pip install stable-baselines3`.
"""

import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from brax.envs import Env


def train_sb3_policy(output_directory: Path) -> None:
    """Trains PPO on Ant-v5's default observation, and exports it to ONNX with its normalizer."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    env = VecNormalize(make_vec_env("Ant-v5", 16, seed=0))
    model = PPO(
        "MlpPolicy",
        env,
        learning_rate=6e-4,
        n_steps=256,
        batch_size=512,
        n_epochs=5,
        gae_lambda=0.9,
        policy_kwargs={"log_std_init": -1},
        seed=0,
    )
    model.learn(2_000_000)
    mean, variance = torch.tensor(env.obs_rms.mean).float(), torch.tensor(env.obs_rms.var).float()

    class NormalizedPolicy(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.policy = model.policy

        def forward(self, obs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            normalized_obs = ((obs - mean) / (variance + env.epsilon).sqrt()).clamp(-10, 10)
            return self.policy(normalized_obs, deterministic=True)

    example_inputs = (torch.zeros(1, len(mean)),)
    output_path = output_directory / "sb3.onnx"
    torch.onnx.export(NormalizedPolicy().eval(), example_inputs, output_path, dynamo=False)


def run_brax_ppo(env: "Env", hidden_layer_sizes: tuple[int, ...], **train_arguments: Any) -> None:
    """Runs Brax's PPO with `hidden_layer_sizes` for both the policy and the value network."""
    import jax
    from brax.training.agents.ppo import networks, train

    def replicate_on_first_device[T](tree: T, devices: list[jax.Device]) -> T:
        return jax.device_put(jax.tree.map(lambda leaf: jax.numpy.stack([leaf]), tree), devices[0])

    jax.device_put_replicated = replicate_on_first_device  # Brax calls it, but JAX removed it.
    network_factory = functools.partial(
        networks.make_ppo_networks,
        policy_hidden_layer_sizes=hidden_layer_sizes,
        value_hidden_layer_sizes=hidden_layer_sizes,
    )
    train.train(
        env,
        episode_length=1000,
        normalize_observations=True,
        network_factory=network_factory,
        **train_arguments,
    )


def train_brax_policy(output_directory: Path) -> None:
    """Trains PPO on Brax's Ant in MJX, and saves an Orbax checkpoint."""
    from brax import envs

    run_brax_ppo(
        envs.get_environment("ant", backend="mjx"),
        (64, 64),
        num_timesteps=6_000_000,
        num_envs=256,
        unroll_length=16,
        batch_size=32,
        num_minibatches=8,
        num_updates_per_batch=4,
        learning_rate=6e-4,
        discounting=0.97,
        entropy_cost=1e-3,
        num_evals=3,
        run_evals=False,
        save_checkpoint_path=str((output_directory / "brax").absolute()),
    )


def main() -> None:
    train_policy = {"sb3": train_sb3_policy, "brax": train_brax_policy}[sys.argv[1]]
    output_directory = Path(sys.argv[2])
    output_directory.mkdir(parents=True, exist_ok=True)
    train_policy(output_directory)


if __name__ == "__main__":
    main()
