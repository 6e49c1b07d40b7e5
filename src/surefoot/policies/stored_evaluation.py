"""Evaluating a stored policy under settings from files and flags."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import jax

from surefoot.config.classes import short_name
from surefoot.config.merging import within
from surefoot.learning.compiling import find_device
from surefoot.policies.evaluation import Evaluation, evaluate
from surefoot.policies.policy import Policy, inside, load, policy_file
from surefoot.runs.folder import PathLike
from surefoot.runs.tensor_file import read_outline
from surefoot.settings.resolving import Source
from surefoot.settings.schema import RunSettings
from surefoot.settings.stored import named_code, revise_stored

_CHANGEABLE = ("env", "eval", "log.info", "device")


def evaluate_stored(
    path: PathLike, sources: Sequence[Source], *, env: Any, best: bool, trust: bool, **options: Any
) -> Evaluation:
    """`sources` may change the env and the evaluation. `options` are passed to `evaluate`."""
    algorithm, network = named_code(sources)
    policy = load(path, best=best, trust=trust, algorithm=algorithm, network=network)
    stored = read_outline(policy_file(path, best), "policy")["settings"] | {"device": "auto"}
    settings, named = revise_stored(stored, sources, _CHANGEABLE, "in evaluation", trust=trust)
    policy, evaluation = Policy(replace(inside(policy), settings=settings)), settings.eval
    with jax.default_device(find_device(settings.device)):
        return evaluate(
            policy,
            env or (settings.env.id if "env.id" in named else None),
            evaluation.episodes,
            steps=evaluation.steps,
            n_envs=settings.env.n_envs if "env.n_envs" in named else 1,
            max_episode_steps=None
            if "env.max_episode_steps" in named
            else evaluation.max_episode_steps,
            env_kwargs=_env_kwargs(settings, env, named),
            wrappers=settings.env.wrappers if "env.wrappers" in named else None,
            **options,
        )


def _env_kwargs(settings: RunSettings, env: str | None, named: Collection[str]) -> dict[str, Any]:
    """What is laid over the stored `env.kwargs`: those for evaluation, and above all the user's."""

    def given(section: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return {
            key: value
            for key, value in arguments.items()
            if any(within(name, f"{section}.{key}") for name in named)
        }

    own, for_evaluation = settings.env.id, settings.eval.env_kwargs
    if env is not None and own is not None and short_name(env) != short_name(own):
        for_evaluation = given("eval.env_kwargs", for_evaluation)  # Another env has its own.
    return for_evaluation | given("env.kwargs", settings.env.kwargs)
