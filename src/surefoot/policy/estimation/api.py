"""`surefoot.evaluate` with `data`: reading the log as training does, and estimating from it."""

import logging
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from surefoot.core.config.logs_in_memory import with_log_wrapped
from surefoot.core.errors import InputError
from surefoot.core.naming.classes import short_name
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.multi_agent.game import game_in
from surefoot.envs.names import Names, fit_names, names_in
from surefoot.envs.source import EnvSource
from surefoot.envs.spaces.actions.masks import NOT_JOINT
from surefoot.envs.spaces.actions.settings import ActionSettings
from surefoot.kit import Spaces
from surefoot.learning.datasets.reading import read_data
from surefoot.learning.datasets.transitions import Transitions, counted
from surefoot.policy.estimation.estimate import EvaluationFromLog
from surefoot.policy.estimation.estimator import Estimator
from surefoot.policy.estimation.log import Steps
from surefoot.policy.policy import takes_mask
from surefoot.policy.trained import Trained
from surefoot.policy.wrapped import acting_wrappers
from surefoot.settings.data import DataSettings, is_played

logger = logging.getLogger("surefoot")
_BEHIND_WRAPPERS = (
    "This policy acts behind env.wrappers (%s), so the log must hold what they give, as its own "
    "trace does, and not the env's own observations and actions."
)
_ONE_AGENT = "A log holds the steps of one agent, so it cannot value play in a PettingZoo env."


def estimate_policy(policy: Trained, data: Any, greedy: bool, seed: int) -> EvaluationFromLog:
    """Value a policy from a log, which must hold what it sees and does behind any wrappers."""
    settings, spaces = policy.settings, policy.bound.spaces
    if settings.agents.competitive is not None:
        raise InputError(_ONE_AGENT)
    wrappers = ", ".join(short_name(own["type"]) for own in acting_wrappers(policy))
    if settings.improve and wrappers:
        raise InputError(
            "This policy's rule reads the env beneath env.wrappers, which a log of the policy's "
            "own observations does not show. Evaluate it in the env."
        )
    own = spaces.observation.space, spaces.action.space
    plain = Spaces(*own, spaces.channels, 0, spaces.action.settings, spaces.max_rows)
    names: Names = {}
    with suppress(InputError):  # They may be for what its wrappers hide.
        names = fit_names(settings.env.names, own[0])
    if wrappers and _could_misread(policy):
        raise InputError(
            f"This policy acts behind env.wrappers ({wrappers}), and a log of the env's own "
            "observations and actions cannot be told from one of theirs. Evaluate it in the env, "
            "or value a rule that applies those wrappers and then calls policy.act."
        )
    if wrappers:
        logger.warning(_BEHIND_WRAPPERS, wrappers)
    return _estimate(policy, _read(data, settings.data, plain, names), plain, greedy, seed)


def _could_misread(policy: Trained) -> bool:
    """Whether the bare env's log would fit. One that learned from a log has set the convention."""
    source, spaces = policy.settings.data.source, policy.bound.spaces
    if source is not None and not is_played(source):
        return False
    wrapped = spaces.observation.space, spaces.action.space
    pairs = zip(policy.env_spaces or wrapped, wrapped, strict=True)
    return all(bare.shape == own.shape for bare, own in pairs)


def estimate_rule(rule: Rule, source: EnvSource, data: Any, seed: int) -> EvaluationFromLog:
    """Value a rule from a log. The env gives only its spaces, and need have no `step`."""
    with closing(source):
        env = source.make() if source.settings.wrappers else source.peek()
        if game_in(env):
            raise InputError(_ONE_AGENT)
        pair = env.observation_space, env.action_space, source.settings.channels
        spaces = Spaces(*pair, actions=ActionSettings(total=rule.total))
        names = names_in(source, spaces.observation.space)
    try:
        steps = _read(data, DataSettings(), spaces, names)
    except InputError as error:  # A rule can obey either kind of mask, so the log decides.
        if str(error) != NOT_JOINT:
            raise
        spaces = Spaces(*pair, actions=ActionSettings(total=rule.total, joint_mask=True))
        steps = _read(data, DataSettings(), spaces, names)
    return _estimate(rule, steps, spaces, True, seed)


def _read(data: Any, stored: DataSettings, spaces: Spaces, names: Names) -> Transitions:
    """`data` is a log, or settings with one as their `source`. They are laid over those stored."""
    data = with_log_wrapped({"data": data})["data"]
    given = data if isinstance(data, Mapping) else {"source": data}
    settings = DataSettings.parse(stored.to_data() | dict(given), "data")
    if settings.source is None or is_played(settings.source):
        raise InputError("data must be a log: a file, a DataFrame, a dict of arrays or minari:ID.")
    return read_data(settings, spaces, True, None, names)


def _estimate(
    who: Trained | Rule, data: Transitions, spaces: Spaces, greedy: bool, seed: int
) -> EvaluationFromLog:
    steps = Steps.of(data)
    if isinstance(who, Trained) and who.has_masks and takes_mask(spaces) and steps.masks.all():
        raise InputError(
            "This policy was trained with action masks, and the log has none, so the policy could "
            "choose forbidden actions. Name the mask's columns with data.mask."
        )
    estimate = Estimator(steps, spaces, seed).estimate(who, greedy)
    size = f"Data: {len(data):,} steps in {counted(int(steps.first.sum()), 'episode')}."
    return EvaluationFromLog([], [], {}, estimate=estimate, notes=(size, *data.notes))
