"""What a moment of random play tells about an env."""

import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import fmean, median
from typing import Any

from surefoot.core.naming.rules import find_rule
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.kinds import has_simulator
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.opening import SameEnvError, SecondCopyError, open_pool
from surefoot.envs.source import EnvSource
from surefoot.kit import Spaces
from surefoot.policy.evaluation.evaluator import Evaluator
from surefoot.policy.evaluation.results import Evaluation
from surefoot.policy.mapping import for_evaluation
from surefoot.policy.watching import Watch
from surefoot.settings.schema import DEFAULT_EVAL_CAP, RunSettings

_FEWEST_STEPS, _MOST_STEPS, _MOST_SECONDS = 4, 2000, 0.5
_STEPS_OF_THE_RULE = 20
_SHORTEST_STEP = 1e-6


@dataclass(frozen=True)
class Reading:
    """What was measured of an env, for choosing recipes and dividing the budget."""

    spaces: Spaces
    step_seconds: float
    rule_seconds: float  # For a step of the baseline, with the env's own. 0 if there is none.
    length: float  # Of an episode; its time limit, if one is known.
    is_sparse: bool
    exists_once: bool
    takes_n_envs: bool  # Not so a live env or a vector env, which say how many there are.
    can_step: bool = True
    has_ended: bool = True  # If not, no time limit is known, and episodes are over `length`.

    @property
    def episode_steps(self) -> float:
        """What to allow for in an evaluation."""
        return self.length if self.has_ended else DEFAULT_EVAL_CAP

    def __str__(self) -> str:
        if not self.can_step:
            return "only spaces"
        pace = f"{1 / self.step_seconds:,.0f} steps/s"
        pace = pace if self.step_seconds < 0.5 else f"{self.step_seconds:.2g} s a step"
        notes = ["random play always scores the same"] if self.is_sparse else []
        length = f"episodes of {'about' if self.has_ended else 'over'} {self.length:,.0f} steps"
        return ", ".join([pace, length, *notes])


def read_env(settings: RunSettings, env: Any, trust: bool) -> Reading:
    """`env` is what was given in place of its id. A faulty env or rule is refused here."""
    rule = settings.eval.baseline and Rule(find_rule(settings.eval.baseline))
    with closing(EnvSource(settings.env, env)) as source:
        if settings.data.source and (spaces := _spaces_alone(source)):
            return Reading(spaces, _SHORTEST_STEP, 0.0, 1.0, False, False, False, can_step=False)
        evaluator, exists_once = _open(source, settings, trust)
        with closing(evaluator):
            pool, steps = evaluator.pool, _FEWEST_STEPS
            while True:
                played, seconds = _timed(evaluator, Rule(), settings.seed, steps)
                affordable = min(int(_MOST_SECONDS / seconds), _MOST_STEPS)
                if affordable < 2 * steps:
                    break
                steps = affordable
            is_unfinished = len(played.lengths) <= pool.size and sum(played.lengths) >= steps
            steps = min(steps, _STEPS_OF_THE_RULE)
            _, rule_seconds = _timed(evaluator, rule, settings.seed, steps) if rule else (None, 0.0)
            spec = getattr(pool.first, "spec", None)
            limit = settings.env.max_episode_steps or getattr(spec, "max_episode_steps", None)
            return Reading(
                Spaces(pool.observation_space, pool.action_space, settings.env.channels),
                seconds,
                rule_seconds,
                limit or fmean(played.lengths),
                len(played.returns) > 2 and len(set(played.returns)) == 1,
                exists_once,
                isinstance(pool, EnvList) and not source.is_single_object,
                has_ended=bool(limit) or not is_unfinished,
            )


def _spaces_alone(source: EnvSource) -> Spaces | None:
    """Those of an env that has no simulator."""
    if has_simulator(source.peek()):
        return None
    with closing(open_pool(source, 1, {})) as env:
        return Spaces(env.observation_space, env.action_space, source.settings.channels)


def _open(source: EnvSource, settings: RunSettings, trust: bool) -> tuple[Evaluator, bool]:
    """Also gives whether there can be only one of it. Asking for one env says so too."""
    exists_once, is_ours = settings.env.n_envs == 1 or source.is_single_object, True
    make_mapping = partial(for_evaluation, settings.agents, trust)
    if not exists_once:
        try:
            return Evaluator(None, source, 2, settings.log.info, Watch(), make_mapping), False
        except (SecondCopyError, SameEnvError) as error:
            is_ours = isinstance(error, SecondCopyError)
    evaluator = Evaluator(None, source, 1, settings.log.info, Watch(), make_mapping)
    evaluator.pool.owns_envs &= is_ours
    return evaluator, True


def _timed(evaluator: Evaluator, rule: Rule, seed: int, steps: int) -> tuple[Evaluation, float]:
    """The median leaves out what a first step compiles or loads."""
    moments: list[float] = []
    played = evaluator.run_baseline(
        rule, seed, 1, steps=steps, between_steps=lambda: moments.append(time.perf_counter())
    )
    moments.append(time.perf_counter())
    return played, max(
        median(after - before for before, after in pairwise(moments)), _SHORTEST_STEP
    )
