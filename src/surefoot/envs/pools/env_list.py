"""Single Gymnasium envs, stepped one after another."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym

from surefoot.envs.pools.journal import LONGEST_EPISODE, Journal, Randomness, private_copy
from surefoot.envs.pools.pool import Pool, Recorder, Restorable
from surefoot.envs.source import OLD_API
from surefoot.envs.tally import Finished, Tally, read_measures, read_reward
from surefoot.envs.wrappers import LIFE_LOST
from surefoot.errors import InputError
from surefoot.spaces.observations import MASK_KEY


class EnvList(Pool):
    """A plain loop beats threads and subprocesses, which would have to meet at every step."""

    def __init__(
        self,
        envs: Sequence[gym.Env],
        reductions: Mapping[str, str],
        *,
        owns_envs: bool = True,
        may_replay: bool = True,
    ) -> None:
        self.envs, self.size = list(envs), len(envs)
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self.next_seed: Callable[[int], int | None] = lambda env: None
        """The seed of an env's next episode. By default its generator just runs on."""
        self._reductions, self._owns_envs = reductions, owns_envs
        self._may_replay = may_replay and all(map(_can_replay, envs))
        self._mask_methods = [_attribute(env, "action_masks") for env in envs]
        self._tallies = [Tally(reductions) for _ in envs]
        self._journals = [Journal(0) for _ in envs]
        self._randomness: dict[int, Randomness] = {}

    def start(self, recorder: Recorder, seeds: Sequence[int]) -> None:
        for index, seed in enumerate(seeds):
            recorder.show(index, *self._seed(index, seed))

    def _seed(self, index: int, seed: int) -> tuple[Any, Any]:
        self.current = index
        started = self._reset(index, seed)
        self._tallies[index], self._journals[index] = Tally(self._reductions), Journal(seed)
        self._randomness[index] = Randomness(self.envs[index])
        return started

    def _reset(self, index: int, seed: int | None) -> tuple[Any, Any]:
        try:
            result = self.envs[index].reset(seed=seed)
        except (TypeError, ValueError) as error:
            _refuse_old_api(error)
            raise
        match result:
            case tuple([observation, Mapping() as info]):
                return observation, self._mask(index, info)
        raise InputError(OLD_API)

    def _mask(self, index: int, info: Mapping[str, Any]) -> Any:
        mask, method = info.get(MASK_KEY), self._mask_methods[index]
        return method() if mask is None and method else mask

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
            try:
                observation, reward, terminated, truncated, info = env.step(private_copy(action))
            except ValueError as error:
                _refuse_old_api(error)
                raise
            reward, ended = read_reward(reward), terminated or truncated
            over = terminated or info.get(LIFE_LOST, False)
            recorder.record(index, observation, self._mask(index, info), reward, over, truncated)
            measures = read_measures(info, keys, ended) if keys or ended else None
            journal = None
            if ended:
                journal = self._randomness[index].next_journal(self._journals[index])
                recorder.begin(index, *self._reset(index, self.next_seed(index)))
            results.append((index, action, reward, measures, journal))

        finished = []
        for index, action, reward, measures, journal in results:
            self._tallies[index].add(reward, measures)
            if journal is None:
                self._journals[index].write(action)
            else:
                self._journals[index] = journal
                finished.append(self._tallies[index].finish(index))
        return len(results), finished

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
                recorder.show(index, *self._seed(index, seed))
        return reason

    def _replay(self, index: int, saved: Any, recorder: Restorable) -> str | None:
        """Bring one env back, or say why it cannot be."""
        if not (saved and self._may_replay):
            return "this env's episodes cannot be replayed"
        journal = Journal.from_data(saved["journal"], self.action_space)
        if not journal.is_whole:
            return f"an episode had lasted over {LONGEST_EPISODE:,} steps"
        mismatch = "replaying an episode's actions led somewhere else"
        observation, _ = self._seed(index, journal.first_seed)
        if journal.generators is not None:
            self._randomness[index].rewind(journal)
            observation, _ = self._reset(index, None)
        tally, env = self._tallies[index], self.envs[index]
        for action in journal.actions:
            observation, reward, terminated, truncated, info = env.step(private_copy(action))
            if terminated or truncated:
                return mismatch
            tally.add(read_reward(reward), read_measures(info, self._reductions, ended=False))
        self._journals[index] = journal
        matches = tally.reward == saved["reward"] and recorder.is_showing(index, observation)
        return None if matches else mismatch

    def close(self) -> None:
        if self._owns_envs:
            for env in self.envs:
                env.close()


def _attribute(env: gym.Env, name: str, default: Any = None) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else default


def _can_replay(env: gym.Env) -> bool:
    return _attribute(env, "restorable", True) and not getattr(env.spec, "nondeterministic", False)


def _refuse_old_api(error: Exception) -> None:
    """Recognise the old API by how it breaks Gymnasium's own wrappers, and our calls."""
    signs = ("(expected 5, got 4)", "reset() got an unexpected keyword argument")
    if any(sign in str(error) for sign in signs):
        raise InputError(OLD_API) from None
