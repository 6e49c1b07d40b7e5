"""Evaluating a stored policy under settings from files and flags."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax

from surefoot.learning.compiling import find_device
from surefoot.policies.evaluation import Evaluation, evaluate
from surefoot.policies.policy import Policy, inside, load, policy_file
from surefoot.runs.folder import PathLike
from surefoot.runs.tensor_file import read_outline
from surefoot.settings.resolving import Source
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
            env_kwargs={
                key: value
                for key, value in evaluation.env_kwargs.items()
                if env is None and f"env.kwargs.{key}" not in named
            },
            wrappers=settings.env.wrappers if "env.wrappers" in named else None,
            **options,
        )
