"""Playing an env at random, as training would step it, and playing the same again."""

import hashlib
import time
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.tally import Finished
from surefoot.kit import Spaces
from surefoot.spaces.nesting import Path, leaves, pick

_MOST_SECONDS = 20
_SNAPSHOTS = 4
_STEPS_COMPARED = 100


class Watcher:
    """A `Recorder` for one env. It checks each value as training does, and fingerprints it."""

    def __init__(self, spaces: Spaces) -> None:
        self._spaces, self._encoded = spaces, spaces.observation.blank(1)
        self._write = spaces.observation.writer(self._encoded)
        self.mask: np.ndarray | None = None
        self.fingerprint = b""  # Of what the coming action is chosen for.
        self.outcome: tuple[Any, ...] = ()  # Of the last step.
        self.expected = b""  # What a restored env must show.

    def show(
        self, env: int, observation: Any, mask: Any, first: bool = True, is_final: bool = False
    ) -> None:
        self.fingerprint = self._fingerprint(observation)
        self.mask = self._spaces.read_mask(observation, mask, is_final)

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        self.show(env, observation, mask, is_final=terminated or truncated)
        self.outcome = (self.fingerprint, reward, bool(terminated), bool(truncated))

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        self.show(env, observation, mask)

    def hold(self, env: int) -> None:
        """The one env never sits out."""

    def is_showing(self, env: int, observation: Any) -> bool:
        return self._fingerprint(observation) == self.expected

    def abandon(self, env: int) -> None:
        """`restore` reports the failure itself."""

    def _fingerprint(self, observation: Any) -> bytes:
        self._write(0, observation)
        digest = hashlib.blake2b(digest_size=8)
        for array in jax.tree.leaves(self._encoded):
            digest.update(array.tobytes())
        return digest.digest()


@dataclass
class BoxRecord:
    """What one Box of the observation has held."""

    space: gym.spaces.Box
    lowest: Any = np.inf  # For each entry.
    highest: Any = -np.inf
    dtypes: set[np.dtype] = field(default_factory=set)

    def include(self, value: Any) -> None:
        """Note one more value."""
        value = np.asarray(value)
        self.dtypes.add(value.dtype)
        value = value.reshape(self.space.shape).astype(self._comparable)
        self.lowest, self.highest = np.minimum(self.lowest, value), np.maximum(self.highest, value)

    @property
    def _comparable(self) -> Any:
        # Rounded as its bounds were, a value on a bound is not taken to lie beyond it.
        return self.space.dtype if np.dtype(self.space.dtype).kind == "f" else float


class RandomPlay(Watcher):
    """All that was seen in random play."""

    def __init__(self, spaces: Spaces, seed: int) -> None:
        super().__init__(spaces)
        self.seed, self._random = seed, np.random.default_rng(seed)
        self._decode = spaces.action.decoder()
        self.boxes: dict[Path, BoxRecord] = {
            path: BoxRecord(leaf)
            for path, leaf in leaves(spaces.observation.space, "observation")
            if isinstance(leaf, gym.spaces.Box)
        }
        self.actions: list[Any] = []
        self.outcomes: list[tuple[Any, ...]] = []
        self.shown: list[bytes] = []  # Before each step.
        self.episodes: list[Finished] = []
        self.snapshots: dict[int, Any] = {}  # By the number of steps before each.
        self.has_masks = False
        self.env_seconds = 0.0

    @property
    def rewards(self) -> np.ndarray:
        """Each step's reward."""
        return np.array([reward for _, reward, _, _ in self.outcomes])

    @property
    def was_truncated(self) -> bool:
        """Whether the env cut any episode short."""
        return any(truncated for *_, truncated in self.outcomes)

    def run(self, pool: EnvList, steps: int) -> None:
        """Take `steps` random steps, or fewer on a slow env."""
        pool.start(self, [self.seed])
        deadline = time.monotonic() + _MOST_SECONDS
        while (step := len(self.actions)) < steps and (not step or time.monotonic() < deadline):
            # Ever sparser, since the play may end at any time, and a snapshot holds an episode.
            if step > 1.5 * max(self.snapshots, default=0):
                self.snapshots[step] = pool.snapshot()
            action = self._draw()
            self.shown.append(self.fingerprint)
            started = time.perf_counter()
            _, finished = pool.step([action], self)
            self.episodes += finished
            self.env_seconds += time.perf_counter() - started
            self.actions.append(action)
            self.outcomes.append(self.outcome)

    def show(
        self, env: int, observation: Any, mask: Any, first: bool = True, is_final: bool = False
    ) -> None:
        started = time.perf_counter()
        super().show(env, observation, mask, first, is_final)
        self.has_masks |= self.mask is not None
        for path, box in self.boxes.items():
            box.include(pick(observation, path))
        if self.shown:  # Within a timed step, and not the env's own time.
            self.env_seconds -= time.perf_counter() - started

    def _draw(self) -> Any:
        codec = self._spaces.action
        scores = self._random.uniform(0.1, 1, codec.mask_width)
        if self.mask is not None:
            scores *= self.mask
        ends = accumulate(codec.options, initial=0)
        choices = [scores[start:stop].argmax() for start, stop in pairwise(ends)]
        reals = self._random.uniform(-1, 1, (1, codec.n_reals))
        return self._decode(np.array([choices], np.int32), reals)[0]

    @property
    def last_snapshots(self) -> list[int]:
        """The steps of the snapshots that are worth restoring."""
        return list(self.snapshots)[-_SNAPSHOTS:]

    def repeats_from_seed(self, pool: EnvList) -> bool:
        """Whether a new env, given the same seed and actions, does the same."""
        watcher = Watcher(self._spaces)
        pool.start(watcher, [self.seed])
        return self._follows(pool, watcher, 0, 3 * _STEPS_COMPARED)

    def restore_failure(self, pool: EnvList, step: int) -> str | None:
        """Why a new env cannot be brought to `step` as resuming would, and go on the same."""
        watcher = Watcher(self._spaces)
        watcher.expected = self.shown[step]
        if failure := pool.restore(self.snapshots[step], watcher, [self.seed]):
            return failure
        watcher.fingerprint = watcher.expected
        goes_on = self._follows(pool, watcher, step, _STEPS_COMPARED)
        return None if goes_on else "a restored env went on differently"

    def _follows(self, pool: EnvList, watcher: Watcher, start: int, steps: int) -> bool:
        deadline = time.monotonic() + _MOST_SECONDS / _SNAPSHOTS
        for step in range(start, min(start + steps, len(self.actions))):
            if watcher.fingerprint != self.shown[step]:
                return False
            pool.step([self.actions[step]], watcher)
            if watcher.outcome != self.outcomes[step]:
                return False
            if time.monotonic() > deadline:
                break
        return True
