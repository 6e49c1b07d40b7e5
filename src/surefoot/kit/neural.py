"""What the algorithms with a network share: their optimiser, and their exploration noise."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.core.config.schedules import Clock
from surefoot.core.config.settings import Count, NonNegative, setting
from surefoot.core.errors import InputError
from surefoot.envs.spaces.arrays import Action, Memory, Seen
from surefoot.kit.algorithm import Algorithm, Decision
from surefoot.kit.maths.distributions import Distribution
from surefoot.kit.optimiser import Adam, Method

_ADAMW_DECAY = 0.01
_NOISE = "held_noise"


class NeuralAlgorithm(Algorithm):
    """The base of algorithms with networks: `optimiser` steps them, and `explore` draws actions."""

    adam_epsilon: ClassVar[float] = 1e-8
    """The `epsilon` of its `optimiser`."""
    adam_momentum: ClassVar[float] = 0.9
    """The `momentum` of its `optimiser`."""

    optimizer: Method = setting("adam", "How gradients become steps.")
    weight_decay: NonNegative | None = setting(
        None, f"Shrinks weights toward 0. Unset: {_ADAMW_DECAY} with `adamw`, and otherwise 0."
    )
    noise_steps: Count = setting(1, "Noise on Box actions lasts about this many steps.")

    @property
    def optimiser(self) -> Adam:
        """The optimiser that its settings describe, with their `max_grad_norm` if there is one."""
        method, decay = self._shared("optimizer"), self._shared("weight_decay")
        if decay is None:
            decay = _ADAMW_DECAY if method == "adamw" else 0.0
        limit = getattr(self, "max_grad_norm", None)
        return Adam(limit, self.adam_epsilon, method, decay, self.adam_momentum)

    def _shared(self, name: str) -> Any:
        """A subclass that declares the name with another type means something of its own by it."""
        ours, theirs = NeuralAlgorithm.model_fields[name], type(self).model_fields.get(name)
        if theirs and theirs.annotation == ours.annotation and theirs.metadata == ours.metadata:
            return getattr(self, name)
        return ours.default

    def blank_memory(self, policy: Any) -> Memory:
        if self._shared("noise_steps") == 1:
            return policy.blank_memory()
        if not (n_reals := policy.actor.head.n_reals if hasattr(policy, "actor") else 0):
            raise InputError("noise_steps is for Box actions, and this env has none. Remove it.")
        return policy.blank_memory() | {_NOISE: jnp.zeros(n_reals, jnp.float32)}

    def act(self, policy: Any, memory: Memory, seen: Seen, key: Array, clock: Clock) -> Decision:
        outputs, next_memory = policy.step(seen, memory)
        action, noise = self.explore(outputs.distribution, memory, seen, key)
        extras = {"log_prob": outputs.distribution.log_prob(action)}
        return Decision(action, next_memory | noise, extras)

    def explore(
        self, distribution: Distribution, memory: Memory, seen: Seen, key: Array
    ) -> tuple[Action, Memory]:
        """A draw for each of `[B]` envs, and the noise to add to the next memory.

        Its noise is ε = ρ ε_before + √(1 - ρ²) z, with ρ = 1 - 1 / `noise_steps`. Each ε is still
        a standard normal, so any one step's action has the given distribution.
        """
        action = distribution.sample(key)
        if self._shared("noise_steps") == 1:
            return action, {}
        fresh = jax.random.normal(jax.random.fold_in(key, 1), action.reals.shape, jnp.float32)
        kept = 1 - 1 / self.noise_steps
        held = kept * memory[_NOISE] + math.sqrt(1 - kept**2) * fresh
        noise = jnp.where(seen.first[:, None], fresh, held)
        reals = distribution.mean + jnp.exp(distribution.log_std) * noise
        return Action(action.choices, reals), {_NOISE: noise}

    def random_reals(self, noise: Memory, key: Array, shape: tuple[int, ...]) -> Array:
        """Draws of this `shape`, uniform from -1 to 1, that last as `explore`'s `noise` does."""
        if noise:
            return jax.lax.erf(noise[_NOISE] / math.sqrt(2))
        return jax.random.uniform(key, shape, jnp.float32, -1, 1)
