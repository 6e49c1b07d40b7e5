"""Getting the transitions that the setting `data` names."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from typing import Any

from surefoot.core.errors import InputError
from surefoot.core.naming.rules import find_rule
from surefoot.core.seeds import derive_seed
from surefoot.envs.calls import current_meter
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.kinds import NO_SIMULATOR, has_simulator
from surefoot.envs.names import names_in
from surefoot.envs.pools.global_generators import borrowing_global_generators
from surefoot.envs.pools.opening import open_pool
from surefoot.envs.pools.pool import Pool
from surefoot.envs.source import EnvSource
from surefoot.kit import Spaces
from surefoot.learning.datasets.reading import read_data
from surefoot.learning.datasets.recording import Recording
from surefoot.learning.datasets.transitions import Transitions
from surefoot.policy.rules import RulePlayer, beneath_wrappers
from surefoot.rollout.episode_loop import EpisodeLoop, Observer
from surefoot.settings.calls import data_calls
from surefoot.settings.data import kind_of
from surefoot.settings.schema import RunSettings

MOST_STEPS_OF_A_RULE = 1_000_000
# A hundred short episodes are too few steps to clone.
_USUAL_EPISODES, _USUAL_STEPS = 100, 20_000


def gather(
    settings: RunSettings, spaces: Spaces, source: EnvSource, pool: Pool | None, needs_rewards: bool
) -> Transitions:
    """Read a log, or let a rule play: in any `pool`, since the env may exist only once."""
    name, step_time = str(settings.data.source), settings.env.step_time if needs_rewards else None
    if kind_of(name) != "rule":
        names = names_in(source, spaces.observation.space)
        return read_data(settings.data, spaces, needs_rewards, step_time, names)
    rule, seed = Rule(find_rule(name)), derive_seed(settings.seed, "data") // 2
    with (
        borrowing_global_generators(seed),
        nullcontext(pool) if pool else closing(open_pool(source, 1, {})) as envs,
        beneath_wrappers(rule, envs, acts_outside=True) as outside,
    ):
        return record(outside, envs, spaces, settings, seed)


def record(
    rule: Rule,
    pool: Pool,
    spaces: Spaces,
    settings: RunSettings,
    seed: int,
    n_steps: range | None = None,
    label: Callable[[], Any] | None = None,
) -> Transitions:
    """Let a rule play `data.episodes`, or else whole episodes of about `n_steps` in all.

    What `label` gives after each of the rule's choices is recorded in that action's place.
    """
    if not has_simulator(pool.first):
        raise InputError(NO_SIMULATOR)
    meter, episodes = current_meter() if settings.max_calls else None, settings.data.episodes
    last_call = meter.used + data_calls(settings) if meter else 0
    if episodes:
        n_steps = range(MOST_STEPS_OF_A_RULE)
    elif n_steps:
        episodes = 1
    else:
        episodes, n_steps = _USUAL_EPISODES, range(_USUAL_STEPS, MOST_STEPS_OF_A_RULE)
    active, recording = [env == 0 for env in range(pool.size)], Recording(spaces)
    with pool.locating_faults(lambda: len(recording), role="env in which the rule played"):
        player = _FirstEnvPlayer(rule, pool)
        player.reseed(0, seed)
        loop = EpisodeLoop(pool, player, [_DataObserver(recording, pool, label)])
        loop.start(range(seed, seed + pool.size))
        for steps in range(1, n_steps.stop + 1):
            _, finished = loop.step(active)
            episodes -= len(finished)
            if finished and episodes <= 0 and steps >= n_steps.start:
                break
            if meter and meter.used >= last_call:
                break
    return recording.finish()


class _FirstEnvPlayer(RulePlayer):
    """Plays one env, since a rule may remember. A vector env's others are sent the same action."""

    def show(
        self, env: int, agent: int | None, observation: Any, mask: Any, first: bool, is_final: bool
    ) -> None:
        if env == 0:
            super().show(env, agent, observation, mask, first, is_final)

    def act(self) -> list[Any]:
        return super().act() * self._pool.size


class _DataObserver(Observer):
    """Records the first env's steps. An episode's start counts once an action follows it."""

    def __init__(self, recording: Recording, pool: Pool, label: Callable[[], Any] | None) -> None:
        self._recording, self._pool, self._label = recording, pool, label
        self._start: tuple[Any, Any] | None = None

    def on_reset(self, env: int, observation: Any, mask: Any) -> None:
        if env == 0:
            self._start = observation, mask

    def on_actions(self, actions: list[Any]) -> None:
        if self._start:
            self._recording.begin(*self._start)
        self._start, self._action = None, self._label() if self._label else actions[0]

    def on_step(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        ended = bool(terminated or truncated)
        result = reward, observation, mask, bool(terminated), ended, self._pool.duration(env)
        self._recording.add(self._action, *result)
