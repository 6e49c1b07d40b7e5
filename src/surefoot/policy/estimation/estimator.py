"""Estimating a policy's reward from a log in two ways, and declining where the log cannot tell."""

import math
from functools import cached_property

import numpy as np

from surefoot.core.errors import is_users_fault
from surefoot.core.seeds import derive_seed
from surefoot.core.statistics import SampleMean, errors_in_interval
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.pools.global_generators import borrowing_global_generators
from surefoot.kit import Spaces
from surefoot.policy.estimation.acting import TargetPolicy
from surefoot.policy.estimation.estimate import Estimate
from surefoot.policy.estimation.evidence import Evidence
from surefoot.policy.estimation.fitted_q import fitted_q
from surefoot.policy.estimation.inputs import Inputs
from surefoot.policy.estimation.log import FEWEST_EPISODES, Log, Steps
from surefoot.policy.estimation.model import DynamicsModel
from surefoot.policy.trained import Trained

_FEWEST_STEPS, _MOST_INPUTS, _MOST_MODELLED, _LONGEST_MODELLED = 300, 1024, 32, 3000
_SAME, _ALIKE = 0.999, 0.98  # Agreement between two actions.
_LEAST_COVERED, _LEAST_COVERED_IN_LOG, _LEAST_FAMILIAR = 0.85, 0.75, 0.6
_FEWEST_EFFECTIVE_STEPS, _MOST_UNTRIED_CHOICES = 50, 0.25
_LARGEST_ERROR = 0.25  # As a share of the size of returns.
_DECAYS = (0.9, 0.6, 0.9)
# No spread between fits shows the bias that they share. These shares of the estimated difference
# from the log's mean stand for it, and come from tasks whose true values are known.
_BIAS_OF_FITTED_Q, _BIAS_OF_THE_MODEL = 0.25, 0.08
_REMEDY = "That takes a log whose actions vary more."


class _CannotTellError(Exception):
    """The reason to decline, as a sentence."""


class Estimator:
    """Values any number of policies from one log. What they all need is fitted once."""

    def __init__(self, steps: Steps, spaces: Spaces, seed: int) -> None:
        self._spaces, self._seed = spaces, seed
        self._log = Log(steps, self._random("log"))

    def _random(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self._seed, purpose))

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs(self._log, self._spaces, self._random("inputs"))

    @cached_property
    def _evidence(self) -> Evidence:
        return Evidence(self._log, self._spaces, self._inputs, self._random("evidence"))

    @property
    def _is_large(self) -> bool:
        """Whether states are too rich for a small network to learn the process or the rule."""
        return bool(self._inputs.tables) or self._log.steps.states.shape[1] > _MOST_MODELLED

    @cached_property
    def _model(self) -> DynamicsModel | None:
        """A dynamics model, unless states are large, masked or only symbols, or steps too few."""
        log, spaces = self._log, self._spaces
        if self._is_large or not (spaces.observation.n_reals and log.steps.masks.all()):
            return None
        shorter_half = np.sort(np.bincount(log.episode, log.is_followed))[: len(log.lengths) // 2]
        if shorter_half.sum() < _FEWEST_EFFECTIVE_STEPS or log.lengths.max() > _LONGEST_MODELLED:
            return None
        return DynamicsModel(log, self._inputs, len(spaces.action.options), self._random("model"))

    def estimate(self, who: Trained | Rule, greedy: bool) -> Estimate:
        """What `who` would earn. The same log, policy and seed always give the same estimate."""
        log, covered = self._log, 0.0
        try:
            self._check_log()
            target = TargetPolicy(who, self._spaces, greedy, derive_seed(self._seed, "acting"))
            with borrowing_global_generators(derive_seed(self._seed, "global")):
                actions = target.along(log.steps)
                agreement = self._agreement(actions)
                if agreement.min() > _SAME:
                    covered = 1.0
                    mean, error = log.mean_return / log.stretches, SampleMean.of(log.returns).error
                    value = self._widened(mean, error**2, bias=0, unknown=0)
                else:
                    is_covered = self._coverage(actions, agreement)
                    covered = float(is_covered.mean())
                    _check_steps_are_alike(who)
                    value = self._value(target, actions, agreement, is_covered)
        except _CannotTellError as error:
            return Estimate(logged=log.mean_return, covered=covered, reason=str(error))
        reach = errors_in_interval(len(log.lengths)) * value.error
        mean, low, high = (float(log.stretches * (value.mean + x)) for x in (0, -reach, reach))
        return Estimate(mean=mean, low=low, high=high, logged=log.mean_return, covered=covered)

    def _check_log(self) -> None:
        log, codec = self._log, self._spaces.observation
        if codec.images or codec.padded or codec.n_reals + sum(codec.symbol_options) > _MOST_INPUTS:
            raise _CannotTellError(
                "among pictures, sequences, graphs, or observations of over "
                f"{_MOST_INPUTS:,} numbers or values, too few logged states are alike."
            )
        if len(log.lengths) < FEWEST_EPISODES or len(log) < _FEWEST_STEPS:
            raise _CannotTellError(
                f"it is too short. An estimate takes {_FEWEST_STEPS} steps and, if they can end "
                f"early, {FEWEST_EPISODES} episodes."
            )

    def _agreement(self, actions: np.ndarray) -> np.ndarray:
        """From 1 where an action is the logged one, to 0 where it is unlike it."""
        logged, count = self._log.steps.actions, len(self._spaces.action.options)
        gaps = ((actions - logged) / np.maximum(self._inputs.actions.spread, 1e-3))[:, count:]
        nearness = np.exp(-2 * (gaps**2).sum(1) / max(gaps.shape[1], 1))
        return (nearness * (actions == logged)[:, :count].all(1)).astype(np.float32)

    def _coverage(self, actions: np.ndarray, agreement: np.ndarray) -> np.ndarray:
        """Whether the log has evidence for the action at each of its steps."""
        steps, codec = self._log.steps, self._spaces.action
        is_covered = self._evidence.covers(steps.states, self._log.steps_left, actions)
        if self._is_large and not self._evidence.explores_widely:
            is_covered &= agreement > 0.5  # A rule that is hard to learn would look like chance.
        choices = (
            actions[:, : len(codec.options)].clip(0, np.subtract(codec.options, 1)).astype(int)
        )
        is_allowed = np.take_along_axis(steps.masks, codec.masks.places(choices), 1).all(1)
        return (is_covered & is_allowed) | (agreement > _ALIKE)

    def _value(
        self,
        target: TargetPolicy,
        actions: np.ndarray,
        agreement: np.ndarray,
        is_covered: np.ndarray,
    ) -> SampleMean:
        # Along another's steps a memory drifts, and the actions there say little about the policy.
        has_drifted = target.remembers and agreement.mean() < _ALIKE
        if not has_drifted:
            _check_covered(is_covered.mean(), "the logged steps", _LEAST_COVERED_IN_LOG)
        by_model, by_q = self._by_model(target), None
        if not has_drifted:
            by_q = self._by_fitted_q(actions, agreement, is_covered, is_alone=not by_model)
        elif not by_model:
            raise _CannotTellError(
                "it has a memory, which its own actions would fill otherwise than the logged ones "
                "do, and these states cannot be modelled."
            )
        value = _combined([own for own in (by_model, by_q) if own])
        if not value.error <= _LARGEST_ERROR * self._size(value.mean):
            raise _CannotTellError(
                "its evidence is so thin that the answer could be off by half. A longer log would "
                "narrow that, as would one whose actions vary more."
            )
        return value

    def _by_model(self, target: TargetPolicy) -> SampleMean | None:
        if self._model is None:
            return None
        log = self._log
        # Each stretch from a logged start would hide a slow effect, such as a stock that runs out.
        stretches = min(round(log.stretches), _LONGEST_MODELLED // log.lengths.max())
        try:
            played = self._model.play(target.act, stretches, self._random("play"))
        except Exception as error:  # A rule need not be able to act in a state that is made up.
            if not is_users_fault(error):
                raise
            return None
        is_covered = self._evidence.covers(*played.steps)
        self._check_episodes(1 - is_covered.mean(), played.length)
        if (familiar := played.is_familiar.mean()) < _LEAST_FAMILIAR:
            raise _CannotTellError(
                f"it would spend {1 - familiar:.0%} of its steps where the log hardly ever went."
            )
        # Part of the spread between members is only the luck of the episodes that each played.
        members, each = played.returns.shape
        noise = played.returns.var(1, ddof=1).mean()
        spread = max(played.returns.mean(1).var(ddof=1) - noise / each, 0)
        variance = spread + noise / (members * each) + noise * stretches / len(log.lengths)
        unknown = 1 - np.mean(is_covered & played.is_familiar)
        return self._widened(played.returns.mean(), variance, _BIAS_OF_THE_MODEL, unknown)

    def _by_fitted_q(
        self, actions: np.ndarray, agreement: np.ndarray, is_covered: np.ndarray, is_alone: bool
    ) -> SampleMean | None:
        """Fitted Q's value, or None if too few steps bear on it. Alone, it judges coverage too."""
        log, random = self._log, self._random("fitted q")
        logged = self._inputs(log.steps.states, log.steps_left, log.steps.actions)
        own = self._inputs(log.steps.states, log.steps_left, actions)
        fits = [fitted_q(log, logged, own, agreement, decay, random) for decay in _DECAYS]
        means, errors, visits = map(np.array, zip(*fits, strict=True))
        visits = visits.mean(0)
        if not (length := visits.sum()) > math.sqrt(_FEWEST_EFFECTIVE_STEPS * visits @ visits):
            if is_alone:
                raise _CannotTellError(f"too few of its steps are like the policy's. {_REMEDY}")
            return None
        # An episode's first state, and each that one of the policy's steps leads to.
        arrivals = np.where(log.steps.first, 1 / len(log.lengths), np.roll(visits, 1).clip(0))
        uncovered = np.average(~is_covered, weights=arrivals)
        if is_alone:
            self._check_episodes(uncovered, length)
        variance = np.mean(errors**2) + means.var(ddof=1)
        return self._widened(means.mean(), variance, _BIAS_OF_FITTED_Q, uncovered)

    def _check_episodes(self, uncovered: float, length: float) -> None:
        """Judge the policy's own episodes, by the share of their steps that lack evidence."""
        log = self._log
        _check_covered(1 - uncovered, "the steps that it would take", _LEAST_COVERED)
        # An amount is like its neighbours, but one untried choice may lead anywhere.
        has_untried = self._spaces.action.options and not self._evidence.explores_widely
        if has_untried and uncovered * length > _MOST_UNTRIED_CHOICES:
            raise _CannotTellError(
                f"{uncovered * length:.2g} times an episode, it would make a choice that the log "
                f"never made in such a state. {_REMEDY}"
            )
        if not log.has_time_limit and length > np.quantile(log.lengths, 0.9):
            raise _CannotTellError(
                "its episodes would outlast nearly all the logged ones, which do not show how "
                "long one can go on."
            )

    def _widened(self, mean: float, variance: float, bias: float, unknown: float) -> SampleMean:
        """A value whose error also allows for bias, and for steps that the log does not show."""
        log = self._log
        # A few unknown steps lie at the edge of what is known. Where many are, they lie far out.
        unknown = unknown**1.5 + log.steps.after_gap.mean()
        unseen = bias * (mean - log.returns.mean()), unknown * self._size(mean)
        return SampleMean(float(mean), math.hypot(math.sqrt(variance), *unseen))

    def _size(self, mean: float) -> float:
        """How large returns are, even where they average 0."""
        return max(abs(mean), math.sqrt(np.mean(self._log.returns**2)))


def _check_steps_are_alike(who: Trained | Rule) -> None:
    """Both estimators give a policy as many steps as the logged episodes had."""
    env = who.settings.env if isinstance(who, Trained) else getattr(who, "env", None)
    if env and env.step_time:
        raise _CannotTellError(
            "its steps differ in length (env.step_time), so its episodes would hold another number "
            "of them than the logged ones. That takes a simulator."
        )


def _check_covered(share: float, steps: str, least: float) -> None:
    if share < least:
        raise _CannotTellError(
            f"on {1 - share:.0%} of {steps}, the policy's action is one that the log never took "
            f"in such a state. {_REMEDY}"
        )


def _combined(estimates: list[SampleMean]) -> SampleMean:
    """The inverse-variance mean. As they share their data, it is no surer than the best one."""
    means, errors = np.transpose([(own.mean, own.error + 1e-12) for own in estimates])
    mean = np.average(means, weights=errors**-2.0)
    disagreement = np.average((means - mean) ** 2, weights=errors**-2.0)
    return SampleMean(float(mean), math.sqrt(errors.min() ** 2 + disagreement))
