"""What a moment of random play tells about an env."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import fmean, median
from typing import Any

import numpy as np

from surefoot.core.naming.rules import find_rule
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.kinds import has_simulator
from surefoot.envs.multi_agent.policy_mapping import map_agents
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.notices import fitted_actions
from surefoot.envs.pools.opening import SameEnvError, SecondCopyError, open_pool
from surefoot.envs.pools.pool import Pool
from surefoot.envs.source import EnvSource
from surefoot.envs.spaces.entries import Entry
from surefoot.envs.spaces.nesting import pick
from surefoot.kit import Spaces
from surefoot.kit.networks.normaliser import SHIFTS_OF_A_WINDOW
from surefoot.kit.networks.tables.table import entry_name
from surefoot.policy.evaluation.results import Criteria, Evaluation
from surefoot.policy.evaluation.scorer import EpisodePlan, Scorer
from surefoot.policy.mapping import for_evaluation
from surefoot.rollout.episode_loop import Observer
from surefoot.settings.schema import DEFAULT_EVAL_CAP, RunSettings
from surefoot.training.table_sizes import with_max_rows

_FEWEST_STEPS, _MOST_STEPS, _MOST_SECONDS = 4, 2000, 0.5
_STEPS_OF_THE_RULE = 20
_MOST_SHARE_OF_CALLS = 0.01
_SHARE_OF_CHANGING_REWARDS = 0.25
_SHORTEST_STEP = 1e-6
_MOST_SECONDS_TO_MAKE_IF_LIGHT = 0.03


@dataclass(frozen=True)
class Reading:
    """What was measured of an env, for choosing recipes and dividing the budget."""

    spaces: Spaces
    step_seconds: float  # With the time of any rule that is being improved.
    rule_seconds: float  # For a step of the baseline, with the env's own. 0 if there is none.
    length: float  # Of an episode; its time limit, if one is known.
    is_sparse: bool
    exists_once: bool
    takes_n_envs: bool  # Not so a live env or a vector env, which say how many there are.
    can_step: bool = True
    has_ended: bool = True  # If not, no time limit is known, and episodes are over `length`.
    terminates: bool = False  # Whether every episode came to an end of its own.
    windows: tuple[str, ...] = ()  # The entries that look like tables, but hold past steps.
    step_time: float = 0.0  # The mean of `env.step_time`, if that is set.
    is_light: bool = False  # Whether many copies of it can be made in a moment.
    is_game: bool = False
    team_spaces: tuple[Spaces, ...] = ()  # If its agents are in teams. `spaces` is the first's.
    is_ongoing: bool = False  # Whether it pays as it goes, and only a clock ends its episodes.

    @property
    def episode_steps(self) -> float:
        """The length of episode to allow for in an evaluation."""
        return self.length if self.has_ended else DEFAULT_EVAL_CAP

    def __str__(self) -> str:
        if not self.can_step:
            return "only spaces"
        pace = f"{1 / self.step_seconds:,.0f} steps/s"
        pace = pace if self.step_seconds < 0.5 else f"{self.step_seconds:.2g} s a step"
        notes = ["random play always scores the same"] if self.is_sparse else []
        notes += [f"{name or 'the observation'} is a window of past steps" for name in self.windows]
        if self.step_time:
            notes.append(f"a step lasts {self.step_time:.3g} units of time")
        length = f"episodes of {'about' if self.has_ended else 'over'} {self.length:,.0f} steps"
        return ", ".join([pace, length, *notes])


def read_env(settings: RunSettings, env: Any, trust: bool) -> Reading:
    """Play an env for a moment, and refuse a faulty env or rule. `env` stands in for its id."""
    rule = settings.baseline and Rule(find_rule(settings.baseline))
    with closing(EnvSource(settings.env, env)) as source:
        if settings.data.source and (spaces := _spaces_alone(source, settings)):
            return Reading(spaces, _SHORTEST_STEP, 0.0, 1.0, False, False, False, can_step=False)
        scorer, exists_once = _open(source, settings, trust)
        with closing(scorer):
            pool, steps = scorer.pool, _FEWEST_STEPS
            teams = tuple(settings.spaces(*own) for team, own in pool.team_spaces.items() if team)
            spaces = teams[0] if teams else _spaces(pool, source, settings)
            at_random, notes = Rule(total=settings.actions.total), _Notes(spaces)
            most = min(_MOST_STEPS, _MOST_SHARE_OF_CALLS * (settings.max_calls or math.inf))
            while True:
                played, seconds = _timed(
                    scorer, at_random, settings.seed, steps, [] if teams else [notes]
                )
                affordable = int(min(_MOST_SECONDS / seconds, most))
                if affordable < 2 * steps:
                    break
                steps = affordable
            is_unfinished = len(played.lengths) <= pool.size and sum(played.lengths) >= steps
            steps = min(steps, _STEPS_OF_THE_RULE)
            _, rule_seconds = _timed(scorer, rule, settings.seed, steps) if rule else (None, 0.0)
            if settings.improve:  # That rule runs at every step of the policy too.
                improved = Rule(find_rule(settings.improve))
                seconds = max(seconds, _timed(scorer, improved, settings.seed, _FEWEST_STEPS)[1])
            spec = getattr(pool.first, "spec", None)
            limit = settings.env.max_episode_steps or getattr(spec, "max_episode_steps", None)
            takes_n_envs = isinstance(pool, EnvList) and not source.is_single_object
            return Reading(
                spaces,
                seconds,
                rule_seconds,
                limit or fmean(played.lengths),
                len(played.returns) > 2 and len(set(played.returns)) == 1,
                exists_once,
                takes_n_envs,
                has_ended=bool(limit) or not is_unfinished,
                terminates=notes.endings == {"terminated"},
                windows=notes.windows(),
                step_time=_mean_step_time(played, settings),
                is_light=takes_n_envs and not exists_once and _is_light(source),
                is_ongoing=notes.pays_as_it_goes and len(set(played.lengths)) == 1,
                is_game=pool.mapping is not None,
                team_spaces=teams,
            )


class _Notes(Observer):
    """How episodes end, how rewards vary, and which tables shift by a row at each step."""

    def __init__(self, spaces: Spaces) -> None:
        self.endings: set[str] = set()
        self._rewards: list[float] = []
        entries = spaces.observation.real_entries
        self._boxes = [entry for entry in entries if entry.is_table and not entry.is_padded]
        self._shifts: dict[Entry, list[bool]] = {entry: [] for entry in self._boxes}
        self._latest: dict[int, list[np.ndarray]] = {}

    def on_reset(self, env: int, observation: Any, mask: Any) -> None:
        tables = (np.array(pick(observation, entry.path), float) for entry in self._boxes)
        self._latest[env] = list(tables)

    def on_step(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        self._rewards.append(reward)
        if terminated or truncated:
            self.endings.add("terminated" if terminated else "truncated")
            return
        earlier = self._latest[env]
        self.on_reset(env, observation, mask)
        for entry, before, after in zip(self._boxes, earlier, self._latest[env], strict=True):
            if not np.array_equal(before, after):
                is_up = np.array_equal(before[1:], after[:-1])
                self._shifts[entry].append(is_up or np.array_equal(before[:-1], after[1:]))

    @property
    def pays_as_it_goes(self) -> bool:
        """Whether the reward often differs from the one before."""
        changes = [before != after for before, after in pairwise(self._rewards)]
        return fmean(changes or [0]) > _SHARE_OF_CHANGING_REWARDS

    def windows(self) -> tuple[str, ...]:
        """The names of the entries that are windows of past steps."""
        shares = {entry: fmean(shifts or [0]) for entry, shifts in self._shifts.items()}
        return tuple(entry_name(entry) for entry in shares if shares[entry] > SHIFTS_OF_A_WINDOW)


def _spaces(pool: Pool, source: EnvSource, settings: RunSettings) -> Spaces:
    """The spaces as a run would read them, but for any rule's proposal."""
    settings = settings.changed(actions=fitted_actions(pool, settings.actions, settings.seed))
    settings = with_max_rows(settings, source, pool).changed(improve=None)
    return settings.spaces(pool.observation_space, pool.action_space)


def _mean_step_time(played: Evaluation, settings: RunSettings) -> float:
    if not (key := settings.env.step_time):
        return 0.0
    return played.info[key] / (fmean(played.lengths) if settings.log.info[key] == "sum" else 1)


def _is_light(source: EnvSource) -> bool:
    began = time.perf_counter()
    with closing(open_pool(source, 1, {}, make_mapping=map_agents)):
        return time.perf_counter() - began < _MOST_SECONDS_TO_MAKE_IF_LIGHT


def _spaces_alone(source: EnvSource, settings: RunSettings) -> Spaces | None:
    """The spaces of an env that has no simulator; None for one that has."""
    if has_simulator(source.peek()):
        return None
    with closing(open_pool(source, 1, {})) as env:
        return _spaces(env, source, settings)


def _open(source: EnvSource, settings: RunSettings, trust: bool) -> tuple[Scorer, bool]:
    """A scorer, and whether the env exists only once. Asking for one env says that it does."""
    exists_once, is_ours = settings.env.n_envs == 1 or source.is_single_object, True
    make_mapping = partial(for_evaluation, settings.agents, trust, total=settings.actions.total)
    open_scorer = partial(Scorer, None, source, Criteria(settings.log.info), make_mapping)
    if not exists_once:
        try:
            return open_scorer(n_envs=2), False
        except (SecondCopyError, SameEnvError) as error:
            is_ours = isinstance(error, SecondCopyError)
    scorer = open_scorer(n_envs=1)
    scorer.pool.owns_envs &= is_ours
    return scorer, True


def _timed(
    scorer: Scorer, rule: Rule, seed: int, steps: int, observers: Sequence[Observer] = ()
) -> tuple[Evaluation, float]:
    """Play a rule, and time a step. The median leaves out what the first compiles or loads."""
    moments: list[float] = []

    def note_the_time() -> None:
        moments.append(time.perf_counter())

    plan = EpisodePlan(seed, 1, steps, between_steps=note_the_time, observers=observers)
    played = scorer.play_rule(rule, plan)
    note_the_time()
    seconds = median(after - before for before, after in pairwise(moments))
    return played, max(seconds, _SHORTEST_STEP)
