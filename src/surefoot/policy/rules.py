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
from surefoot.envs.multi_agent.views import BARE
from surefoot.envs.pools.pool import Pool
from surefoot.envs.spaces.actions.codec import RandomActions
from surefoot.envs.spaces.actions.masks import with_held
from surefoot.envs.wrappers.rewards import RecordPaid
from surefoot.policy.teams import TeamPlayer
from surefoot.rollout.episode_loop import SeededPlayer


class RulePlayer:
    """A `Player` for a rule. Each agent of each env has its own copy of a rule that remembers."""

    def __init__(self, rule: Rule, pool: Pool, team: str = "") -> None:
        self._rule, self._pool = rule, pool
        _, self._space = pool.team_spaces[team]
        self._copies = {(0, 0): rule}  # By env and agent.
        self._shown: dict[int, tuple[int | None, Any, Any, bool]] = {}
        self._generators: dict[int, np.random.Generator] = {}
        if rule.function is None:
            self._random = RandomActions(self._space, rule.total)

    def reseed(self, env: int, seed: int) -> None:
        """Start an env's random play afresh."""
        self._generators[env] = np.random.default_rng(seed)

    def show(
        self, env: int, agent: int | None, observation: Any, mask: Any, first: bool, is_final: bool
    ) -> None:
        self._shown[env] = agent, observation, mask, is_final
        if first and agent is not None:
            if (env, agent) not in self._copies:
                self._copies[env, agent] = self._rule.for_another_agent()
            self._copies[env, agent].begin()

    def act(self) -> list[Any]:
        """The action of each env that has been started."""
        return [self._choose(env, *shown) for env, shown in self._shown.items()]

    def _choose(
        self, env: int, agent: int | None, observation: Any, mask: Any, is_final: bool
    ) -> Any:
        space = self._space
        if self._rule.function is None:
            return self._random.draw(self._generators[env], with_held(mask, observation), is_final)
        if agent is None:  # The env will ignore it.
            return space.sample()
        info = self._pool.infos[env]
        return self._copies[env, agent].choose(info.get(BARE, observation), info, space, mask)


def rule_player(rule: Rule, pool: Pool) -> SeededPlayer:
    """The player of a rule in any pool. With teams, it plays the first env alone."""
    if not pool.has_teams:
        return RulePlayer(rule, pool)
    players = {team: RulePlayer(rule.for_another_agent(), pool, team) for team in pool.team_spaces}
    return TeamPlayer(players, pool)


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
    innermost.env = inside = _RuleInside(own, rule, acts=not acts_outside)
    try:
        yield Rule(lambda *_: inside.choose()) if acts_outside else Rule()
    finally:
        innermost.env = own


class _RuleInside(gym.Wrapper):
    """Shows a rule the env beneath it. If the rule `acts`, its action replaces the one given."""

    def __init__(self, env: gym.Env, rule: Rule, acts: bool) -> None:
        super().__init__(env)
        self._rule, self._acts = rule, acts

    def choose(self) -> Any:
        mask = self._own_mask() if self._own_mask else None
        return self._rule.choose(*self._shown, self.action_space, mask)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._rule.begin()
        self._shown = self.env.reset(seed=seed, options=options)
        self._own_mask = mask_source(self.env)
        return self._shown

    def step(self, action: Any) -> Transition:
        result = self.env.step(self.choose() if self._acts else action)
        observation, *_, info = result
        self._shown = observation, info
        return result
