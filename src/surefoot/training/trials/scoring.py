"""Training a trial of `auto` or `tune`, and scoring its final policy."""

import math
import time
from collections.abc import Sequence
from functools import partial
from statistics import fmean

import numpy as np

from surefoot.core.config.settings import CountOrZero, NonNegative, Positive, Settings
from surefoot.core.config.sources import Source
from surefoot.core.seeds import derive_seed
from surefoot.policy.evaluation.api import evaluate_by_settings
from surefoot.policy.evaluation.results import each_episode, excess_of, identities, keys_given
from surefoot.policy.policy import whole
from surefoot.settings.resolving import AlgorithmSpec
from surefoot.training.launch import Launch
from surefoot.training.result import Run, last_evaluation, latest_policy
from surefoot.training.session.periodic_evaluation import ONLY_THE_FINAL_POLICY
from surefoot.training.start import start_run

SLIGHT_EXCESS = 0.1
"""An excess over the limits that does not count, since a final policy hovers around them."""
_SHORTEST_SECONDS = 1e-6


class TrialScore(Settings):
    """How a trial's final policy did. If there is none, `reason` says why."""

    reason: str | None = None
    scores: tuple[float | None, ...] = ()  # Each episode's `eval.metric`.
    identities: tuple[int | None, ...] = ()  # Equal for episodes that repeat one another.
    has_metric: bool = True  # Not so if it is a key of `info` that the env never gave.
    excess: NonNegative = 0.0  # Over the limits.
    steps: CountOrZero = 0
    seconds: Positive = 1.0
    episode_steps: Positive = 1.0
    episode_seconds: Positive = 1.0

    @property
    def mean(self) -> float:
        """The mean score, or NaN if no episode has one."""
        scores = np.array(self.scores, float)
        return float(np.nanmean(scores)) if np.isfinite(scores).any() else math.nan


def unless_interrupted(run: Run) -> Run:
    """In a notebook, a run that Ctrl-C stopped returns, but the next trial must not start."""
    if run.stopped_by == "signal":
        raise KeyboardInterrupt
    return run


def train_trial(
    algorithm: AlgorithmSpec, sources: Sequence[Source], launch: Launch, preset: bool
) -> Run:
    """A run with no folder, of which only the final policy counts."""
    sources = [*sources, ONLY_THE_FINAL_POLICY]
    return unless_interrupted(start_run(algorithm, sources, launch, preset=preset))


def score_final_policy(
    run: Run, launch: Launch, episodes: int | None = None, most_seconds: float = math.inf
) -> TrialScore:
    """Score a trial by its last evaluation, or by up to `episodes` within `most_seconds`."""
    trained = whole(policy := latest_policy(run))
    seed = derive_seed(trained.settings.seed, "race") // 2
    play = partial(evaluate_by_settings, policy, seed, launch.env_object, launch.eval_env)
    result, began = last_evaluation(run), time.monotonic()
    if result is None and episodes and most_seconds < math.inf:
        play(steps=1)  # So that the compiler is not timed.
        began = time.monotonic()
        first = play(episodes=1)  # A trained policy's episodes may be far longer.
        episodes = int(min(episodes, most_seconds / _seconds_since(began)))
        result = first if episodes <= 1 else None
    if result is None:
        began = time.monotonic()
        result = play(episodes=episodes)
    metric = trained.settings.eval.metric
    return TrialScore(
        scores=tuple(each_episode(result, metric).tolist()),
        identities=tuple(identities(result)),
        has_metric=metric in ("reward", "length", *trained.info_keys, *keys_given(result)),
        excess=excess_of(result),
        steps=run.steps,
        seconds=run.seconds,
        episode_steps=fmean(result.lengths),
        episode_seconds=_seconds_since(began) / len(result.lengths),
    )


def _seconds_since(moment: float) -> float:
    return max(time.monotonic() - moment, _SHORTEST_SECONDS)
