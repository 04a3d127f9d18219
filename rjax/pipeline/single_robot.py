"""`rjax train`: trains a policy for one robot, optionally from demonstrations."""

import dataclasses

from rjax.envs.environment import Environment
from rjax.imitation.cloning import clone_behavior
from rjax.imitation.demonstrations import Demonstrations
from rjax.morphology.loaders.load import RobotLike
from rjax.morphology.model.role import Role
from rjax.networks.policy import Policy
from rjax.options import OptionValues
from rjax.pipeline.creation import create_single_robot_run, make_robot_env
from rjax.pipeline.memory import check_training_memory
from rjax.pipeline.resume import ProgressCallback
from rjax.pipeline.training_job import PolicyTrainingJob
from rjax.policy_io.demonstration_files import read_demonstrations, serialize_demonstrations
from rjax.policy_io.onnx_policy import export_policy
from rjax.runs.run_directory import DEMOS_FILE, EXPERT_FILE
from rjax.runs.training_config import SingleRobotConfig
from rjax.utils.interrupts import defer_interrupt
from rjax.utils.paths import PathLike


class SingleRobotJob(PolicyTrainingJob[SingleRobotConfig]):
    """With demonstrations, the initial policy is their behavior clone."""

    config_class = SingleRobotConfig

    def prepare(self, progress: ProgressCallback | None) -> None:
        if self.config.demos is None or self.problem.source_policy is not None:
            return
        demonstrations, env = self.problem.get_demonstrations(), self.problem.env
        with defer_interrupt():
            clone = clone_behavior(
                demonstrations, self.config.algorithm.actor_architecture, self.config.seed
            )
            metadata = {"task": self.config.names.task}
            self.run.write(
                EXPERT_FILE, export_policy(clone, env.make_eval_env(Role.TARGET), metadata)
            )
        self.problem = dataclasses.replace(
            self.problem, source_policy=self.run.read_policy(EXPERT_FILE)
        )

    def get_initial_policy(self) -> Policy | None:
        return self.problem.source_policy

    def get_training_demonstrations(self) -> Demonstrations | None:
        return None if self.config.demos is None else self.problem.get_demonstrations()


def create_training(
    robot: RobotLike, out: PathLike | None, options: OptionValues
) -> SingleRobotJob:
    """Validates the arguments of `rjax train`, and creates its run directory."""
    config = SingleRobotConfig.resolve(options)
    env = make_robot_env(robot, config.env)
    check_training_memory(config, env)
    demonstrations = read_optional_demonstrations(config.demos, env)
    config.algorithm.validate(env.observation_size, env.action_size, demonstrations)
    files = {DEMOS_FILE: serialize_demonstrations(demonstrations)} if demonstrations else {}
    return SingleRobotJob(create_single_robot_run(env, config, out, files))


def read_optional_demonstrations(name: str | None, env: Environment) -> Demonstrations | None:
    """Reads `--demos`, if it is given, for the source robot of `env`."""
    return None if name is None else read_demonstrations(name, env.make_eval_env(Role.SOURCE))
