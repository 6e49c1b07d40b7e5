"""Showing a policy the proposals of the rule that it improves, outside training."""

import copy
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.observations import tidier
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.pools.pool import Pool
from surefoot.envs.spaces.actions.proposals import PROPOSAL_KEY, Proposed, with_proposal
from surefoot.policy.trained import Trained
from surefoot.policy.wrapped import acting_wrappers
from surefoot.rollout.episode_loop import Player

Info = Mapping[str, Any] | None
"""What the env gave with an observation, if the user has passed it on."""
_BEHIND_WRAPPERS = (
    "This policy's rule reads the env beneath env.wrappers, which these observations have been "
    "through. Step the env that policy.make_env() gives, and pass its info as info=."
)


class Proposer:
    """Calls a policy's rule for `policy.act`, with a memory for each agent or row of a batch."""

    def __init__(self, trained: Trained) -> None:
        self._trained = trained
        self._as_arrays = tidier(trained.bound.spaces.observation.space)  # `act` takes lists too.
        self._copies: dict[Hashable, Rule] = {}

    def propose(self, slot: Hashable, observation: Any, info: Info, is_first: bool) -> Proposed:
        """The observation with its proposal, which `info` may hold already."""
        if info and PROPOSAL_KEY in info:
            return with_proposal(observation, info)
        if slot not in self._copies:
            self._copies[slot] = self._rule.with_own_memory()
            is_first = True
        if is_first:
            self._copies[slot].begin()
        try:
            action = self._copies[slot].call(self._as_arrays(observation), info or {})
        except KeyError as error:
            if info is None:
                error.add_note(
                    "If the rule reads the env's info, pass that to the policy as info=."
                )
            raise
        return Proposed(observation, action)

    def peek(self, slot: Hashable, observation: Any, info: Info, is_first: bool) -> Proposed:
        """The observation with its proposal, leaving the rule's memory as it is."""
        other = copy.copy(self)
        other._copies = {slot: own.with_own_memory()} if (own := self._copies.get(slot)) else {}
        return other.propose(slot, observation, info, is_first)

    @cached_property
    def _rule(self) -> Rule:
        rule = self._trained.rule()
        assert rule is not None
        if acting_wrappers(self._trained):
            raise InputError(_BEHIND_WRAPPERS)
        return rule


class WithProposals:
    """A `Player` that shows another the proposals which a pool's envs give in their `info`."""

    def __init__(self, player: Player, pool: Pool) -> None:
        self._player, self._pool, self.act = player, pool, player.act

    def show(
        self, env: int, agent: int | None, observation: Any, mask: Any, first: bool, is_final: bool
    ) -> None:
        shown = with_proposal(observation, self._pool.infos[env])
        self._player.show(env, agent, shown, mask, first, is_final)
