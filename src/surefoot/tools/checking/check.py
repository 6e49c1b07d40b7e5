"""Whether an env is fit to train on, and with what: the work behind `surefoot check`."""

import logging
import re
import traceback
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import env_checker

from surefoot.algorithms.registry import find_algorithm, fitting_algorithms
from surefoot.core.config.merging import flatten
from surefoot.core.config.settings import Count, Settings
from surefoot.core.config.sources import Source, as_sources, with_shorthands
from surefoot.core.display import Shown
from surefoot.core.errors import SurefootError
from surefoot.envs.compatibility.exits import EnvExitError, refusing_exit
from surefoot.envs.compatibility.time_limits import has_time_limit
from surefoot.envs.kinds import OLD_API, can_close
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.notices import fitted_actions
from surefoot.envs.pools.opening import SecondCopyError, open_pool
from surefoot.envs.pools.pool import Pool
from surefoot.envs.pools.vector import VectorPool
from surefoot.envs.source import EnvSource
from surefoot.envs.spaces.wording import brief
from surefoot.envs.spaces.writers import BadValueError
from surefoot.kit import Spaces
from surefoot.learning.bound_algorithm import can_bind
from surefoot.policy.mapping import for_evaluation
from surefoot.settings.resolving import Resolved, resolve_without_algorithm
from surefoot.settings.schema import RunSettings
from surefoot.tools.checking import findings
from surefoot.tools.checking.findings import CheckFinding
from surefoot.tools.checking.random_play import RandomPlay
from surefoot.training.build import build_run
from surefoot.training.lone_env import why_not_replay
from surefoot.training.table_sizes import with_max_rows

logger = logging.getLogger("surefoot")
# Gymnasium's advice on wrappers and bounds does not apply here, or is given by our own checks.
_NOT_OUR_CONCERN = re.compile("unwrapped version|probably too (low|high)|symmetric and normalized")
_ANSWERS = {True: "yes", False: "no", None: "not tested"}
_COMPILED = "Training uses a compiled form of this env, which is faster than the speed below."
_NEW_EPISODE = "By default, resuming starts a new episode: {}."
_SAID_ALREADY = {
    "outside-space": re.compile("within the observation space|dtype"),
    "unseeded": re.compile("eterministic|np_random|random (number )?generat"),
}


@dataclass(repr=False)
class Report(Shown):
    """The result of checking an env. Facts that it never got as far as are None."""

    env: str
    findings: list[CheckFinding] = field(default_factory=list)
    observation_space: str | None = None
    action_space: str | None = None
    steps: int | None = None
    episodes: int | None = None
    random_reward: float | None = None
    exact_resume: bool | None = None
    steps_per_second: float | None = None
    algorithms: list[str] = field(default_factory=list)

    @property
    def errors(self) -> list[CheckFinding]:
        """The findings that rule training out."""
        return [finding for finding in self.findings if finding.level == "error"]

    @property
    def ok(self) -> bool:
        """Whether it can be trained on."""
        return not self.errors

    def to_data(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"ok": self.ok, **asdict(self)}

    def to_text(self, with_notes: bool = True) -> str:
        """The report for a person."""
        lines = [f"Env: {self.env}"]
        if self.observation_space:
            lines += [f"Observations: {self.observation_space}", f"Actions: {self.action_space}"]
        if self.steps:
            reward = self.random_reward
            mean = "" if reward is None else f", with a mean reward of {reward:.4g}"
            lines.append(f"Random play: {self.steps:,} steps and {self.episodes:,} episodes{mean}")
        lines += [
            f"{finding.level.capitalize()}: {finding.message}"
            for finding in self.findings
            if finding.level == "warning" or (finding.level == "note" and with_notes)
        ]
        if self.errors:
            return "\n".join([*lines, "It cannot be trained on as it is."])
        if all(finding.level == "note" for finding in self.findings):
            lines.append("No problems found.")
        return "\n".join(
            [
                *lines,
                f"Exact resume: {_ANSWERS[self.exact_resume]}",
                f"Speed: {self.steps_per_second:,.0f} steps/s",
                f"Algorithms that fit: {', '.join(self.algorithms)}",
            ]
        )


class _CheckArguments(Settings):
    steps: Count


def check(
    env: Any = None,
    steps: int | str = 2000,
    *,
    config: Source | Sequence[Source] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Report:
    """Take `steps` random steps in an env, behind its wrappers, and report its faults.

    A faulty env raises nothing: the report's `ok` is then false, and its `findings` say why. The
    other arguments are as for `train`.
    """
    sources = [*as_sources(config), with_shorthands(settings, None, env_kwargs)]
    given = None if isinstance(env, str) else env
    resolved = resolve_without_algorithm(env, sources)
    request = _CheckArguments.parse({"steps": steps})
    report = Report(resolved.settings.env.id or "your env")
    try:
        with refusing_exit(), closing(EnvSource(resolved.settings.env, given)) as source:
            _examine(source, resolved, request.steps, report)
    except SurefootError as error:
        report.findings.append(CheckFinding("error", _topic_of(error), str(error)))
    except Exception as error:
        logger.warning("%s", "".join(traceback.format_exception(error)).rstrip())
        message = f"The env raised {type(error).__name__}: {error} (the traceback shows where)."
        report.findings.append(CheckFinding("error", "raised", message))
    return report


def _topic_of(error: SurefootError) -> str:
    if str(error) == OLD_API:
        return "old-api"
    if isinstance(error, EnvExitError):
        return "raised"
    return "bad-value" if isinstance(error, BadValueError) else "unusable"


def _examine(source: EnvSource, resolved: Resolved, steps: int, report: Report) -> None:
    settings = resolved.settings
    with closing(_open(source, settings)) as pool:
        if pool.mapping and pool.mapping.teams:
            pool.close()
            _examine_teams(source, resolved, steps, report, pool.mapping)
            return
        settings = settings.changed(actions=fitted_actions(pool, settings.actions, settings.seed))
        settings = with_max_rows(settings, source, pool)
        spaces = settings.changed(improve=None).spaces(pool.observation_space, pool.action_space)
        is_multi_agent = pool.mapping is not None
        if pool.mapping is not None:
            report.findings.append(findings.describe_agents(pool.first, pool.mapping))
            settings = settings.changed(agents={"competitive": pool.mapping.is_competitive})
        report.observation_space = brief(pool.observation_space)
        report.action_space = brief(pool.action_space)
        play = RandomPlay(spaces, pool.size, settings.seed)
        try:
            play.run(pool, steps)
        except BadValueError as error:
            where = f"step {len(play.shown):,}" if play.shown else "the first reset"
            raise BadValueError(f"{error} (at {where}). Fix the env.") from None
        is_limited, frees_itself = has_time_limit(pool.first), can_close(pool.first)
    report.steps, report.episodes = play.steps, len(play.episodes)
    if play.episodes:
        report.random_reward = float(np.mean([episode.reward for episode in play.episodes]))
    report.steps_per_second = report.steps / max(play.env_seconds, 1e-9)
    try:
        _open(source, settings).close()
    except Exception as error:
        if frees_itself and settings.eval.every:
            raise SecondCopyError(error) from error
        report.findings.append(CheckFinding("warning", "notice", str(SecondCopyError(error))))
        report.findings += findings.judge_play(play, spaces, is_limited)
        report.algorithms = _fitting(spaces, is_multi_agent)
        return
    spaces = _build_as_training_does(source, settings, flatten(resolved.chosen), report)
    randomness = _judge_randomness(source, settings, play)
    report.exact_resume = randomness is None
    report.findings += [*findings.judge_play(play, spaces, is_limited), *filter(None, [randomness])]
    with closing(_open(source, settings)) as pool:
        if isinstance(pool, EnvList) and not is_multi_agent:
            report.findings += list(_ask_gymnasium(pool.first.env, play, report.findings))
    report.algorithms = _fitting(spaces, is_multi_agent)


def _examine_teams(
    source: EnvSource, resolved: Resolved, steps: int, report: Report, mapping: PolicyMapping
) -> None:
    """Each team is examined as if it alone learned."""
    settings = resolved.settings.changed(agents={"competitive": mapping.is_competitive})
    seen, actions, algorithms = [], [], []
    for team, agents in mapping.teams.items():
        _examine(source, replace(resolved, settings=settings.for_team(agents)), steps, report)
        seen.append(f"{report.observation_space} for {team}")
        actions.append(f"{report.action_space} for {team}")
        algorithms.append(report.algorithms)
    report.observation_space, report.action_space = "; ".join(seen), "; ".join(actions)
    report.algorithms = [x for x in report.algorithms if all(x in own for own in algorithms)]
    note = f"Each team learns its own policy (agents.policies): {', '.join(mapping.teams)}."
    report.findings = [*dict.fromkeys(report.findings), CheckFinding("note", "agents", note)]
    report.random_reward = None  # It would be only the last team's.


def _fitting(spaces: Spaces, is_multi_agent: bool) -> list[str]:
    names = [name for name in fitting_algorithms(spaces) if can_bind(find_algorithm(name), spaces)]
    return [name for name in names if find_algorithm(name).has_network or not is_multi_agent]


def _build_as_training_does(
    source: EnvSource, settings: RunSettings, chosen: Collection[str], report: Report
) -> Spaces:
    """Build all that `train` would, so that whatever it refuses or warns of is found here too."""

    def note(message: str) -> None:
        report.findings.append(CheckFinding("warning", "notice", message))

    with build_run(settings, source=source, notify=note) as parts:
        if settings.env.restore and (obstacle := why_not_replay(parts, chosen)):
            report.findings.append(CheckFinding("note", "resume", _NEW_EPISODE.format(obstacle)))
        if parts.evaluation_envs is not None:
            parts.evaluation_envs.open()
        if parts.loop.kind == "compiled":
            report.findings.append(CheckFinding("note", "compiled", _COMPILED))
        return parts.bound.spaces


def _open(source: EnvSource, settings: RunSettings) -> Pool:
    make_mapping = partial(for_evaluation, settings.agents, False, total=settings.actions.total)
    return open_pool(source, 1, settings.log.info, make_mapping=make_mapping)


def _judge_randomness(
    source: EnvSource, settings: RunSettings, play: RandomPlay
) -> CheckFinding | None:
    if not settings.env.restore:
        return CheckFinding(
            "note", "resume", "env.restore is off, so resuming starts episodes afresh."
        )
    with closing(_open(source, settings)) as pool:
        if not play.repeats_from_seed(pool):
            return CheckFinding(
                "warning",
                "unseeded",
                "The env has unseeded randomness: the same seed and actions gave other results, "
                "so no run can be repeated or resumed exactly. Call super().reset(seed=seed) in "
                "reset, and draw only from self.np_random.",
            )
        if isinstance(pool, VectorPool):
            return CheckFinding(
                "note", "resume", "On resuming, a vector env's episodes start afresh."
            )
    for step in play.last_snapshots:
        with closing(_open(source, settings)) as pool:
            if failure := play.restore_failure(pool, step):
                return CheckFinding(
                    "warning",
                    "resume",
                    f"A stopped run cannot be resumed exactly: {failure}. Let each episode depend "
                    "only on its actions and on self.np_random, not on another generator or on "
                    "what earlier episodes left behind.",
                )
    return None


def _ask_gymnasium(
    env: gym.Env, play: RandomPlay, known: Sequence[CheckFinding]
) -> Iterator[CheckFinding]:
    """The complaints of Gymnasium's checker: only warnings, since the env has been stepped."""
    complaints = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            env_checker.check_env(env, skip_render_check=True, skip_close_check=True)
        except (Exception, SystemExit) as error:
            # It ignores masks and totals, so an env may rightly refuse its actions.
            if not play.was_given_masks and play.total is None:
                complaints.append(str(error) or type(error).__name__)
    complaints += [str(warning.message) for warning in caught if "WARN" in str(warning.message)]
    skipped = [_NOT_OUR_CONCERN, *filter(None, (_SAID_ALREADY.get(f.topic) for f in known))]
    for complaint in dict.fromkeys(complaints):
        if not any(pattern.search(complaint) for pattern in skipped):
            plain = re.sub(r"\x1b\[\d+m|WARN: ", "", complaint)
            yield CheckFinding("warning", "gymnasium", f"Gymnasium's checker says: {plain}")
