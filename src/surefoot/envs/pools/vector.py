"""A Gymnasium vector env that steps its envs out of our reach, in any autoreset mode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from surefoot.envs.pools.pool import Pool, Recorder, Restorable
from surefoot.envs.tally import Finished, Tally, read_measures, read_reward
from surefoot.envs.wrappers import LIFE_LOST
from surefoot.spaces.nesting import assemble, leaves, pick
from surefoot.spaces.observations import MASK_KEY

_METHOD = "action_masks"


class VectorPool(Pool):
    """In next-step mode, the step that only resets an env is no transition, and is not recorded."""

    def __init__(self, envs: VectorEnv, reductions: Mapping[str, str], *, owns_envs: bool) -> None:
        self.envs, self.size = envs, envs.num_envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self._reductions, self._owns_envs = reductions, owns_envs
        # Vector envs of one kind share their metadata, so the attribute is the surer witness.
        declared = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", declared))
        self._action_parts = list(leaves(self.action_space, "action"))
        self._call: Any = getattr(envs.unwrapped, "call", None)
        self._has_mask_method = bool(self._call and all(self._call("has_wrapper_attr", _METHOD)))

    def start(self, recorder: Recorder, seeds: Sequence[int] | None) -> None:
        self._tallies = [Tally(self._reductions) for _ in range(self.size)]
        self._resetting = [False] * self.size
        for index, (observation, mask, _) in enumerate(
            self._split(*self.envs.reset(seed=seeds[0] if seeds else None))
        ):
            self.current = index
            recorder.show(index, observation, mask)

    def start_round(self, recorder: Recorder) -> None:
        self.start(recorder, None)

    def step(
        self, actions: list[Any], recorder: Recorder, active: Sequence[bool] | None = None
    ) -> tuple[int, list[Finished]]:
        self.current = None
        observations, rewards, terminated, truncated, infos = self.envs.step(self._stack(actions))
        ended, results = np.logical_or(terminated, truncated), []
        for index, (observation, mask, info) in enumerate(self._split(observations, infos)):
            self.current = index
            if self._resetting[index] or (active is not None and not active[index]):
                if ended[index] and self._mode != AutoresetMode.SAME_STEP:
                    mask = None  # A final state may allow nothing.
                recorder.begin(index, observation, mask)
                continue
            start = (observation, mask)
            if restarted := ended[index] and self._mode == AutoresetMode.SAME_STEP:
                observation, info = info["final_obs"], info.get("final_info", {})
                mask = info.get(MASK_KEY)
            reward, over = read_reward(rewards[index]), terminated[index] or info.get(LIFE_LOST)
            recorder.record(index, observation, mask, reward, bool(over), truncated[index])
            if restarted:
                recorder.begin(index, *start)
            results.append((index, reward, read_measures(info, self._reductions, ended[index])))
        if self._mode == AutoresetMode.DISABLED and ended.any():
            started = self._split(*self.envs.reset(options={"reset_mask": ended}))
            for index in np.flatnonzero(ended).tolist():
                observation, mask, _ = started[index]
                recorder.begin(index, observation, mask)

        self._resetting = (ended & (self._mode == AutoresetMode.NEXT_STEP)).tolist()
        for index, reward, measures in results:
            self._tallies[index].add(reward, measures)
        return len(results), [self._tallies[i].finish(i) for i, _, _ in results if ended[i]]

    def _stack(self, actions: list[Any]) -> Any:
        parts = {
            path: np.array([pick(action, path) for action in actions], leaf.dtype)
            for path, leaf in self._action_parts
        }
        return assemble(self.action_space, parts)

    def _split(self, observations: Any, infos: Any) -> list[tuple[Any, Any, dict[str, Any]]]:
        """Each env's observation, mask and info."""
        own_infos = [_info_of(infos, index) for index in range(self.size)]
        masks = self._call(_METHOD) if self._has_mask_method else [None] * self.size
        rows = zip(
            iterate(self.envs.observation_space, observations), masks, own_infos, strict=True
        )
        return [(observation, info.get(MASK_KEY, mask), info) for observation, mask, info in rows]

    def unfinished(self) -> list[Finished]:
        return [tally.finish(index) for index, tally in enumerate(self._tallies) if tally.length]

    def snapshot(self) -> Any:
        return None

    def restore(self, snapshot: Any, recorder: Restorable, seeds: Sequence[int]) -> str | None:
        for index in range(self.size):
            recorder.abandon(index)
        self.start(recorder, seeds)
        return "a vector env's state cannot be reached"

    def close(self) -> None:
        if self._owns_envs:
            self.envs.close()


def _info_of(infos: Any, index: int) -> dict[str, Any]:
    """One env's share of a vector env's info, where `_key` says which envs gave `key`."""
    if not isinstance(infos, Mapping):
        return infos[index]
    info = {}
    for key, values in infos.items():
        given = infos.get(f"_{key}")
        if not str(key).startswith("_") and (given is None or given[index]):
            if isinstance(values, Mapping):
                info[key] = _info_of(values, index)
            elif np.ndim(values):
                info[key] = values[index]
    return info
