"""Random network distillation (Burda et al., 2019), as a bonus for any neural algorithm.

A predictor learns to copy a fixed random network. Its error is large on observations that it has
seldom seen, and is added to the reward. Without that, ppo and dqn seldom open this lock.
For dqn, returns over several steps would blame a right digit for the random slips that follow it.

surefoot train examples/curiosity.py:CuriousPPO examples/curiosity.py:Lock
surefoot train examples/curiosity.py:CuriousDQN examples/curiosity.py:Lock --set n_steps=1
"""

from dataclasses import replace

import gymnasium as gym
import jax
import jax.numpy as jnp

import surefoot as sf
from surefoot import kit

ADAM = kit.Adam()
PLAIN = {"activation": "tanh", "memory": "none", "layers": None, "layer_norm": False, "dropout": 0}


class Curiosity:
    curiosity: kit.Rate = kit.setting(kit.Schedule(start=0.1, end=0), "The bonus's weight.")
    predictor_rate: kit.Positive = kit.setting(1e-3, "The predictor's step size.")

    def init(self, setup, key):
        key, *keys = jax.random.split(key, 3)
        state = super().init(setup, key)
        plain = setup.network.model_copy(update=PLAIN)
        fixed, predictor = (kit.Torso(setup.spaces, plain, "curiosity", key) for key in keys)
        own = {"fixed": fixed, "predictor": predictor, "adam": ADAM.init(predictor)}
        return replace(state, extras=state.extras | own)  # These are saved with the run.

    def update(self, state, batch, key, clock):
        own, arrived = state.extras, replace(batch, seen=batch.next_seen)

        def loss(predictor):
            errors = ((arrived.unroll(predictor) - arrived.unroll(own["fixed"])) ** 2).mean(-1)
            return batch.mean(errors), errors

        (error, errors), gradient = jax.value_and_grad(loss, has_aux=True)(own["predictor"])
        predictor, adam = ADAM.step(own["predictor"], gradient, own["adam"], self.predictor_rate)
        bonus = clock.read(self.curiosity) * (jnp.sqrt(errors / (error + 1e-8)) - 1)
        state = replace(state, extras=own | {"predictor": predictor, "adam": adam})
        update = super().update(state, replace(batch, reward=batch.reward + bonus), key, clock)
        return replace(update, statistics=update.statistics | {"surprise": error})


class CuriousPPO(Curiosity, sf.PPO):
    pass


class CuriousDQN(Curiosity, sf.DQN):
    pass


class Lock(gym.Env):
    """Pays 1 for a code of twenty digits. A wrong digit starts the code again."""

    CODE = (2, 0, 3, 1, 1, 2, 0, 3, 3, 1, 0, 2, 1, 3, 0, 0, 2, 1, 3, 2)
    observation_space, action_space = gym.spaces.Discrete(len(CODE) + 1), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.right = self.tries = 0
        return 0, {}

    def step(self, digit):
        self.right = self.right + 1 if digit == self.CODE[self.right] else 0
        self.tries += 1
        is_open = self.right == len(self.CODE)
        return self.right, float(is_open), is_open, self.tries == 60, {}
