"""Evaluating a stored policy, or a named rule, under settings from files and flags."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from surefoot.core.config.merging import flatten, within
from surefoot.core.config.sources import Source
from surefoot.core.naming.classes import short_name
from surefoot.core.naming.rules import find_rule, is_rule
from surefoot.envs.compatibility.rules import Rule
from surefoot.learning.compute.devices import find_devices, on_device
from surefoot.policy.evaluation.api import RuleWithEnv, evaluate
from surefoot.policy.evaluation.results import Evaluation
from surefoot.policy.policy import Policy, load, whole
from surefoot.runs.folder import PathLike
from surefoot.settings.resolving import resolve_without_algorithm
from surefoot.settings.schema import RunSettings
from surefoot.settings.stored import named_code, named_keys, revise_stored

_CHANGEABLE = ("env", "agents", "eval", "log.info", "device")


def evaluate_stored(
    subject: PathLike,
    sources: Sequence[Source],
    *,
    env: Any,
    best: bool,
    trust: bool,
    baseline: str | None = None,
    data: str | None = None,
    **options: Any,
) -> Evaluation:
    """Evaluate as `surefoot eval` does. `sources` may change the env and the evaluation.

    `subject` and `baseline` each name a run or a rule. The first run says what the env is.
    With `data`, a log to estimate from, they may also change how that is read.
    `options` are passed to `evaluate`.
    """
    changeable: tuple[str, ...] = _CHANGEABLE
    if data:
        sources, changeable = [*sources, {"data.source": data}], (*_CHANGEABLE, "data")
    else:
        baseline = baseline or _named_baseline(sources)
    names = [subject, *filter(None, [baseline])]
    runs = [name for name in names if Path(name).expanduser().exists() or not is_rule(str(name))]
    algorithm, network = named_code(sources)
    code = {"algorithm": algorithm, "network": network}
    code["improve"] = named_keys(sources).get("improve")
    players: list[Any] = [
        load(name, best=best, trust=trust, **code) if name in runs else Rule(find_rule(str(name)))
        for name in names
    ]
    if runs:
        owner = names.index(runs[0])
        stored = whole(players[owner]).settings.to_data()
        if stored["device"] != "cpu":  # This machine may lack that run's GPU.
            stored["device"] = "auto"
        settings, named = revise_stored(stored, sources, changeable, "in evaluation", trust=trust)
        players[owner] = Policy(replace(whole(players[owner]), settings=settings))
    else:
        resolved = resolve_without_algorithm(env, sources)
        settings, named = resolved.settings, set(flatten(resolved.chosen))
        players[0] = RuleWithEnv(
            players[0].function, env=settings.env, total=settings.actions.total
        )
    cut_at = None if "env.max_episode_steps" in named else settings.eval.max_episode_steps
    with on_device(find_devices(settings.device).first):
        return evaluate(
            players[0],
            env or (settings.env.id if "env.id" in named else None),
            settings.eval.episodes,
            steps=None if data else settings.eval.steps,
            n_envs=settings.env.n_envs if "env.n_envs" in named else 1,
            max_episode_steps=cut_at,
            env_kwargs=_env_kwargs(settings, env, named),
            wrappers=settings.env.wrappers if "env.wrappers" in named else None,
            info=settings.log.info,
            baseline=players[1] if baseline else None,
            agents=_given("agents", vars(settings.agents), named),
            data=data and settings.data.to_data(),
            **options,
        )


def _given(section: str, values: dict[str, Any], named: Collection[str]) -> dict[str, Any]:
    """Those of a section's values that the user has named."""
    return {
        key: value
        for key, value in values.items()
        if any(within(name, f"{section}.{key}") for name in named)
    }


def _named_baseline(sources: Sequence[Source]) -> str | None:
    named = named_keys(sources)
    rule = named.get("eval.baseline", named.get("baseline"))
    return rule if isinstance(rule, str) and is_rule(rule) else None


def _env_kwargs(settings: RunSettings, env: Any, named: Collection[str]) -> dict[str, Any]:
    """What is laid over the stored `env.kwargs`: those for evaluation, and above all the user's."""
    own, for_evaluation = settings.env.id, settings.eval.env_kwargs
    if isinstance(env, str) and own is not None and short_name(env) != short_name(own):
        for_evaluation = _given("eval.env_kwargs", for_evaluation, named)  # Not the old env's.
    return for_evaluation | _given("env.kwargs", settings.env.kwargs, named)
