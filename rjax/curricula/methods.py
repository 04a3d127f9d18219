"""The transfer methods, by the name that `--method` takes."""

import dataclasses
import enum

from rjax.curricula.adaptive import AdaptiveCurriculum
from rjax.curricula.auxiliary import AuxiliaryLearner, NoAuxiliaryLearner
from rjax.curricula.base import Curriculum
from rjax.curricula.constant import TargetOnlyCurriculum, UniformCurriculum
from rjax.curricula.fixed import FixedCurriculum
from rjax.curricula.state_imitation import IrlLearner, SoilLearner
from rjax.options import OptionValues


class Initialization(enum.Enum):
    """The origin of the policy that training starts from."""

    EXPERT = enum.auto()  # the source's expert
    RANDOM = enum.auto()
    CLONE = enum.auto()  # behavior cloning of the source's demonstrations


@dataclasses.dataclass(frozen=True)
class Method:
    """A combination of a curriculum, an initial policy and an auxiliary learner.

    Attributes:
        trains: Whether reinforcement learning follows the initialization.
        defaults: The defaults of algorithm options that this method overrides, by public name.
    """

    curriculum: type[Curriculum]
    initialization: Initialization
    auxiliary: type[AuxiliaryLearner] = NoAuxiliaryLearner
    trains: bool = True
    defaults: OptionValues = dataclasses.field(default_factory=dict, hash=False)

    @property
    def option_groups(self) -> tuple[type[Curriculum], type[AuxiliaryLearner]]:
        """The classes that declare the options of this method."""
        return self.curriculum, self.auxiliary

    @property
    def starts_from_expert(self) -> bool:
        return self.initialization is Initialization.EXPERT

    @property
    def uses_demonstrations(self) -> bool:
        """Whether the method requires demonstrations on the source."""
        is_cloned = self.initialization is Initialization.CLONE
        return is_cloned or self.auxiliary is not NoAuxiliaryLearner

    @property
    def uses_demonstrated_actions(self) -> bool:
        """Whether it may read the actions of any demonstrations, or only their observations."""
        return self.auxiliary.uses_demonstrated_actions

    @property
    def uses_intermediate_robots(self) -> bool:
        return self.curriculum.uses_intermediate_robots


METHODS: dict[str, Method] = {
    "finetune": Method(TargetOnlyCurriculum, Initialization.EXPERT),
    "scratch": Method(TargetOnlyCurriculum, Initialization.RANDOM),
    "uniform": Method(UniformCurriculum, Initialization.EXPERT),
    "evolve": Method(AdaptiveCurriculum, Initialization.EXPERT),
    "fixed": Method(FixedCurriculum, Initialization.EXPERT),
    "bc": Method(TargetOnlyCurriculum, Initialization.CLONE, trains=False),
    "dapg": Method(TargetOnlyCurriculum, Initialization.CLONE),
    "soil": Method(
        TargetOnlyCurriculum,
        Initialization.RANDOM,
        auxiliary=SoilLearner,
        defaults={"demo_weight": 0.3, "demo_half_life": 1e6},
    ),
    "irl": Method(TargetOnlyCurriculum, Initialization.RANDOM, auxiliary=IrlLearner),
}
