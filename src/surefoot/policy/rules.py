"""Playing a rule in a pool of envs, where a policy would play."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.reading import Transition, mask_source
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.kinds import layers
from surefoot.envs.pools.pool import Pool
from surefoot.envs.wrappers.rewards import RecordPaid
from surefoot.kit import Spaces


class RulePlayer:
    """What a `PolicyRunner` is for a policy. Each env has its own copy of a rule that remembers."""

    def __init__(self, rule: Rule, pool: Pool) -> None:
        self._rule, self._pool = rule, pool
        self._copies = {0: rule}
        self._shown: dict[int, tuple[Any, Any]] = {}
        self._generators: dict[int, np.random.Generator] = {}
        if rule.function is None:
            self._spaces = Spaces(pool.observation_space, pool.action_space)
            self._decode = self._spaces.action.decoder()

    def reseed(self, env: int, seed: int) -> None:
        self._generators[env] = np.random.default_rng(seed)

    def show(self, env: int, observation: Any, mask: Any, first: bool = True) -> None:
        self._shown[env] = observation, mask
        if first:
            self._copy(env).begin()

    def _copy(self, number: int) -> Rule:
        if number not in self._copies:
            self._copies[number] = self._rule.for_another_agent()
        return self._copies[number]

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        self._shown[env] = observation, mask

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        self.show(env, observation, mask)

    def hold(self, env: int) -> None:
        """An env that sits out keeps showing the same."""

    def act(self, greedy: bool) -> list[Any]:
        """The action of each env that has been started."""
        return [self._choose(env, self._copy(env)) for env in self._shown]

    def _choose(self, env: int, rule: Rule) -> Any:
        observation, mask = self._shown[env]
        if rule.function is not None:
            return rule.choose(observation, self._pool.infos[env], self._pool.action_space, mask)
        allowed = self._spaces.read_mask(observation, mask, is_final=True)
        (action,) = self._decode(*self._spaces.action.draw(self._generators[env], allowed))
        return action


class GameRulePlayer(RulePlayer):
    """Each agent of a game has its own copy of a rule that remembers."""

    def __init__(self, rule: Rule, pool: Any) -> None:
        super().__init__(rule, pool)
        self._rules = [rule.for_another_agent() for _ in range(pool.seats)]
        self._games = pool.games

    def _choose(self, env: int, rule: Rule) -> Any:
        now = self._games[env].now
        if now.turn.agent is None:  # The others have ended the episode already.
            return self._pool.action_space.sample()
        rule = self._rules[now.seat]
        if now.is_first:
            rule.begin()
        return super()._choose(env, rule)


@contextmanager
def beneath_wrappers(rule: Rule, pool: Pool, acts_outside: bool = False) -> Iterator[Rule]:
    """Let a rule drive the env that it was written for, inside a policy's `env.wrappers`.

    They still end its episodes. Gives the rule that must play outside them meanwhile.
    With `acts_outside`, it only looks inside, and its actions pass through them as a policy's do.
    """
    stack = list(layers(pool.first))
    if rule.function is None or not any("surefoot_wrappers" in vars(layer) for layer in stack):
        yield rule
        return
    *_, innermost = (layer for layer in stack if isinstance(layer, RecordPaid))
    own = innermost.env
    outside = stack[: stack.index(innermost)]
    if acts_outside and (
        pool.action_space != own.action_space
        or any(isinstance(x, gym.ActionWrapper) for x in outside)
    ):
        raise InputError(
            "The rule's actions cannot be data for a policy whose env.wrappers change actions. "
            "Remove that wrapper, or put it in the env's factory and write the rule for that env."
        )
    innermost.env = piloted = _Piloted(own, rule, drives=not acts_outside)
    try:
        yield Rule(lambda *_: piloted.choose()) if acts_outside else Rule()
    finally:
        innermost.env = own


class _Piloted(gym.Wrapper):
    def __init__(self, env: gym.Env, rule: Rule, drives: bool) -> None:
        super().__init__(env)
        self._rule, self._drives = rule, drives

    def choose(self) -> Any:
        mask = self._own_mask() if self._own_mask else None
        return self._rule.choose(*self._shown, self.action_space, mask)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._rule.begin()
        self._shown = self.env.reset(seed=seed, options=options)
        self._own_mask = mask_source(self.env)
        return self._shown

    def step(self, action: Any) -> Transition:
        result = self.env.step(self.choose() if self._drives else action)
        observation, *_, info = result
        self._shown = observation, info
        return result
