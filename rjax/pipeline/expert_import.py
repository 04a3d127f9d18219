"""Imports the source policy of a transfer, in the architecture that the options ask for."""

import dataclasses
from typing import Any

from rjax.envs.environment import Environment
from rjax.networks.architecture import Architecture
from rjax.networks.policy import Policy
from rjax.policy_io.importing import ImportedPolicy
from rjax.policy_io.source import PolicySource
from rjax.runs.transfer_config import TransferConfig
from rjax.utils.interrupts import defer_interrupt

_QUICK_CHECK_EPISODE_COUNT = 4  # enough to accept a policy that rjax exported


@dataclasses.dataclass(frozen=True)
class Expert:
    """A trainable source policy, its `expert.onnx`, and the config with the import's budget."""

    policy: Policy
    file_contents: bytes
    config: TransferConfig


def import_expert(
    source: PolicySource,
    env: Environment,
    config: TransferConfig,
    *,
    compares_with_zero_actions: bool,
) -> Expert:
    """Checks `source` in the source's single-robot `env`, and copies, widens or distills it."""
    options = _get_actor_options(config)
    if "activation" in options:
        source = dataclasses.replace(source, activation=options["activation"])
    with defer_interrupt():
        quick_count = min(config.episode_count, _QUICK_CHECK_EPISODE_COUNT)
        imported = ImportedPolicy.load(source, env, config.episode_count, config.seed, quick_count)
        if compares_with_zero_actions:
            imported.check_score(config.names.task, config.episode_count, config.needs_expert)
        if not config.method.starts_from_expert or config.has_graph_network:
            options = {}  # They describe a new actor.
        architecture, notes = _select_architecture(imported, options, config.algorithm.hidden_size)
        config = config.with_import(imported.needs_distillation(architecture))
        policy = imported.build_expert(architecture, config.import_step_count)
        file_contents = imported.serialize_expert(policy, config.names.task)
    return Expert(policy, file_contents, dataclasses.replace(config, notes=[*config.notes, *notes]))


def _get_actor_options(config: TransferConfig) -> dict[str, Any]:
    """Returns the options of the actor that differ from their defaults, which are for new ones."""
    values, defaults = config.option_values, config.default_options
    names = ("width", "hidden_sizes", "activation", "layer_norm")
    return {name: values[name] for name in names if values.get(name) not in (None, defaults[name])}


def _select_architecture(
    imported: ImportedPolicy, options: dict[str, Any], hidden_size: int
) -> tuple[Architecture, list[str]]:
    """Returns the expert's architecture, and a note if `--width` cannot apply to it.

    `--width` alone never replaces the user's weights.
    """
    architecture = imported.get_architecture(hidden_size).override(
        options.get("hidden_sizes"), options.get("activation"), options.get("layer_norm")
    )
    if imported.copy is None or "width" not in options or "hidden_sizes" in options:
        return architecture, []
    resized = Architecture((hidden_size,) * len(architecture.hidden_sizes), architecture.activation)
    if imported.needs_distillation(architecture) or not imported.needs_distillation(resized):
        return resized, []
    return architecture, [
        f"network: the inherited actor keeps its {architecture}, since --width {hidden_size} "
        "would change its actions. --hidden-sizes distills it into another size."
    ]
