"""The sharded trainer."""

from rjax.training.sharding import ShardedTrainer
from rjax.training.step import init_train_state
from tests.support.toy_problem import make_cruise_env, make_train_config


def test_run_steps_donates_state_buffers():
    env = make_cruise_env()
    trainer = ShardedTrainer(env, [init_train_state(env, make_train_config(), None)])
    previous_state = trainer.device_state
    trainer.run_steps()
    assert previous_state.episodes.physics.qpos.is_deleted()
