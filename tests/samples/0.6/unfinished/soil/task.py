import jax

import rjax


class Cruise(rjax.Task):
    horizon, period, reads = 20, 0.04, ()

    def start(self, robot, key):
        return robot.qpos0, jax.random.normal(key, (1,)) / 10, None

    def observe(self, robot, sim, memory):
        return sim.qvel

    def judge(self, robot, before, ctrl, after, memory):
        return rjax.Verdict(1 - (after.qvel[0] - 1) ** 2, headway=after.qvel[0])
