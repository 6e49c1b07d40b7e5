"""The env's wrappers as JAX functions, so that an export speaks to the env itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from surefoot.core.errors import InputError
from surefoot.core.naming.classes import short_name
from surefoot.envs.compatibility.reading import Transition
from surefoot.envs.spaces.actions.proposals import PROPOSAL_KEY
from surefoot.envs.spaces.nesting import without_text
from surefoot.envs.wrappers.chain import BUILT_IN_WRAPPERS, wrapper_chain
from surefoot.policy.policy import Policy
from surefoot.policy.trained import Trained
from surefoot.policy.wrapped import acting_wrappers
from surefoot.tools.exporting.padded import PaddedInputs

_REMEDY = (
    'To export the policy alone, and apply its wrappers yourself, pass --set "wrappers=[]" '
    "(config={'wrappers': []})."
)
Change = Callable[[Any], Any]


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
        env = _Still(self.inputs.space, self.action_space, self.inputs.as_observation(observation))
        wrapped = wrapper_chain(self.entries)(env)
        policy.reset()
        wrapped.step(policy.act(wrapped.reset()[0], info={PROPOSAL_KEY: proposal}))
        return env.action


class _Still(gym.Env):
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
    known = _ON_OBSERVATIONS | _ON_ACTIONS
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
        inner = wrapper_chain(entries[:index])(_Still(*trained.env_spaces))
        given = dict(entry)
        name = given.pop("type")
        arguments = dict(BUILT_IN_WRAPPERS[name].model_validate(given))
        if name in _ON_ACTIONS:
            on_actions.append(_ON_ACTIONS[name](inner.action_space, **arguments))
        else:
            on_observations.append(_ON_OBSERVATIONS[name](inner.observation_space, **arguments))
    observation_space, action_space = trained.env_spaces
    inputs = PaddedInputs(without_text(observation_space), spaces.max_rows)
    return Wrappers(inputs, action_space, entries, on_observations, on_actions)


def _scale(box: Box, low: float, high: float, factor: float | None) -> Change:
    if factor is not None:
        return lambda seen: seen.astype(np.float32) * factor
    first, last = box.low.astype(np.float64), box.high.astype(np.float64)
    gain = ((high - low) / np.where(last > first, last - first, 1)).astype(np.float32)
    return lambda seen: (seen.astype(np.float32) - first.astype(np.float32)) * gain + low


def _keep(space: gym.Space, entries: Sequence[Any]) -> Change:
    if isinstance(space, Dict):
        return lambda seen: {key: value for key, value in seen.items() if key in entries}
    if isinstance(space, Tuple):
        return lambda seen: tuple(seen[index] for index in entries)
    return lambda seen: jnp.stack([seen[..., index] for index in entries], -1)


def _discretise(
    box: Box,
    bins: Sequence[int],
    low: Sequence[float | None],
    high: Sequence[float | None],
    joint: bool,
) -> Change:
    counts = np.broadcast_to(bins, box.low.size)
    edges = np.full((len(counts), counts.max()), np.inf)
    for index, count in enumerate(counts):
        first, last = (
            float(own.flat[index]) if (value := given[index % len(given)]) is None else value
            for given, own in ((low, box.low), (high, box.high))
        )
        edges[index, : count - 1] = [first + (last - first) * n / count for n in range(1, count)]
    # Rounded up, so that each float32 falls in the same bin as it does between the exact edges.
    rounded = edges.astype(np.float32)
    rounded = np.where(rounded < edges, np.nextafter(rounded, np.float32(np.inf)), rounded)

    def cells(seen: Any) -> Any:
        return (seen.astype(np.float32).reshape(-1, 1) >= rounded).astype(np.int32).sum(1)

    return (lambda seen: (cells(seen) * _strides(counts)).sum()) if joint else cells


def _discretise_actions(box: Box, bins: Sequence[int], joint: bool) -> Change:
    counts = np.broadcast_to(bins, box.low.size).astype(np.int32)
    centres = np.zeros((len(counts), counts.max()), box.dtype)
    for index, count in enumerate(counts):
        edges = np.linspace(box.low.flat[index], box.high.flat[index], count + 1)
        centres[index, :count] = (edges[:-1] + edges[1:]) / 2

    def action(choice: Any) -> Any:
        cells = choice // _strides(counts) % counts if joint else choice
        is_chosen = cells[:, None] == np.arange(counts.max(), dtype=np.int32)
        return jnp.where(is_chosen, centres, 0).sum(1).reshape(box.shape)

    return action


def _strides(counts: np.ndarray) -> np.ndarray:
    """What each dimension's bin counts for in a joint number, where the last changes fastest."""
    return (counts.prod() // counts.cumprod()).astype(np.int32)


_ON_OBSERVATIONS: dict[str, Callable[..., Change]] = {
    "scale": _scale,
    "keep": _keep,
    "discretise": _discretise,
}
_ON_ACTIONS: dict[str, Callable[..., Change]] = {"discretise_actions": _discretise_actions}
