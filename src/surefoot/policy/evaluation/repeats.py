"""Telling an episode that repeats an earlier one, as when an env replays a few recorded weeks.

An episode's identity is a hash of all that the env showed and paid. Where chance had a part in how
episodes went, two may be alike without being repeats, and then they have no identity.
"""

import hashlib
import pickle
import random
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from surefoot.envs.episode_statistics import Finished
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.pool import Pool
from surefoot.rollout.episode_loop import Observer

_EPISODES_WATCHED = 20  # For draws. Reading a global generator takes as long as several steps.
_REWARD = struct.Struct("d")
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class RepeatFinder(Observer):
    """Gives each episode of an evaluation its identity."""

    def __init__(self, pool: Pool, is_alone: bool, met_chance: bool) -> None:
        """`is_alone`: one env plays, so any draw from a global generator is that episode's."""
        self._pool, self._is_alone = pool, is_alone
        self.met_chance = met_chance
        self._hashes: dict[int, hashlib.blake2b] = {}
        self._ended: dict[int, hashlib.blake2b] = {}
        self._states: dict[int, bytes] = {}
        self._n_started = 0

    def on_reset(self, env: int, observation: Any, mask: Any) -> None:
        if not self.met_chance:
            self._hashes[env] = hashlib.blake2b(_as_bytes(observation), digest_size=6)
            self._n_started += 1
            if self._n_started <= _EPISODES_WATCHED:
                self._states[env] = self._generator_states(env)

    def on_step(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        if not self.met_chance:
            is_array = type(observation) is np.ndarray  # The usual case, which needs no search.
            shown = observation.tobytes() if is_array else _as_bytes(observation)
            self._hashes[env].update(shown + _REWARD.pack(reward))
            if terminated or truncated:
                self._ended[env] = self._hashes[env]
                if env in self._states:
                    self.met_chance = self._states.pop(env) != self._generator_states(env)

    def identity(self, episode: Finished) -> int | None:
        """The hash of an episode that has just ended, or None if chance had a part in it."""
        if self.met_chance or (ended := self._ended.pop(episode.env, None)) is None:
            return None
        ended.update(repr((episode.reward, episode.info)).encode())
        return int.from_bytes(ended.digest())

    def _generator_states(self, env: int) -> bytes:
        """The states of an env's random generators. A vector env's are out of reach."""
        if not isinstance(self._pool, EnvList):
            return b""
        attributes = vars(self._pool.envs[env].unwrapped).values()
        states = [_state(own) for own in attributes if isinstance(own, _GENERATORS)]
        if self._is_alone:
            states += [np.random.get_state(legacy=False), random.getstate()]
        return pickle.dumps(states)


def _state(generator: np.random.Generator | np.random.RandomState | random.Random) -> object:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return vars(generator) if isinstance(generator, random.SystemRandom) else generator.getstate()


def _as_bytes(value: Any) -> bytes:
    if hasattr(value, "__array__"):
        return np.asarray(value).tobytes()
    if isinstance(value, Mapping | tuple | list):
        return b",".join(map(_as_bytes, value.values() if isinstance(value, Mapping) else value))
    return repr(value).encode()
