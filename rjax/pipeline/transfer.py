"""`rjax transfer`: trains the source's policy along the path to the target."""

import dataclasses
import json
import shutil

import jax
import numpy as np

from rjax.curricula.methods import Initialization
from rjax.curricula.routes import ROUTE_FINDERS
from rjax.envs.environment import Environment
from rjax.imitation.cloning import clone_behavior
from rjax.imitation.demonstrations import (
    Demonstrations,
    collect_demonstrations,
    map_demonstrations_to_target,
)
from rjax.imitation.distillation import distill_policy
from rjax.morphology.model.role import Role
from rjax.networks.policy import Policy
from rjax.pipeline.job import complete_job
from rjax.pipeline.path_figures import draw_path, draw_path_episodes, plot_source_policy_scores
from rjax.pipeline.problem import Problem, load_pair_problem
from rjax.pipeline.resume import ProgressCallback
from rjax.pipeline.single_robot import SingleRobotJob
from rjax.pipeline.training_job import PolicyTrainingJob, TrainingEvaluation
from rjax.pipeline.velocity.calibration import CALIBRATION_FILE, calibrate_gait, format_calibration
from rjax.pipeline.velocity.trials import CALIBRATION_SEED_OFFSET, run_trials
from rjax.policy_io.demonstration_files import serialize_demonstrations
from rjax.policy_io.metadata import read_policy_metadata
from rjax.reporting.charts import plot_line
from rjax.reporting.html import Figures, make_svg_url
from rjax.reporting.joint_table import build_joint_rows
from rjax.reporting.run_report import RunReport
from rjax.rollouts.evaluation import EpisodeBatch
from rjax.runs.output_directory import CONFIG_FILE
from rjax.runs.run_directory import (
    DEMOS_FILE,
    EXPERT_FILE,
    ROUTE_FILE,
    TARGET_FILE,
    Summary,
    create_run_directory,
)
from rjax.runs.transfer_config import TransferConfig
from rjax.tasks.velocity import Velocity
from rjax.training.step import init_train_state
from rjax.utils.interrupts import defer_interrupt
from rjax.utils.paths import BUILTIN_EXPERTS

_EXPERT_RUN_DIRECTORY = "expert"


class TransferJob(PolicyTrainingJob[TransferConfig]):
    """Cells of a sweep share their work by assigning one `problem` to all of their jobs."""

    config_class = TransferConfig

    def load_problem(self) -> Problem:
        return load_pair_problem(self.run)

    @property
    def training_env(self) -> Environment:
        uses_union = self.config.method.uses_intermediate_robots
        return self.problem.env if uses_union else self.problem.target_env

    def prepare(self, progress: ProgressCallback | None) -> None:
        if self.config.expert_step_count and not self.run.has_file(EXPERT_FILE):
            expert = complete_job(self.open_expert_job(), progress)
            self.run.write(EXPERT_FILE, expert.policy.read_bytes())
            self.problem = dataclasses.replace(
                self.problem, source_policy=self.run.read_policy(EXPERT_FILE)
            )
        if isinstance(self.problem.env.task, Velocity) and not self.run.has_file(CALIBRATION_FILE):
            self._calibrate_task()
        self.prepare_route()
        if self.config.demo_step_count and not self.run.has_file(DEMOS_FILE):
            self._record_demonstrations(self.config.demo_step_count)
        if self.config.graph_step_count:
            self._distill_graph_policy(self.config.graph_step_count)

    def open_expert_job(self) -> SingleRobotJob:
        """Returns the nested run that trains the source's expert, and creates it if necessary."""
        path = self.run.path / _EXPERT_RUN_DIRECTORY
        if (path / CONFIG_FILE).exists():
            return SingleRobotJob.open(path)
        shutil.rmtree(path, ignore_errors=True)  # A crash may have left it incomplete.
        files = self.run.read_task_files()
        if self.config.demos and self.run.has_file(DEMOS_FILE):
            files[DEMOS_FILE] = (self.run.path / DEMOS_FILE).read_bytes()
        robots = {TARGET_FILE: self.problem.env.morph.source.robot}
        return SingleRobotJob(
            create_run_directory(path, self.config.make_expert_config(), robots, files)
        )

    def prepare_route(self) -> None:
        """Finds the route that `--path` selects, unless the run already has it."""
        morph, route_name = self.problem.env.morph, self.config.route_name
        has_route = morph.path.route is not None and morph.path.route.kind == route_name
        if not self.config.route_step_count or not morph.groups or has_route:
            return
        env = self.problem.env.make_nominal_env()
        with defer_interrupt(), env.use_device():
            find_route = ROUTE_FINDERS[route_name].find_route
            route = find_route(env, self.problem.union_policy, self.config.route_step_count)
        self.run.write(ROUTE_FILE, json.dumps(route.to_json(morph.groups)))
        self.problem = self.load_problem()

    def get_initial_policy(self) -> Policy | None:
        config = self.config
        if config.graph_step_count:  # Only a template: checkpoint 0 has the distilled weights.
            return config.algorithm.init_policy(self.training_env, jax.random.PRNGKey(config.seed))
        match config.method.initialization:
            case Initialization.EXPERT:
                return self._get_training_expert()
            case Initialization.CLONE:
                demonstrations = self.get_training_demonstrations()
                assert demonstrations is not None
                return clone_behavior(
                    demonstrations, config.algorithm.actor_architecture, config.seed
                )
            case Initialization.RANDOM:
                return None

    def get_training_demonstrations(self) -> Demonstrations | None:
        if not self.config.method.uses_demonstrations:
            return None
        return map_demonstrations_to_target(self.problem.env, self.problem.get_demonstrations())

    @property
    def may_keep_expert(self) -> bool:
        """A method that starts from random weights is a baseline, and reports its own result."""
        return self.config.method.starts_from_expert

    def make_summary(self, target_episodes: EpisodeBatch) -> Summary:
        summary, rows = super().make_summary(target_episodes), self.run.read_metrics()
        summary["alpha"] = rows[-1]["alpha"] if rows else 1.0
        if self.config.names.policy is not None:
            metadata = read_policy_metadata(self.run.path / EXPERT_FILE)
            summary["original_score"] = metadata.get("original_score")
        if self.config.expert_step_count:
            expert_summary = self.open_expert_job().run.read_summary()
            assert expert_summary is not None
            summary["env_steps"] += expert_summary["env_steps"] - self.config.expert_step_count
            summary["seconds"] = round(summary["seconds"] + expert_summary["seconds"], 2)
        return summary

    def get_score_labels(self) -> dict[str, str]:
        return {
            "original_score": "your policy on the source",
            "source_score": "expert on the source",
            "zero_shot_score": "before: expert on the target",
            "target_score": "after: policy on the target",
        }

    def draw_figures(self, evaluation: TrainingEvaluation) -> dict[str, Figures]:
        sections, env = super().draw_figures(evaluation), self.problem.env
        if rows := self.run.read_metrics():
            steps, alphas = [row["steps"] for row in rows], [row["alpha"] for row in rows]
            chart = plot_line(steps, alphas, "steps", "α")
            sections["Training"]["Position of the curriculum window"] = make_svg_url(chart)
            if self.problem.source_policy is not None:
                chart_url = plot_source_policy_scores(self.problem)
                sections["Training"]["The expert along the path, before training"] = chart_url
        if env.task.has_success and self.config.method.uses_intermediate_robots:
            path_figures = draw_path_episodes(self.run, env, self.make_initial_state())
        else:
            path_figures = draw_path(env.morph)
        training_figures = sections.pop("Training")
        return sections | {"Path": path_figures, "Training": training_figures}

    def report(self, evaluation: TrainingEvaluation) -> RunReport:
        joint_rows = build_joint_rows(self.problem.env.morph)
        return dataclasses.replace(super().report(evaluation), joint_rows=joint_rows)

    def format_provenance(self) -> str:
        """Prepends the commands that made a source policy which is not built in."""
        command, policy_name = super().format_provenance(), self.config.names.policy
        if policy_name is None or policy_name in BUILTIN_EXPERTS:
            return command
        earlier_command = read_policy_metadata(self.run.path / EXPERT_FILE).get("command")
        return f"{earlier_command} && {command}" if earlier_command else command

    def _get_training_expert(self) -> Policy:
        uses_union = self.config.method.uses_intermediate_robots
        return self.problem.union_policy if uses_union else self.problem.zero_shot_policy

    def _calibrate_task(self) -> None:
        if (policy := self.problem.source_policy) is None:
            return
        env = self.problem.env.make_eval_env(Role.SOURCE)
        trials = run_trials(env, policy, self.config.seed + CALIBRATION_SEED_OFFSET)
        self.run.write(CALIBRATION_FILE, format_calibration(calibrate_gait(trials)))
        self.problem = self.load_problem()

    def _record_demonstrations(self, step_count: int) -> None:
        env, expert = self.problem.env.make_eval_env(Role.SOURCE), self.problem.get_source_policy()
        with defer_interrupt():
            demonstrations = collect_demonstrations(env, expert, step_count, self.config.seed)
        self.run.write(DEMOS_FILE, serialize_demonstrations(demonstrations))
        self.problem = self.load_problem()

    def _distill_graph_policy(self, step_count: int) -> None:
        """Distills the expert into the graph network, and saves that as checkpoint 0."""
        template = self.make_initial_state()
        if self.run.checkpoints.restore_latest(template) is not None:
            return
        env, expert = self.training_env.make_nominal_env(), self._get_training_expert()
        student = template.policy.replace(
            mean=expert.mean, std=expert.std, exploration_scale=expert.get_exploration_scale()
        )
        apply_expert = jax.jit(expert.__call__)
        with defer_interrupt(), env.use_device():
            student = distill_policy(
                env,
                lambda obs, _: np.asarray(apply_expert(obs)),
                step_count,
                student,
                self.config.seed,
                alpha=0,
            )
            state = init_train_state(self.training_env, self.config.train_config, student, None)
            self.run.checkpoints.save(0, state)
