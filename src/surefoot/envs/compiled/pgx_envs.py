"""pgx's games for one player, as `JaxEnv`s."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from surefoot.core.config.mistakes import suggest
from surefoot.core.errors import InputError, import_package
from surefoot.envs.compiled.adapters import like
from surefoot.envs.compiled.protocol import JaxEnv, JaxStep
from surefoot.envs.spaces.observations import MASK_KEY


def make(name: str, kwargs: Mapping[str, Any]) -> "PgxAdapter":
    """The env `pgx/name`. The arguments go to its constructor."""
    pgx = import_package("pgx", f"The env pgx/{name}")
    if name not in pgx.available_envs():
        raise InputError(f"pgx has no env '{name}'. {suggest(name, pgx.available_envs())}")
    env = pgx.make(name)
    try:
        return PgxAdapter(type(env)(**kwargs) if kwargs else env)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot make pgx/{name} with env.kwargs: {error!s:.300}.") from None


class PgxAdapter(JaxEnv):
    """A pgx game, whose legal actions are the mask."""

    def __init__(self, env: Any) -> None:
        if env.num_players != 1:
            raise InputError(
                f"The pgx game {env.id} has {env.num_players} players. Only games for one can be "
                "trained on, such as 2048 and minatar-breakout."
            )
        self.env = env
        shapes = jax.eval_shape(lambda: env.init(jax.random.key(0)))
        low, high = (0, 1) if shapes.observation.dtype == bool else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, shapes.observation.shape, np.float32)
        self.action_space = spaces.Discrete(len(shapes.legal_action_mask))

    def reset(self, key: Array) -> JaxStep:
        state = self.env.init(key)
        return self._show(like(state, jax.eval_shape(self.env.step, state, jnp.int32(0), key)))

    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        return self._show(like(self.env.step(state, jnp.int32(action), key), state))

    def _show(self, state: Any) -> JaxStep:
        outcome = state.rewards[0], state.terminated, state.truncated
        observation = state.observation.astype(jnp.float32)
        return JaxStep(state, observation, *outcome, info={MASK_KEY: state.legal_action_mask})


adapt = PgxAdapter
