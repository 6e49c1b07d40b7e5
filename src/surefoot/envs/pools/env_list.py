"""Single Gymnasium envs, stepped one after another."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym

from surefoot.envs.compatibility.exits import close_env
from surefoot.envs.compatibility.reading import EnvReader
from surefoot.envs.episode_statistics import EpisodeStatistics, Finished, read_measures
from surefoot.envs.pools.action_log import LONGEST_EPISODE, ActionLog, Randomness, private_copy
from surefoot.envs.pools.pool import Pool, Recorder, Restorable
from surefoot.envs.pools.reaching import call_attribute, read_attribute, set_attributes
from surefoot.envs.spaces.observations import BadValueError
from surefoot.envs.wrappers.rewards import LIFE_LOST


class EnvList(Pool):
    """A plain loop beats threads and subprocesses, which would have to meet at every step."""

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
        self._reductions, self.owns_envs = reductions, owns_envs
        self._may_replay = all(map(_can_replay, envs))
        self._tallies = [EpisodeStatistics(reductions) for _ in envs]
        self._journals = [ActionLog(0) for _ in envs]
        self._randomness: dict[int, Randomness] = {}
        self._values: dict[str, Any] = {}  # The latest of `set_envs`.

    @property
    def first(self) -> EnvReader:
        return self.envs[0]

    def identities(self) -> set[int]:
        return {id(env.unwrapped) for env in self.envs}

    def start(self, recorder: Recorder, seeds: Sequence[int]) -> None:
        for index, seed in enumerate(seeds):
            recorder.show(index, *self._seed(index, seed))

    def _seed(self, index: int, seed: int) -> tuple[Any, Any]:
        self.current, journal = index, ActionLog(seed, values=self._read_values(index))
        started = self.envs[index].begin(seed)
        self.infos[index] = self.envs[index].first_info
        self._tallies[index], self._journals[index] = EpisodeStatistics(self._reductions), journal
        self._randomness[index] = Randomness(self.envs[index])
        return started

    def step(
        self, actions: list[Any], recorder: Recorder, active: Sequence[bool] | None = None
    ) -> tuple[int, list[Finished]]:
        keys, results = self._reductions, []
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
            measures = read_measures(info, keys, ended) if keys or ended else None
            journal = None
            if ended:
                journal = self._randomness[index].next_journal(self._journals[index])
                if self._values:
                    journal.values = self._read_values(index)
                started = env.begin(self.next_seed(index))
                self.infos[index] = env.first_info
                recorder.begin(index, *started)
            results.append((index, action, reward, measures, journal))

        finished = []
        for index, action, reward, measures, journal in results:
            tally = self._tallies[index]
            tally.reward += reward
            tally.length += 1
            if measures:
                tally.add_measures(measures)
            if journal is None:
                self._journals[index].write(action)
            else:
                self._journals[index] = journal
                finished.append(tally.finish(index))
        return len(results), finished

    def _read_values(self, index: int) -> dict[str, Any]:
        return {name: read_attribute(self.envs[index], name) for name in self._values}

    def set_envs(self, name: str, value: Any) -> None:
        for env, journal in zip(self.envs, self._journals, strict=True):
            if name not in journal.values:
                journal.values[name] = read_attribute(env, name)
            set_attributes(env, {name: value})
            journal.changes.setdefault(len(journal.actions), {})[name] = read_attribute(env, name)
        self._values[name] = value

    def call_envs(self, name: str, arguments: tuple[Any, ...]) -> list[Any]:
        return [call_attribute(env, name, arguments) for env in self.envs]

    def unfinished(self) -> list[Finished]:
        return [tally.finish(index) for index, tally in enumerate(self._tallies) if tally.length]

    def snapshot(self) -> Any:
        return [
            {"journal": journal.to_data(self.action_space), "reward": tally.reward}
            for journal, tally in zip(self._journals, self._tallies, strict=True)
        ]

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
        journal = ActionLog.from_data(saved["journal"], self.action_space)
        if not journal.is_whole:
            return f"an episode had lasted over {LONGEST_EPISODE:,} steps"
        mismatch = "replaying an episode's actions led somewhere else"
        set_attributes(env := self.envs[index], journal.values)
        observation, _ = self._seed(index, journal.first_seed)
        if journal.generators is not None:
            self._randomness[index].rewind(journal)
            set_attributes(env, journal.values)
            observation, _ = env.begin(None)
        tally = self._tallies[index]
        for count, action in enumerate(journal.actions):
            if count in journal.changes:
                set_attributes(env, journal.changes[count])
            observation, _, reward, terminated, truncated, info = env.advance(private_copy(action))
            if terminated or truncated:
                return mismatch
            tally.add(reward, read_measures(info, self._reductions, ended=False))
        set_attributes(env, journal.changes.get(len(journal.actions), {}))
        self._journals[index] = journal
        matches = tally.reward == saved["reward"] and recorder.is_showing(index, observation)
        return None if matches else mismatch

    def close(self) -> None:
        envs, self.envs, self._randomness = self.envs, [], {}  # Some free themselves in `__del__`.
        for env in envs if self.owns_envs else ():
            close_env(env)


def _attribute(env: gym.Env, name: str, default: Any = None) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else default


def _can_replay(env: gym.Env) -> bool:
    return _attribute(env, "restorable", True) and not getattr(env.spec, "nondeterministic", False)
