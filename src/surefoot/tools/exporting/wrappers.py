"""The env's wrappers as JAX functions, so that an export speaks to the env itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import jax.numpy as jnp

from surefoot.core.errors import InputError
from surefoot.core.naming.classes import short_name
from surefoot.envs.compatibility.reading import Transition
from surefoot.envs.spaces.actions.proposals import PROPOSAL_KEY
from surefoot.envs.spaces.nesting import without_text
from surefoot.envs.wrappers.base import Change, PureWrapper
from surefoot.envs.wrappers.chain import BUILT_IN_WRAPPERS, as_built_in, wrapper_chain
from surefoot.envs.wrappers.discretising import DiscretiseActions
from surefoot.policy.policy import Policy
from surefoot.policy.trained import Trained
from surefoot.policy.wrapped import acting_wrappers
from surefoot.tools.exporting.padded import PaddedInputs

_REMEDY = (
    'To export the policy alone, and apply its wrappers yourself, pass --set "wrappers=[]" '
    "(config={'wrappers': []})."
)


@dataclass(frozen=True)
class Wrappers:
    """The spaces that a file takes and gives, and the changes between them and the policy's."""

    inputs: PaddedInputs
    action_space: gym.Space
    entries: Sequence[dict[str, Any]] = ()  # As in `env.wrappers`.
    on_observations: Sequence[Change] = ()
    on_actions: Sequence[Change] = ()

    @property
    def observation_space(self) -> gym.Space:
        """That of the file's inputs."""
        return self.inputs.fixed_space

    def observation(self, observation: Any) -> Any:
        """What the policy sees of one of the env's observations."""
        observation = self.inputs.as_tables(observation)
        for change in self.on_observations:
            observation = change(observation)
        return observation

    def action(self, action: Any) -> Any:
        """What the env gets for one of the policy's actions."""
        for change in reversed(self.on_actions):
            action = change(action)
        return action

    def play(self, policy: Policy, observation: Any, proposal: Any) -> Any:
        """The policy's action through the real wrappers, to hold a file against."""
        env = _FixedObservationEnv(
            self.inputs.space, self.action_space, self.inputs.as_observation(observation)
        )
        wrapped = wrapper_chain(self.entries)(env)
        policy.reset()
        wrapped.step(policy.act(wrapped.reset()[0], info={PROPOSAL_KEY: proposal}))
        return env.action


class _FixedObservationEnv(gym.Env):
    """An env that always shows one observation, and keeps the action that it gets."""

    def __init__(self, observations: gym.Space, actions: gym.Space, shown: Any = None) -> None:
        self.observation_space, self.action_space, self._shown = observations, actions, shown

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._shown, {}

    def step(self, action: Any) -> Transition:
        self.action = action
        return self._shown, 0.0, False, False, {}


def wrappers_of(trained: Trained) -> Wrappers:
    """All that a policy was trained behind. It raises if a file cannot hold one of them."""
    entries, spaces = acting_wrappers(trained), trained.bound.spaces
    if not entries:
        return Wrappers(
            PaddedInputs(spaces.observation.space, spaces.max_rows), spaces.action.space
        )
    known = [
        name
        for name, cls in BUILT_IN_WRAPPERS.items()
        if issubclass(cls, PureWrapper | DiscretiseActions)
    ]
    if missing := [entry["type"] for entry in entries if entry["type"] not in known]:
        raise InputError(
            f"The policy was trained behind the wrapper '{short_name(missing[0])}', which an "
            f"export cannot include, so the file would not fit the env itself. {_REMEDY}"
        )
    if trained.env_spaces is None:
        raise InputError(
            f"The policy was trained behind the wrapper '{entries[0]['type']}', which an export "
            f"cannot include, since the env's own spaces were not recorded. {_REMEDY}"
        )
    on_observations, on_actions = list[Change](), list[Change]()
    for index, entry in enumerate(entries):
        inner = wrapper_chain(entries[:index])(_FixedObservationEnv(*trained.env_spaces))
        wrapper = as_built_in(entry)
        if isinstance(wrapper, PureWrapper):
            on_observations.append(wrapper.fitted(inner.observation_space, jnp)[0])
        elif isinstance(wrapper, DiscretiseActions):
            on_actions.append(wrapper.fitted(inner.action_space, jnp)[0])
    observation_space, action_space = trained.env_spaces
    inputs = PaddedInputs(without_text(observation_space), spaces.max_rows)
    return Wrappers(inputs, action_space, entries, on_observations, on_actions)
