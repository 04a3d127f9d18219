"""The stages shared by the commands that train one policy: `train`, `transfer` and `fuse`."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence

from rjax.envs.environment import Environment
from rjax.errors import TrainingError
from rjax.imitation.demonstrations import Demonstrations
from rjax.morphology.model.role import Role
from rjax.networks.policy import Policy
from rjax.pipeline.job import Evaluation, Job, write_results
from rjax.pipeline.problem import Problem
from rjax.pipeline.resume import ProgressCallback, run_resumable
from rjax.pipeline.training_process import TrainingProcess
from rjax.pipeline.velocity.outputs import (
    DEPLOY_FILE,
    SPEC_FILE,
    build_locomotion_table,
    draw_trials,
    format_deployment_files,
    is_original_better,
)
from rjax.pipeline.velocity.trials import SELECTION_SEED_OFFSET, Trials, run_trials
from rjax.policy_transfer.policy_mapping import map_policy_to_target
from rjax.reporting.charts import plot_line
from rjax.reporting.html import Figures, make_svg_url, make_webp_url
from rjax.reporting.rendering import build_episode_scenes, render_animations
from rjax.rollouts.evaluation import EpisodeBatch
from rjax.rollouts.task_outputs import describe_non_finite_output
from rjax.runs.run_directory import FAILURE_FILE, POLICY_FILE, REPORT_FILE, Summary
from rjax.runs.training_config import PolicyTrainingConfig
from rjax.tasks.velocity import Velocity
from rjax.training.state import TrainState
from rjax.training.step import init_train_state


@dataclasses.dataclass(frozen=True)
class TrainingEvaluation(Evaluation):
    """Adds the episodes of the source policy on each robot, where the run has them."""

    source_episodes: EpisodeBatch | None = None
    zero_shot_episodes: EpisodeBatch | None = None
    trials: Mapping[str, Trials] = dataclasses.field(default_factory=dict)  # of `velocity`


class PolicyTrainingJob[C: PolicyTrainingConfig](Job[C, TrainingEvaluation]):
    """Trains a policy, and exports it or the initial policy, whichever scores higher."""

    output_files = (POLICY_FILE, SPEC_FILE, DEPLOY_FILE, REPORT_FILE)

    @property
    def training_env(self) -> Environment:
        return self.problem.target_env

    @abc.abstractmethod
    def get_initial_policy(self) -> Policy | None:
        """Returns the policy for `training_env` to start from, or `None` for random weights."""

    def get_training_demonstrations(self) -> Demonstrations | None:
        """Returns the demonstrations for `training_env` that the loss uses, if any."""
        return None

    def make_initial_state(self) -> TrainState:
        """Returns the state before training, which is also the template of the checkpoints."""
        demonstrations = self.get_training_demonstrations()
        with self.training_env.use_device():
            policy = self.get_initial_policy()
            return init_train_state(
                self.training_env, self.config.train_config, policy, demonstrations
            )

    def restore_state(self) -> TrainState:
        """Returns the state of the last intact checkpoint, or else the initial state."""
        initial_state = self.make_initial_state()
        return self.run.checkpoints.restore_latest(initial_state) or initial_state

    def train(self, progress: ProgressCallback | None) -> None:
        (error,) = _train_batch([self], progress, min_run_count=1)
        if error:
            raise error

    def load_policy(self) -> Policy:
        """Returns the exported policy or, for an unfinished run, that of the last checkpoint."""
        if not self.run.has_file(POLICY_FILE) and self.run.checkpoints.list_numbers():
            state = self.run.checkpoints.restore_latest(self.make_initial_state())
            if state is not None:
                return map_policy_to_target(self.training_env, state.policy)
        return super().load_policy()

    def write_policy(self, policy: Policy, **metadata: str) -> None:
        if isinstance(self.problem.env.task, Velocity):
            files = format_deployment_files(self.problem.env.morph.target.robot)
            for name, text in files.items():
                self.run.write(name, text)
            metadata["policy_spec"] = files[SPEC_FILE]
        super().write_policy(policy, **metadata)

    @property
    def may_keep_expert(self) -> bool:
        return self.problem.source_policy is not None

    def evaluate(self) -> TrainingEvaluation:
        """Exports the source policy instead if training has not improved on it, and then scores.

        The scores come from other episodes than the selection, so that it does not bias them.
        """
        problem, episode_count, seed = self.problem, self.config.episode_count, self.config.seed
        keeps_expert = self.may_keep_expert and self._is_expert_better()
        if keeps_expert:
            self.write_policy(problem.zero_shot_policy)
        episodes = self.sample_episodes()
        summary = self.make_summary(episodes) | {"kept_expert": keeps_expert}
        source_episodes = zero_shot_episodes = None
        if problem.source_policy is not None:
            zero_shot_episodes = _evaluate_source_policy(problem, Role.TARGET, episode_count, seed)
            summary["zero_shot_score"] = zero_shot_episodes.score
            if problem.has_two_robots:
                source_episodes = _evaluate_source_policy(problem, Role.SOURCE, episode_count, seed)
                summary["source_score"] = source_episodes.score
        trials = self._run_all_trials() if isinstance(problem.env.task, Velocity) else {}
        if trials:
            summary["locomotion"] = {key: each.summarize() for key, each in trials.items()}
        return TrainingEvaluation(summary, episodes, source_episodes, zero_shot_episodes, trials)

    def build_table(self, summary: Summary) -> list[dict[str, str]]:
        return build_locomotion_table(summary["locomotion"]) if "locomotion" in summary else []

    def make_summary(self, target_episodes: EpisodeBatch) -> Summary:
        step_count = self.config.preparation_step_count + self.config.planned_step_count
        return super().make_summary(target_episodes) | {"env_steps": step_count}

    def get_score_labels(self) -> dict[str, str]:
        return {
            "zero_shot_score": "before: the initial policy",
            "target_score": "after: policy on the target",
        }

    def get_remarks(self, summary: Summary) -> list[str]:
        remarks = []
        if summary["kept_expert"]:
            remarks.append(
                "Training did not improve on the initial policy, so that one is exported."
            )
        if summary["diverged"]:
            remarks.append(f"{summary['diverged']:,} simulations diverged, and were reset.")
        return remarks

    def draw_figures(self, evaluation: TrainingEvaluation) -> dict[str, Figures]:
        sections = (
            draw_trials(evaluation.trials)
            if evaluation.trials
            else {"Episodes": self._draw_episodes(evaluation)}
        )
        return sections | {"Training": self._plot_scores(evaluation)}

    def _is_expert_better(self) -> bool:
        problem, seed = self.problem, self.config.seed + SELECTION_SEED_OFFSET
        if isinstance(problem.env.task, Velocity):
            env = problem.env.make_eval_env(Role.TARGET)
            original = run_trials(env, problem.zero_shot_policy, seed)
            return is_original_better(original, run_trials(env, self.load_policy(), seed))
        zero_shot_episodes = _evaluate_source_policy(
            problem, Role.TARGET, self.config.episode_count, seed
        )
        return zero_shot_episodes.score > self.sample_episodes(seed=seed).score

    def _run_all_trials(self) -> dict[str, Trials]:
        problem, policies = self.problem, {}
        if problem.source_policy is not None:
            if problem.has_two_robots:
                policies["source"] = Role.SOURCE, problem.source_policy
            policies["zero_shot"] = Role.TARGET, problem.zero_shot_policy
        policies["target"] = Role.TARGET, self.load_policy()
        return {
            key: run_trials(problem.env.make_eval_env(role), policy, self.config.seed)
            for key, (role, policy) in policies.items()
        }

    def _draw_episodes(self, evaluation: TrainingEvaluation) -> Figures:
        """Animates the episode with the median return behind each score."""
        env, scenes = self.problem.env, {}
        for caption, episodes, role in (
            ("The expert on the source", evaluation.source_episodes, Role.SOURCE),
            ("Before: the expert on the target", evaluation.zero_shot_episodes, Role.TARGET),
            ("After: the final policy on the target", evaluation.target_episodes, Role.TARGET),
        ):
            if episodes is not None:
                structure = env.morph.embeddings[role].robot.structure
                period = env.make_eval_env(role).period
                scenes[caption] = build_episode_scenes(
                    structure, episodes, episodes.median_index, period
                )
        return {
            caption: make_webp_url(frames) for caption, frames in render_animations(scenes).items()
        }

    def _plot_scores(self, evaluation: TrainingEvaluation) -> Figures:
        if not (rows := self.run.read_metrics()):
            return {}
        reference_lines = {"final policy on the target": evaluation.target_episodes.score}
        if evaluation.source_episodes is not None:
            reference_lines["expert on the source"] = evaluation.source_episodes.score
        steps, scores = [row["steps"] for row in rows], [row["score"] for row in rows]
        chart = plot_line(steps, scores, "steps", "score", reference_lines)
        return {"Score in training, with exploration noise": make_svg_url(chart)}


@functools.lru_cache(maxsize=128)  # Cells of a sweep share their problem, and so these episodes.
def _evaluate_source_policy(
    problem: Problem, role: Role, episode_count: int, seed: int
) -> EpisodeBatch:
    policy = problem.get_source_policy() if role == Role.SOURCE else problem.zero_shot_policy
    return problem.evaluate(policy, role, episode_count, seed)


def complete_batch[J: PolicyTrainingJob](
    jobs: Sequence[J], progress: ProgressCallback | None, min_run_count: int = 1
) -> Iterator[J]:
    """Trains `jobs` as one compiled program, and yields each when it has ended.

    A job whose training diverges gets a `diverged.txt` instead of results, and stops no other.
    """
    with contextlib.ExitStack() as locks:
        for job in jobs:
            locks.enter_context(job.run.lock())
            job.prepare(progress)
        for job, error in zip(jobs, _train_batch(jobs, progress, min_run_count), strict=True):
            if error is None:
                write_results(job)
            yield job


def _train_batch(
    jobs: Sequence[PolicyTrainingJob], progress: ProgressCallback | None, min_run_count: int
) -> list[TrainingError | None]:
    """Trains `jobs` and exports their policies. Returns the error of each, if it had one."""
    runs = [job.run for job in jobs]

    def restore_state(index: int) -> TrainState:
        job = jobs[index]
        state = job.restore_state()
        if index == 0:  # A network that cannot be exported must fail before it is trained.
            job.serialize_policy(map_policy_to_target(job.training_env, state.policy), {})
        return state

    process = TrainingProcess(jobs[0].training_env, runs, restore_state, min_run_count)
    run_resumable(process, runs, progress)
    errors: list[TrainingError | None] = []
    for index, job in enumerate(jobs):
        try:
            _export_state(job, process.get_state(index))
            errors.append(None)
        except TrainingError as error:
            job.run.write(FAILURE_FILE, f"{error}\n")
            errors.append(error)
    return errors


def _export_state(job: PolicyTrainingJob, state: TrainState) -> None:
    step_count = int(state.iteration) * job.config.batch_size
    if state.non_finite_outputs.any():
        raise TrainingError(
            f"{describe_non_finite_output(state.non_finite_outputs)} after step {step_count:,}. "
            "The checkpoints are from before it. Correct the task, and start a new run."
        )
    if not state.is_finite:
        raise TrainingError(
            f"an update gave NaN after step {step_count:,}. "
            "The checkpoints are from before it. Start a new run with a lower --lr."
        )
    job.write_policy(map_policy_to_target(job.training_env, state.policy))
