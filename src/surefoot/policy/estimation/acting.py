"""Asking a policy or a rule for its actions in states that are rows of numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.rules import Rule, as_action
from surefoot.envs.spaces.actions.codec import RandomActions
from surefoot.envs.spaces.actions.masks import JOINT_KEY, mask_in
from surefoot.envs.spaces.actions.proposals import PROPOSAL_KEY
from surefoot.envs.spaces.nesting import Path, assemble, pick
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.kit import Spaces
from surefoot.policy.estimation.log import Steps
from surefoot.policy.policy import Policy
from surefoot.policy.trained import Trained


class _NotLoggedError(Exception):
    """A rule has asked for this key of `info`."""


class _LoggedInfo(dict[str, Any]):
    """An `info` that holds only masks. Given a default, a rule would act otherwise in silence."""

    def __missing__(self, key: str) -> Any:
        raise _NotLoggedError(key)

    def __contains__(self, key: object) -> bool:
        if key not in (MASK_KEY, JOINT_KEY, PROPOSAL_KEY):
            raise _NotLoggedError(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __bool__(self) -> bool:
        return True


class TargetPolicy:
    """The policy or rule to be valued. Each row of a batch is an episode, with its own memory."""

    def __init__(self, who: Trained | Rule, spaces: Spaces, greedy: bool, seed: int) -> None:
        self._who, self._spaces, self._greedy = who, spaces, greedy
        self._random, self._copies = np.random.default_rng(seed), list[Rule]()
        rule = who if isinstance(who, Rule) else who.rule()
        self.remembers = rule is not None and rule.for_another_agent() is not rule
        if isinstance(who, Trained):
            self._policy = Policy(replace(who.without_wrappers(), has_masks=False))
            self._policy.reset(seed)
            self.remembers |= who.bound.sequence_length > 1

    def along(self, steps: Steps) -> np.ndarray:
        """Its action at each logged step. A memory is fed each episode in order."""
        masks = None if steps.masks.all() else steps.masks
        if not self.remembers:
            return self.act(steps.states, True, masks)
        actions = [
            self.act(steps.states[[row]], is_first, None if masks is None else masks[[row]])
            for row, is_first in enumerate(steps.first)
        ]
        return np.concatenate(actions)

    def act(
        self, states: np.ndarray, is_first: bool, masks: np.ndarray | None = None
    ) -> np.ndarray:
        """A row of choices and reals for each state."""
        codec, count = self._spaces.action, len(states)
        infos = [_LoggedInfo() for _ in states]
        if masks is not None:
            key = JOINT_KEY if codec.has_joint_mask else MASK_KEY
            infos = [_LoggedInfo({key: own.reshape(codec.masks.shape).copy()}) for own in masks]
        try:
            entries = self._choose(self._observations(states, masks), infos, is_first)
        except _NotLoggedError as error:
            raise InputError(
                f"The rule reads info[{error.args[0]!r}], and a log gives it only observations and "
                "any masks (data.mask). Write the rule for those, or evaluate it in the env."
            ) from None
        parts = [np.reshape(entries[x.path], (count, -1)) - x.starts for x in codec.choice_entries]
        for entry, scale in zip(codec.real_entries, codec.scales, strict=True):
            parts.append(scale.to_unit(np.reshape(entries[entry.path], (count, -1))))
        return np.hstack(parts).astype(np.float32)

    def _choose(
        self, observations: list[Any], infos: list[_LoggedInfo], is_first: bool
    ) -> dict[Path, Any]:
        """Each entry of the action, for all the rows."""
        codec, who = self._spaces.action, self._who
        paths = [entry.path for entry in (*codec.choice_entries, *codec.real_entries)]
        if isinstance(who, Trained):
            first = [is_first] * len(infos)
            stacked = self._policy.act_batch(
                observations, None, self._greedy, first=first, info=infos
            )
            return {path: pick(stacked, path) for path in paths}
        if who.function is None:
            chance = RandomActions(codec.space, codec.total)
            actions = [chance.draw(self._random, mask_in(info)) for info in infos]
        else:
            if is_first:
                self._copies = [who, *(who.with_own_memory() for _ in infos[1:])]
                for rule in self._copies:
                    rule.begin()
            shown = zip(self._copies, observations, infos, strict=True)
            actions = [as_action(rule.call(*seen), codec.space) for rule, *seen in shown]
        return {path: [pick(own, path) for own in actions] for path in paths}

    def _observations(self, states: np.ndarray, masks: np.ndarray | None) -> list[Any]:
        codec, columns = self._spaces.observation, {}
        for entry in (*codec.real_entries, *codec.symbol_entries):
            values = states[:, entry.columns]
            if entry.kind == "symbols":
                values = states[:, codec.n_reals :][:, entry.columns] + entry.starts
            values = values.astype(entry.space.dtype).reshape(-1, *entry.shape)
            columns[entry.path] = values.tolist() if isinstance(entry.space, Discrete) else values
        if () in columns:
            return list(columns[()])
        if codec.holds_mask and not self._spaces.action.has_joint_mask:
            held = (
                np.ones((len(states), self._spaces.action.mask_width)) if masks is None else masks
            )
            columns.setdefault((MASK_KEY,), held.astype(np.int8))
        rows = zip(*columns.values(), strict=True)
        return [assemble(codec.space, dict(zip(columns, row, strict=True))) for row in rows]
