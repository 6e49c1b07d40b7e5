"""Single Gymnasium envs, stepped one after another."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym

from surefoot.envs.compatibility.exits import close_env
from surefoot.envs.compatibility.reading import EnvReader
from surefoot.envs.episode_statistics import EpisodeStatistics, Finished, read_measures
from surefoot.envs.kinds import layers
from surefoot.envs.pools.action_log import LONGEST_EPISODE, ActionLog, Randomness, private_copy
from surefoot.envs.pools.pool import Pool, Recorder, Restorable
from surefoot.envs.pools.reaching import call_attribute, read_attribute, set_attributes
from surefoot.envs.spaces.writers import BadValueError
from surefoot.envs.wrappers.rewards import LIFE_LOST, PAID, paid_beneath


class EnvList(Pool):
    """A pool of single envs, stepped in a plain loop.

    That beats threads and subprocesses, which would have to meet at every step.
    """

    def __init__(
        self,
        envs: Sequence[gym.Env],
        reductions: Mapping[str, str],
        *,
        owns_envs: bool = True,
    ) -> None:
        self.envs, self.size = [EnvReader(env) for env in envs], len(envs)
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self.next_seed: Callable[[int], int | None] = lambda env: None
        """The seed of an env's next episode. By default its generator just runs on."""
        self.infos = [{} for _ in envs]
        self.reductions, self.owns_envs = reductions, owns_envs
        self._may_replay = all(map(_can_replay, envs))
        self._episodes = [EpisodeStatistics(reductions) for _ in envs]
        self._logs = [ActionLog(0) for _ in envs]
        self._randomness: dict[int, Randomness] = {}
        self._values: dict[str, Any] = {}  # The latest of `set_envs`.

    @property
    def first(self) -> EnvReader:
        return self.envs[0]

    def identities(self) -> set[int]:
        return {id(env.unwrapped) for env in self.envs}

    def look(self, seed: int) -> Mapping[str, Any]:
        self.current = 0
        return self.first.look(seed)

    def start(self, recorder: Recorder, seeds: Sequence[int]) -> None:
        for index, seed in enumerate(seeds):
            recorder.show(index, *self._seed(index, seed))

    def _seed(self, index: int, seed: int) -> tuple[Any, Any]:
        self.current, log = index, ActionLog(seed, values=self._read_values(index))
        started = self.envs[index].begin(seed)
        self.infos[index] = self.envs[index].first_info
        self._episodes[index], self._logs[index] = EpisodeStatistics(self.reductions), log
        self._randomness[index] = Randomness(self.envs[index])
        return started

    def step(
        self, actions: list[Any], recorder: Recorder, active: Sequence[bool] | None = None
    ) -> tuple[int, list[Finished]]:
        keys, results = self.reductions, []
        for index, env in enumerate(self.envs):
            if active is not None and not active[index]:
                recorder.hold(index)
                continue
            self.current = index
            action = actions[index]
            given = action if type(action) is int else private_copy(action)
            observation, mask, reward, terminated, truncated, info = env.advance(given)
            ended, over = terminated or truncated, terminated or info.get(LIFE_LOST, False)
            self.infos[index] = info
            try:
                recorder.record(index, observation, mask, reward, over, truncated)
            except BadValueError:
                if not terminated:
                    raise
                recorder.record(index, env.endings.stand_in(), None, reward, over, truncated)
            if ended and (paid := paid_beneath(env)) is not None:
                info = {**info, PAID: paid}
            measures = read_measures(info, keys, ended) if keys or ended else None
            log = None
            if ended:
                log = self._randomness[index].next_log(self._logs[index])
                if self._values:
                    log.values = self._read_values(index)
                started = env.begin(self.next_seed(index))
                self.infos[index] = env.first_info
                recorder.begin(index, *started)
            results.append((index, action, reward, measures, log))

        finished = []
        for index, action, reward, measures, log in results:
            episode = self._episodes[index]
            episode.reward += reward  # As `episode.add` does, without the cost of the call.
            episode.length += 1
            if measures:
                episode.add_measures(measures)
            if log is None:
                self._logs[index].write(action)
            else:
                self._logs[index] = log
                finished.append(episode.finish(index))
        return len(results), finished

    def _read_values(self, index: int) -> dict[str, Any]:
        return {name: read_attribute(self.envs[index], name) for name in self._values}

    def set_envs(self, name: str, value: Any) -> None:
        for env, log in zip(self.envs, self._logs, strict=True):
            if name not in log.values:
                log.values[name] = read_attribute(env, name)
            set_attributes(env, {name: value})
            log.changes.setdefault(len(log.actions), {})[name] = read_attribute(env, name)
        self._values[name] = value

    def call_envs(self, name: str, arguments: tuple[Any, ...]) -> list[Any]:
        return [call_attribute(env, name, arguments) for env in self.envs]

    def snapshot(self) -> Any:
        return self.mark()()

    def mark(self) -> Callable[[], list[dict[str, Any]]]:
        """A function that gives this moment's `snapshot`, even after more steps."""
        pairs = zip(self._logs, self._episodes, strict=True)
        marks = [(replace(log, actions=[*log.actions]), episode.reward) for log, episode in pairs]
        return lambda: [
            {"journal": log.to_data(self.action_space), "reward": reward} for log, reward in marks
        ]

    def from_env(self, first: int) -> "EnvList":
        """A pool that takes over the envs from `first` on, and leaves closing to this one."""
        part = copy.copy(self)
        part.envs, part.infos = self.envs[first:], self.infos[first:]
        part._episodes, part._logs = self._episodes[first:], self._logs[first:]
        part._randomness = {i - first: own for i, own in self._randomness.items() if i >= first}
        part.size, part.owns_envs = len(part.envs), False
        return part

    def restore(self, snapshot: Any, recorder: Restorable, seeds: Sequence[int]) -> str | None:
        reason = None
        for index, seed in enumerate(seeds):
            if failure := self._replay(index, snapshot and snapshot[index], recorder):
                reason = failure
                recorder.abandon(index)
                set_attributes(self.envs[index], self._values)
                recorder.show(index, *self._seed(index, seed))
        return reason

    def _replay(self, index: int, saved: Any, recorder: Restorable) -> str | None:
        """Bring one env back, or say why it cannot be."""
        if not (saved and self._may_replay):
            return "this env's episodes cannot be replayed"
        log = ActionLog.from_data(saved["journal"], self.action_space)
        if not log.is_whole:
            return f"an episode had lasted over {LONGEST_EPISODE:,} steps"
        mismatch = "replaying an episode's actions led somewhere else"
        set_attributes(env := self.envs[index], log.values)
        observation, _ = self._seed(index, log.first_seed)
        if log.generators is not None:
            self._randomness[index].rewind(log)
            set_attributes(env, log.values)
            observation, _ = env.begin(None)
            self.infos[index] = env.first_info
        episode = self._episodes[index]
        for count, action in enumerate(log.actions):
            if count in log.changes:
                set_attributes(env, log.changes[count])
            observation, _, reward, terminated, truncated, info = env.advance(private_copy(action))
            if terminated or truncated:
                return mismatch
            self.infos[index] = info
            episode.add(reward, read_measures(info, self.reductions, ended=False))
        set_attributes(env, log.changes.get(len(log.actions), {}))
        self._logs[index] = log
        matches = episode.reward == saved["reward"] and recorder.is_showing(index, observation)
        return None if matches else mismatch

    def close(self) -> None:
        envs, self.envs, self._randomness = self.envs, [], {}  # Some free themselves in `__del__`.
        if self.owns_envs:
            for env in envs:
                close_env(env)


def _can_replay(env: gym.Env) -> bool:
    is_restorable = all(getattr(layer, "restorable", True) for layer in layers(env))
    return is_restorable and not getattr(env.spec, "nondeterministic", False)
