"""Two critics of the actions in a batch, for any action space."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from surefoot.core.errors import InputError
from surefoot.envs.spaces.arrays import Action, Seen
from surefoot.kit.maths.arrays import one_hot_each
from surefoot.kit.maths.keys import split_for_init
from surefoot.kit.networks.action_values import QNetwork
from surefoot.kit.networks.continuous import QCritic, QCritics
from surefoot.kit.networks.model import Setup
from surefoot.kit.networks.plans import has_memory


class ActionCritics(eqx.Module):
    """Two Q-functions of the actions in a batch, for any action space. They have no memory."""

    members: tuple[QNetwork, ...] | QCritics
    """One discrete choice gets a value for each option. Any other action is an input."""
    options: tuple[int, ...] = eqx.field(static=True)
    """How many options each discrete choice has."""

    def __init__(self, setup: Setup, key: Array) -> None:
        actions, keys = setup.spaces.action, split_for_init(key)
        self.options = actions.options
        is_one_choice = len(actions.options) == 1 and not actions.n_reals
        network = setup.network if is_one_choice else setup.network.for_critic()
        if has_memory(setup.network) or has_memory(network):
            raise InputError(
                "This algorithm's critics have no memory. Remove it, and stack the last few "
                "observations with the 'frame_stack' wrapper instead; or use bc."
            )
        if is_one_choice:
            self.members = tuple(QNetwork(setup, key, dueling=True, is_critic=True) for key in keys)
        else:
            members = (QCritic(setup, "q", key, 1, None) for key in keys)
            self.members = QCritics(tuple(members))

    def score(self, seen: Seen, action: Action) -> Array:
        """Each critic's Q(s, a), as `[2, T, B]`."""
        chosen = one_hot_each(action.choices, self.options)
        if isinstance(self.members, QCritics):
            states, _ = self.members(seen, {})
            return self.members.score(states, jnp.concatenate([*chosen, action.reals], -1))
        values = (outputs.q_values for outputs, _ in (critic(seen, {}) for critic in self.members))
        return jnp.stack([jnp.where(chosen[0] > 0, q, 0).sum(-1) for q in values])
