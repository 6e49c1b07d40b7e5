"""Running the rule that a policy improves beside its env, so that it sees each state once."""

from contextlib import suppress
from typing import Any

import gymnasium as gym

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.reading import CompatibilityWrapper, Transition, mask_source
from surefoot.envs.compatibility.rules import Rule, with_mask
from surefoot.envs.compatibility.values import step_parts
from surefoot.envs.kinds import layers
from surefoot.envs.spaces.actions.proposals import PROPOSAL_KEY
from surefoot.envs.wrappers.rewards import ActionRepeater, RecordPaid


class Proposing(CompatibilityWrapper):
    """A wrapper that adds a rule's action to each `info`. Replaying an episode restores it."""

    def __init__(self, env: gym.Env, rule: Rule) -> None:
        super().__init__(env, is_strict=False)
        self._rule = rule.with_own_memory()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self._read_start(self._reset_env(seed, options))
        self._rule.begin()
        self._own_mask = mask_source(self.env)
        self._propose(observation, info)
        return observation, {**info, PROPOSAL_KEY: self._proposal}

    def _propose(self, observation: Any, info: dict[str, Any]) -> None:
        shown = with_mask(info, self._own_mask()) if self._own_mask else info
        self._proposal = self._rule.call(observation, shown)

    def step(self, action: Any) -> Transition:
        observation, reward, terminated, truncated, info = step_parts(super().step(action))
        if not (terminated or truncated):
            self._propose(observation, info)
        elif not terminated:
            # This state is valued, but the rule never acts in it, and so may be unable to say.
            with suppress(Exception):
                self._propose(observation, info)
        return observation, reward, terminated, truncated, {**info, PROPOSAL_KEY: self._proposal}


def proposing(env: gym.Env, rule: Rule) -> gym.Env:
    """`env` with a `Proposing` beneath any `env.wrappers`, since a rule knows nothing of those."""
    stack = list(layers(env))
    if any(isinstance(layer, Proposing) for layer in stack):
        return env
    if not any("surefoot_wrappers" in vars(layer) for layer in stack):
        return Proposing(env, rule)
    *_, innermost = (layer for layer in stack if isinstance(layer, RecordPaid))
    outside = stack[: stack.index(innermost)]
    if env.action_space != innermost.action_space or any(map(changes_actions, outside)):
        raise InputError(
            "A policy cannot start as the rule in improve if env.wrappers change or repeat its "
            "actions. Remove that wrapper, or put it in the env's factory and write the rule for "
            "that env."
        )
    innermost.env = Proposing(innermost.env, rule)
    return env


def changes_actions(layer: gym.Env) -> bool:
    """Whether it is a wrapper that changes or repeats actions."""
    return isinstance(layer, gym.ActionWrapper | ActionRepeater)
