"""`surefoot.evaluate`: scoring a policy or a rule on real envs."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from surefoot.core.config.settings import Count, Seed, Settings
from surefoot.core.errors import InputError
from surefoot.core.naming.rules import find_rule, is_rule
from surefoot.envs.compatibility.info import refuse_misspelt
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.multi_agent.policy_mapping import MappingFactory
from surefoot.envs.multi_agent.settings import AgentsSettings
from surefoot.envs.pools.notices import notices
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource
from surefoot.envs.wrappers.rendering import check_video_file
from surefoot.policy.evaluation import trace as tracing
from surefoot.policy.evaluation.results import Criteria, Evaluation, criteria_of, judged, keys_given
from surefoot.policy.evaluation.scorer import EpisodePlan, Scorer, evaluation_source
from surefoot.policy.mapping import for_evaluation
from surefoot.policy.policy import Policy, inside, whole
from surefoot.policy.trained import Trained
from surefoot.policy.watching import Watch
from surefoot.rollout.progress import in_notebook
from surefoot.runs.folder import PathLike
from surefoot.runs.output_files import file_kind, write_file
from surefoot.settings.schema import LogSettings
from surefoot.settings.stored import stored_env
from surefoot.settings.trust import check_trust

logger = logging.getLogger("surefoot")
_WHAT_A_POLICY_SEES = ("wrappers", "channels", "atari", "browser")


@dataclass
class RuleWithEnv(Rule):
    """A rule with the settings of the env that it plays on, where no policy gives them."""

    env: EnvSettings = field(default_factory=EnvSettings)


class _Request(Settings):
    episodes: Count
    steps: Count | None
    seed: Seed
    n_envs: Count
    max_episode_steps: Count | None


def evaluate(
    policy: Any,
    env: Any = None,
    episodes: int = 10,
    *,
    steps: int | None = None,
    seed: int = 0,
    n_envs: int = 1,
    max_episode_steps: int | None = None,
    greedy: bool = True,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    info: Mapping[str, str] | None = None,
    video: PathLike | bool | None = None,
    render: bool = False,
    baseline: Any = None,
    trace: PathLike | None = None,
    agents: Mapping[str, Any] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    data: Any = None,
) -> Evaluation:
    """Score a policy on `env`, by default its own, behind the wrappers that it was trained with.

    Episode k is seeded with `seed + k`, whatever `n_envs` is. With `steps`, it plays for that long
    and counts the episodes that ended. An env without a time limit is cut at 10,000 steps,
    with a warning.
    `wrappers` replaces the stored list, and `info` the stored `log.info`.
    `video` is an .mp4 or .gif file to record into; a notebook shows it, and takes True for no file.
    `render` shows the episodes in a window.

    `policy` may also be a rule: "random", or a function of the observation and the info.
    `baseline` is a rule or a policy that plays the same episodes, for `result.baseline`.
    `trace` is a .csv file for every step, or a .png file for the first episode.

    `agents` changes the stored settings of that name, for a PettingZoo env. In a competitive one,
    the policy plays each agent in turn against its `baseline`, its `agents.others`, or random play.

    `grid`, such as `{"env.kwargs.g": [5, 10]}`, plays the same seeds at each combination of these
    settings. `result.grid` has an evaluation for each, and `result.plot(file)` draws them.

    With `data`, a log as `train` takes one, nothing is played. `result.estimate` then has the
    `mean`, `low` and `high` that the log gives the policy, or the `reason` why it cannot tell.
    """
    who = _player(policy)
    rival = None if baseline is None else _player(baseline)
    sizes = {"episodes": episodes, "steps": steps, "seed": seed, "n_envs": n_envs}
    request = _Request.parse(sizes | {"max_episode_steps": max_episode_steps})
    if rival and request.steps:
        raise InputError("A baseline is compared on whole episodes, so give episodes, not steps.")
    kind = None if trace is None else file_kind(trace, tracing.KINDS)
    # The first policy among the two says what the env is, and what they are judged by.
    owner = next((each for each in (who, rival) if isinstance(each, Trained)), None)
    if data is not None and (rival or grid is not None or steps or video or render or trace):
        raise InputError(
            "An estimate from a log plays no episodes, so it takes no baseline, grid, steps, "
            "video, window or trace. To compare two policies, estimate each."
        )
    if grid is not None:
        from surefoot.policy.evaluation.grid import evaluate_grid

        if video or render or trace:
            raise InputError("A grid cannot be watched or traced. Evaluate one of its cells.")
        options = {"greedy": greedy, "wrappers": wrappers, "info": info, "agents": agents}
        play = partial(evaluate, policy, env, baseline=baseline, **vars(request), **options)
        stored = owner.settings.env if owner else getattr(who, "env", EnvSettings())
        return evaluate_grid(
            play, grid, stored, env_kwargs or {}, isinstance(env, gym.Env | VectorEnv)
        )

    total = _total_of(owner or who)
    if isinstance(who, Rule):
        who = replace(who, total=total)
    if isinstance(rival, Rule):
        rival = replace(rival, total=total)
    changes: dict[str, Any] = {} if wrappers is None else {"wrappers": wrappers}
    if request.max_episode_steps is not None:
        changes["max_episode_steps"] = request.max_episode_steps
    if data is not None:
        from surefoot.policy.estimation.api import estimate_policy, estimate_rule

        if isinstance(who, Rule):
            return estimate_rule(
                who, _source(who, None, env, env_kwargs, changes), data, request.seed
            )
        return estimate_policy(inside(policy), data, greedy, request.seed)

    # A policy's wrappers may end episodes, so a rule that it is compared with plays beneath them.
    is_beneath = owner is not None and isinstance(who, Rule) and wrappers is None
    if trace and is_beneath and owner and owner.settings.env.wrappers:
        raise InputError(
            "The rule plays beneath its baseline's env.wrappers, where a trace cannot follow it. "
            "Trace it without the baseline."
        )
    criteria = _criteria(owner, info)
    source = _source(who, owner, env, env_kwargs, changes)
    make_mapping = _mapping_factory(owner, agents or {}, rival, greedy, total)
    watch = Watch(video=bool(video), window=render)
    size = request.n_envs if request.steps else min(request.n_envs, request.episodes)
    if watch or rival or isinstance(who, Rule):
        size = 1
    our_trace = tracing.Trace() if kind else None
    is_drawn_behind = rival and kind == "png" and not source.settings.wrappers
    their_trace = tracing.Trace() if is_drawn_behind else None
    plan = EpisodePlan(request.seed, request.episodes, request.steps, greedy, trace=our_trace)
    bounds = None if isinstance(who, Rule) else who.bounds
    with ExitStack() as stack:
        stack.callback(source.close)
        file = _video_file(video, stack)
        rivals_source = _source_beside(rival, source) if isinstance(rival, Trained) else None
        with closing(Scorer(bounds, source, criteria, make_mapping, rival, size, watch)) as scorer:
            for notice in notices(scorer.pool):
                logger.warning("%s", notice)
            watch.record(lambda: file)
            if isinstance(who, Trained):
                ours = scorer.play(who.joined_weights, plan, alone=bool(rival))
            else:
                ours = scorer.play_rule(who, plan) if is_beneath else scorer.play(who, plan)
            theirs = scorer.play_baseline(ours, replace(plan, trace=their_trace))
        # Another policy has wrappers of its own, and so envs of its own.
        if isinstance(rival, Trained) and rivals_source and not theirs:
            stack.callback(rivals_source.close)
            their_trace = None if rivals_source.settings.wrappers else their_trace
            its_teams = {**(agents or {}), "policies": rival.settings.agents.policies}
            make_mapping = _mapping_factory(owner, its_teams, rival, greedy, total)
            with closing(Scorer(rival.bounds, rivals_source, criteria, make_mapping)) as scorer:
                theirs = scorer.play(rival.joined_weights, replace(plan, trace=their_trace))
        if file and in_notebook():
            from IPython.display import Image, Video, display

            display((Image if file.suffix == ".gif" else Video)(filename=str(file), embed=True))
    if trace and our_trace:
        write_file(trace, our_trace.to_csv() if kind == "csv" else our_trace.to_png(their_trace))
    result = judged(ours, criteria, owner.info_keys if owner else (), theirs)
    _check_info_keys(result, owner)
    return result


def evaluate_by_settings(
    policy: Policy,
    seed: int,
    env: Any = None,
    eval_env: Any = None,
    episodes: int | None = None,
    steps: int | None = None,
) -> Evaluation:
    """Score a policy as its run's `eval` settings say. `env` and `eval_env` are as the run's.

    `episodes` or `steps` sets another length.
    """
    trained = whole(policy)
    settings, criteria = trained.settings.eval, Criteria.of(trained.settings)
    if not (episodes or steps):
        steps = settings.steps
    plan = EpisodePlan(seed, episodes or settings.episodes, steps)
    make_mapping = _mapping_factory(trained, {}, None, plan.greedy, _total_of(trained))
    training = trained.env_source(env)
    training.rule = trained.rule()
    with (
        closing(evaluation_source(settings, training, eval_env)) as source,
        closing(Scorer(trained.bounds, source, criteria, make_mapping)) as scorer,
    ):
        result = scorer.score(trained.joined_weights, plan, trained.info_keys)
    _check_info_keys(result, trained)
    return result


def _total_of(who: Trained | Rule) -> float | None:
    return who.total if isinstance(who, Rule) else who.settings.actions.total


def _criteria(owner: Trained | None, info: Mapping[str, str] | None) -> Criteria:
    measured = None if info is None else LogSettings.parse({"info": info}).info
    return Criteria.of(owner.settings, measured) if owner else Criteria(measured or {})


def _check_info_keys(result: Evaluation, owner: Trained | None) -> None:
    """Refuse a key that looks misspelt, and warn of any other that the env never gave."""
    keys, seen = criteria_of(result).info, keys_given(result)
    seen.update(owner.info_keys if owner else ())
    named_by = owner.settings.info_keys_asked if owner else {}
    refuse_misspelt({key: named_by.get(key, "log.info") for key in keys}, seen)
    for key in keys:
        if key not in seen:
            logger.warning("The env's info never held '%s', so it counts as 0.", key)


def _player(given: object) -> Trained | Rule:
    if isinstance(given, Policy):
        return whole(given)
    if isinstance(given, Rule):
        return given
    if not is_rule(given):
        raise InputError(
            f"evaluate takes a Policy or a rule, not {given!r:.80}. Get a policy from sf.load. "
            'A rule is "random", or a function of the observation and the info.'
        )
    return Rule(find_rule(given))


def _mapping_factory(
    policy: Trained | None,
    changes: Mapping[str, Any],
    rival: Trained | Rule | None,
    greedy: bool,
    total: float | None,
) -> MappingFactory:
    stored = policy.settings.agents if policy else AgentsSettings()
    agents = AgentsSettings.parse(vars(stored) | dict(changes), "agents")
    ours = set(agents.learn)
    theirs = set(rival.settings.agents.learn if isinstance(rival, Trained) else ())
    if ours and theirs and ours.isdisjoint(theirs):  # Each run can only play its own side.
        agents = agents.model_copy(update={"competitive": True})
    is_trusted = policy is None or policy.trust
    return partial(
        for_evaluation,
        agents,
        is_trusted,
        rival=rival,
        greedy=greedy,
        is_named="others" in changes,
        total=total,
    )


def _source(
    who: Trained | Rule,
    owner: Trained | None,
    env: Any,
    kwargs: Mapping[str, Any] | None,
    changes: dict[str, Any],
) -> EnvSource:
    """The env to play on. A rule takes that of any `owner`: the policy it is compared with."""
    if owner is not None:
        if isinstance(env, gym.Env) and _is_wrapped_already(env, owner):
            changes["wrappers"] = ()
        source = owner.env_source(env, dict(kwargs or {}), **changes)
        source.rule = owner.rule() if who is owner else None
        return source
    own = who.env if isinstance(who, RuleWithEnv) else EnvSettings()
    if env is None and own.id is None:
        raise InputError("A rule has no env of its own. Give one with env= (--env).")
    settings = EnvSettings.parse(vars(own) | changes, "env")
    return stored_env(settings, env, trust=True, kwargs=kwargs)


def _source_beside(rival: Trained, source: EnvSource) -> EnvSource:
    """The same env, as another policy sees it."""
    own = {key: getattr(rival.settings.env, key) for key in _WHAT_A_POLICY_SEES}
    if isinstance(source.given, gym.Env) and _is_wrapped_already(source.given, rival):
        own["wrappers"] = ()
    check_trust({"env": own}, ["env.wrappers"], (), rival.trust)
    beside = EnvSource(source.settings.model_copy(update=own), source.given)
    beside.rule = rival.rule()
    return beside


def _video_file(video: PathLike | bool | None, stack: ExitStack) -> Path | None:
    if not video:
        return None
    if video is not True:
        check_video_file(file := Path(video).expanduser())
        return file
    if not in_notebook():
        raise InputError("video=True shows a video in a notebook. Here, give a file's name.")
    return Path(stack.enter_context(TemporaryDirectory())) / "evaluation.mp4"


def _is_wrapped_already(env: gym.Env, trained: Trained) -> bool:
    """Whether `env` came from `policy.make_env`, and must not be wrapped twice."""
    return getattr(env, "surefoot_wrappers", None) == trained.settings.env.wrappers
