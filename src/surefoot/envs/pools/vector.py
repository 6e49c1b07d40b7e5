"""A Gymnasium vector env that steps its envs out of our reach, in any autoreset mode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from surefoot.core.config.mistakes import brief
from surefoot.core.errors import InputError
from surefoot.envs.compatibility import vectors
from surefoot.envs.compatibility.exits import close_env
from surefoot.envs.compatibility.observations import Endings
from surefoot.envs.compatibility.reading import reset_arguments
from surefoot.envs.compatibility.time_limits import CUT_SHORT
from surefoot.envs.compatibility.values import read_info, read_reward, reset_parts, step_parts
from surefoot.envs.episode_statistics import EpisodeStatistics, Finished, read_measures
from surefoot.envs.kinds import layers
from surefoot.envs.pools.pool import Pool, Recorder, Restorable
from surefoot.envs.pools.reaching import call_attribute, set_attributes
from surefoot.envs.spaces.actions.masks import mask_in
from surefoot.envs.spaces.nesting import assemble, leaves, pick
from surefoot.envs.wrappers.rewards import LIFE_LOST


class VectorPool(Pool):
    """A pool over a vector env. In next-step mode, a step that only resets is not recorded."""

    def __init__(
        self, envs: VectorEnv, reductions: Mapping[str, str], autoreset: str, *, owns_envs: bool
    ) -> None:
        """`autoreset` is the setting of that name."""
        self.envs, self.size = envs, envs.num_envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self.reductions, self.owns_envs = reductions, owns_envs
        # Vector envs of one kind share their metadata, so the attribute is the surer witness.
        declared = getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode"))
        mode = declared if autoreset == "auto" else AutoresetMode[autoreset.upper()]
        self.mode_is_assumed = mode is None
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._action_parts = list(leaves(self.action_space, "action"))
        self._endings = Endings(self.observation_space)
        self._masks: vectors.VectorMasks | None = None
        self._most_steps, self._is_last_resort = 0, False
        self._looked_at: dict[int | None, list[tuple[Any, Any]]] = {}  # A reset, by its seed.

    def cut_at(self, steps: int, is_last_resort: bool) -> None:
        """Cut longer episodes, for an evaluation.

        Not every vector env can reset one env alone. So one that was cut counts for nothing until
        it ends by itself, or until all that are still wanted have been cut, and all are reset.
        """
        self._most_steps, self._is_last_resort = steps, is_last_resort

    @property
    def first(self) -> VectorEnv:
        return self.envs

    def identities(self) -> set[int]:
        return {id(self.envs.unwrapped)}

    def look(self, seed: int) -> Mapping[str, Any]:
        self._looked_at = {seed: self._reset_all(seed)}
        return self.infos[0]

    def start(self, recorder: Recorder, seeds: Sequence[int] | None) -> None:
        self._episodes = [EpisodeStatistics(self.reductions) for _ in range(self.size)]
        self._resetting, self._was_cut = [False] * self.size, [False] * self.size
        seed = seeds[0] if seeds else None
        started = self._looked_at.get(seed) or self._reset_all(seed)
        self._looked_at = {}
        for index, (observation, mask) in enumerate(started):
            self.current = index
            recorder.show(index, observation, mask)

    def start_round(self, recorder: Recorder) -> None:
        self.start(recorder, None)

    def step(
        self, actions: list[Any], recorder: Recorder, active: Sequence[bool] | None = None
    ) -> tuple[int, list[Finished]]:
        self.current, size, results = None, self.size, []
        result = self.envs.step(self._stack(actions))
        observations, rewards, terminated, truncated, batched = step_parts(result)
        rewards = vectors.each_env(rewards, size, "rewards")
        terminated = vectors.read_flags(terminated, size, "terminated")
        truncated = vectors.read_flags(truncated, size, "truncated")
        ended = [done or cut for done, cut in zip(terminated, truncated, strict=True)]
        infos = [vectors.info_of(batched, index) for index in range(size)]
        if self.mode_is_assumed and self._resets_in_same_step(rewards, ended, infos):
            self._mode, self.mode_is_assumed = AutoresetMode.SAME_STEP, False
            self._resetting = [False] * size
        restarts = self._mode == AutoresetMode.SAME_STEP
        shown = self._shown(observations, infos, [False] * size if restarts else ended)
        for index, ((observation, mask), info) in enumerate(zip(shown, infos, strict=True)):
            self.current, start, over = index, (observation, mask), terminated[index]
            if ended[index]:
                if restarts:
                    observation = vectors.final_observation(info)
                    info = read_info(info["final_info"]) if "final_info" in info else info
                    mask = mask_in(info) if info is not infos[index] else None
                observation, over = self._endings.read(observation, over)
                start = start if restarts else (observation, None)  # It may allow nothing.
            if self._resetting[index] or self._was_cut[index] or (active and not active[index]):
                self._was_cut[index] &= not ended[index]
                recorder.begin(index, *start)
                continue
            if self._episodes[index].length + 1 == self._most_steps and not ended[index]:
                self._was_cut[index] = truncated[index] = True
                info = {**info, CUT_SHORT: True} if self._is_last_resort else info
            is_last = ended[index] or self._was_cut[index]
            reward, mask = read_reward(rewards[index]), None if over else mask
            over = over or bool(info.get(LIFE_LOST))
            self.infos[index] = info
            recorder.record(index, observation, mask, reward, over, truncated[index])
            self.infos[index] = infos[index]
            if ended[index] and restarts:
                recorder.begin(index, *start)
            results.append((index, reward, read_measures(info, self.reductions, is_last), is_last))
        if self._mode == AutoresetMode.DISABLED and any(ended):
            started = self._reset({"options": {"reset_mask": np.array(ended)}})
            for index in np.flatnonzero(ended).tolist():
                recorder.begin(index, *started[index])

        self._resetting = ended if self._mode == AutoresetMode.NEXT_STEP else [False] * size
        for index, reward, measures, _ in results:
            self._episodes[index].add(reward, measures)
        finished = [self._episodes[i].finish(i) for i, _, _, is_last in results if is_last]
        if self._most_steps:
            self._restart_if_all_cut(recorder, active or [True] * size)
        return len(results), finished

    def _resets_in_same_step(
        self, rewards: Sequence[Any], ended: list[bool], infos: list[Mapping[str, Any]]
    ) -> bool:
        """Whether an `info` has a final observation, or a supposed reset paid or ended."""
        return any(
            vectors.final_observation(info) is not None
            or (is_resetting and (is_over or np.any(reward)))
            for is_resetting, reward, is_over, info in zip(
                self._resetting, rewards, ended, infos, strict=True
            )
        )

    def _restart_if_all_cut(self, recorder: Recorder, active: Sequence[bool]) -> None:
        if all(cut for cut, is_wanted in zip(self._was_cut, active, strict=True) if is_wanted):
            self._resetting, self._was_cut = [False] * self.size, [False] * self.size
            for index, start in enumerate(self._reset_all(None)):
                recorder.begin(index, *start)

    def _stack(self, actions: list[Any]) -> Any:
        parts = {
            path: np.array([pick(action, path) for action in actions], leaf.dtype)
            for path, leaf in self._action_parts
        }
        return assemble(self.action_space, parts)

    def _reset_all(self, seed: int | None) -> list[tuple[Any, Any]]:
        return self._reset(reset_arguments(self.envs)(seed, None))

    def _reset(self, arguments: dict[str, Any]) -> list[tuple[Any, Any]]:
        observations, batched = reset_parts(self.envs.reset(**arguments))
        infos = [vectors.info_of(batched, index) for index in range(self.size)]
        return self._shown(observations, infos, [False] * self.size)

    def _shown(
        self, observations: Any, infos: list[Mapping[str, Any]], ended: list[bool]
    ) -> list[tuple[Any, Any]]:
        """Each env's observation and mask."""
        self._masks, self.infos = self._masks or vectors.VectorMasks(self.envs), list(infos)
        rows = vectors.split_observations(self.envs, observations)
        return [
            (row, mask_in(info, mask))
            for row, mask, info in zip(rows, self._masks.read(ended), infos, strict=True)
        ]

    def set_envs(self, name: str, value: Any) -> None:
        if (remote := self._remote(name)) is None:
            for env in self._local(name):
                set_attributes(env, {name: value})
            return
        is_outermost = all(name in names for names in remote.call("__dir__"))
        if not is_outermost and any(remote.call("has_wrapper_attr", "__getattr__")):
            raise InputError(
                f"An AsyncVectorEnv would set {brief(name)} on the wrapper that has a __getattr__, "
                "and not on the env. Give a factory of single envs, with workers, or give the env "
                "a method that sets it, for call_envs."
            )
        remote.set_attr(name, [value] * self.size)

    def call_envs(self, name: str, arguments: tuple[Any, ...]) -> list[Any]:
        if remote := self._remote(name):
            return list(remote.call(name, *arguments))
        return [call_attribute(env, name, arguments) for env in self._local(name)]

    def _remote(self, name: str) -> AsyncVectorEnv | None:
        """The vector env, if its envs are in other processes and have the attribute."""
        core = self.envs.unwrapped
        if isinstance(core, AsyncVectorEnv) and all(core.call("has_wrapper_attr", name)):
            return core
        return None

    def _local(self, name: str) -> Sequence[Any]:
        """The envs within, if they can be reached and have the attribute; or else the whole."""
        core = self.envs.unwrapped
        if isinstance(core, SyncVectorEnv):
            is_within = any(hasattr(layer, name) for layer in layers(core.envs[0]))
            return core.envs if is_within else [self.envs]
        return [self.envs]

    def snapshot(self) -> Any:
        return None

    def restore(self, snapshot: Any, recorder: Restorable, seeds: Sequence[int]) -> str | None:
        for index in range(self.size):
            recorder.abandon(index)
        self.start(recorder, seeds)
        return "a vector env's state cannot be reached"

    def close(self) -> None:
        if self.owns_envs:
            self.owns_envs = False
            close_env(self.envs)
