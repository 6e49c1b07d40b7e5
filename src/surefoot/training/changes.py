"""Refusing settings that disagree with the env, or with the run that they would carry on."""

from collections.abc import Mapping
from typing import Any

from surefoot.config.merging import differences, flatten
from surefoot.errors import InputError
from surefoot.runs.folder import RunFolder
from surefoot.settings.resolving import Resolved
from surefoot.settings.schema import RunSettings

# These say where a run computes, not what.
_PLACEMENT = ("device", "ray")
CHANGEABLE = (
    *_PLACEMENT,
    *("steps", "max_episodes", "max_seconds", "target_reward", "target_episodes"),
    *("checkpoint", "log.interval", "eval.every", "eval.episodes", "eval.steps", "env.restore"),
    "parallel",
)


def check_n_envs(resolved: Resolved, settings: RunSettings) -> None:
    asked, found = resolved.settings.env.n_envs, settings.env.n_envs
    if "n_envs" not in resolved.chosen.get("env", {}) or asked == found:
        return
    if settings.workers:
        raise InputError(
            f"n_envs is {asked}, the total over all workers, but {settings.workers} workers need "
            f"{found}. Set n_envs={found}, or use fewer workers."
        )
    raise InputError(
        f"n_envs is {asked}, but the env that was given holds {found}. "
        "To have Surefoot make copies, give an id or a factory."
    )


def check_unchanged(folder: RunFolder, settings: RunSettings) -> None:
    stored = folder.read_config()
    found = differences(stored, settings.to_data())
    # A setting that a later version added is absent from an older run's file.
    changes = [found[key] for key in flatten(stored) if key in found and key not in _PLACEMENT]
    if changes:
        raise InputError(
            f"The settings have changed since the run in {folder.path} started: "
            f"{'; '.join(changes)}. Use the same settings or another folder; to train for longer, "
            f"use: surefoot resume {folder.path} --steps N"
        )


def check_total(settings: RunSettings, earlier: Mapping[str, Any], step: int) -> None:
    if settings.steps != earlier["steps"] and settings.steps and settings.steps < step:
        raise InputError(
            f"steps is the run's new total, and {settings.steps:,} is less than the {step:,} "
            "that it has done."
        )
