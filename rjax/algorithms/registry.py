"""The algorithms, by the name that `--learner` takes."""

from rjax.algorithms.base import Algorithm
from rjax.algorithms.ddpg import DDPG
from rjax.algorithms.npg import NPG
from rjax.algorithms.ppo import PPO
from rjax.algorithms.sac import SAC
from rjax.algorithms.td3 import TD3

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ddpg": DDPG,
    "npg": NPG,
    "ppo": PPO,
    "sac": SAC,
    "td3": TD3,
}
