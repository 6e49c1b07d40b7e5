"""Playing an env at random, as training would step it, and playing the same again."""

import hashlib
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import numpy as np

from surefoot.envs.episode_statistics import Finished
from surefoot.envs.pools.pool import Pool
from surefoot.envs.spaces.nesting import Path, leaves, pick
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.kit import Spaces

_MOST_SECONDS = 20
_SNAPSHOTS = 4
_STEPS_COMPARED = 100


class Outcome(NamedTuple):
    """What one env's step led to."""

    fingerprint: bytes
    reward: float
    terminated: bool
    truncated: bool


class Watcher:
    """A `Recorder` that checks each value as training does, and fingerprints it."""

    def __init__(self, spaces: Spaces, size: int) -> None:
        self._spaces, self._encoded = spaces, spaces.observation.blank(1)
        self._write = spaces.observation.writer(self._encoded)
        self.masks: list[np.ndarray | None] = [None] * size
        self.fingerprints = [b""] * size  # Of what the coming actions are chosen for.
        self.outcome: list[Outcome] = []  # Of each env that took the last step.
        self.steps_taken = 0  # By the envs themselves, in that step.
        self.was_given_masks = False
        self.expected = self.fingerprints  # What restored envs must show.

    def take_step(self, pool: Pool, actions: list[Any]) -> list[Finished]:
        """Step every env. Gives the episodes that ended."""
        self.outcome = []
        self.steps_taken, finished = pool.step(actions, self)
        return finished

    def show(
        self, env: int, observation: Any, mask: Any, first: bool = True, is_final: bool = False
    ) -> None:
        self.fingerprints[env] = self._fingerprint(observation)
        self.masks[env] = self._spaces.read_mask(observation, mask, is_final)
        self.was_given_masks |= self.masks[env] is not None

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        self.show(env, observation, mask, is_final=terminated or truncated)
        self.outcome.append(Outcome(self.fingerprints[env], reward, terminated, truncated))

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        self.show(env, observation, mask)

    def hold(self, env: int) -> None:
        """No env ever sits out."""

    def is_showing(self, env: int, observation: Any) -> bool:
        return self._fingerprint(observation) == self.expected[env]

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

    def __init__(self, spaces: Spaces, size: int, seed: int) -> None:
        super().__init__(spaces, size)
        self._seeds, self._random = [seed + env for env in range(size)], np.random.default_rng(seed)
        self._decode = spaces.action.decoder()
        self.boxes: dict[Path, BoxRecord] = {
            path: BoxRecord(leaf)
            for path, leaf in leaves(spaces.observation.space, "observation")
            if isinstance(leaf, gym.spaces.Box)
        }
        self.steps = 0  # Summed over envs.
        self.actions: list[list[Any]] = []
        self.outcomes: list[list[Outcome]] = []
        self.shown: list[list[bytes]] = []  # Before each step.
        self.episodes: list[Finished] = []
        self.snapshots: dict[int, Any] = {}  # By the number of steps before each.
        self.env_seconds = 0.0

    @property
    def rewards(self) -> np.ndarray:
        """Each step's reward."""
        return np.array([each.reward for step in self.outcomes for each in step])

    @property
    def was_truncated(self) -> bool:
        """Whether the env cut any episode short."""
        return any(each.truncated for step in self.outcomes for each in step)

    def run(self, pool: Pool, steps: int) -> None:
        """Take `steps` random steps, or fewer on a slow env."""
        pool.start(self, self._seeds)
        deadline = time.monotonic() + _MOST_SECONDS
        while self.steps < steps and (not self.steps or time.monotonic() < deadline):
            # Ever sparser, since the play may end at any time, and a snapshot holds an episode.
            if (step := len(self.actions)) > 1.5 * max(self.snapshots, default=0):
                self.snapshots[step] = pool.snapshot()
            actions = list(map(self._draw, self.masks))
            self.shown.append(self.fingerprints.copy())
            started = time.perf_counter()
            self.episodes += self.take_step(pool, actions)
            self.env_seconds += time.perf_counter() - started
            self.actions.append(actions)
            self.outcomes.append(self.outcome)
            self.steps += self.steps_taken

    def show(
        self, env: int, observation: Any, mask: Any, first: bool = True, is_final: bool = False
    ) -> None:
        started = time.perf_counter()
        super().show(env, observation, mask, first, is_final)
        for path, box in self.boxes.items():
            if not (is_final and path == (MASK_KEY,)):
                box.include(pick(observation, path))
        if self.shown:  # Within a timed step, and not the env's own time.
            self.env_seconds -= time.perf_counter() - started

    def _draw(self, mask: np.ndarray | None) -> Any:
        return self._decode(*self._spaces.action.draw(self._random, mask))[0]

    @property
    def last_snapshots(self) -> list[int]:
        """The steps of the snapshots that are worth restoring."""
        return list(self.snapshots)[-_SNAPSHOTS:]

    def repeats_from_seed(self, pool: Pool) -> bool:
        """Whether a new env, given the same seed and actions, does the same."""
        watcher = Watcher(self._spaces, pool.size)
        pool.start(watcher, self._seeds)
        return self._follows(pool, watcher, 0, 3 * _STEPS_COMPARED)

    def restore_failure(self, pool: Pool, step: int) -> str | None:
        """Why a new env cannot be brought to `step` as resuming would, and go on the same."""
        watcher = Watcher(self._spaces, pool.size)
        watcher.expected = self.shown[step]
        if failure := pool.restore(self.snapshots[step], watcher, self._seeds):
            return failure
        watcher.fingerprints = watcher.expected.copy()
        goes_on = self._follows(pool, watcher, step, _STEPS_COMPARED)
        return None if goes_on else "a restored env went on differently"

    def _follows(self, pool: Pool, watcher: Watcher, start: int, steps: int) -> bool:
        deadline = time.monotonic() + _MOST_SECONDS / _SNAPSHOTS
        for step in range(start, min(start + steps, len(self.actions))):
            if watcher.fingerprints != self.shown[step]:
                return False
            watcher.take_step(pool, self.actions[step])
            if watcher.outcome != self.outcomes[step]:
                return False
            if time.monotonic() > deadline:
                break
        return True
