"""Refusing settings that disagree with the env, or with the run that they would carry on."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from surefoot.core.config.merging import differences, flatten, within
from surefoot.core.errors import InputError
from surefoot.kit import Rollouts
from surefoot.runs.folder import RunFolder
from surefoot.runs.meta import read_record
from surefoot.runs.tensor_file import UnreadableError, read_outline
from surefoot.settings.identity import wherever_kept
from surefoot.settings.resolving import Resolved
from surefoot.settings.schema import RunSettings

# These say where a run computes, not what.
PLACEMENT = ("device", "ray")
CHANGEABLE = (
    *PLACEMENT,
    *("steps", "max_episodes", "max_seconds", "target_reward", "target_episodes"),
    *("checkpoint", "log.interval", "log.to", "eval.every", "eval.episodes", "eval.steps"),
    *("eval.final_episodes", "eval.baseline", "env.restore", "parallel"),
)
_LAST_STEP = 2**31 - 1


def check_n_envs(resolved: Resolved, settings: RunSettings) -> None:
    """Refuse a number of envs that the user asked for and cannot have."""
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


def check_length(settings: RunSettings) -> None:
    """Refuse a run whose last rollout would end beyond what the step counter holds."""
    needs, steps = settings.algorithm.experience(), settings.steps or 1
    rollout = settings.env.n_envs * (needs.n_steps if isinstance(needs, Rollouts) else 1)
    if (last := -(-steps // rollout) * rollout) > _LAST_STEP:
        raise InputError(
            f"In whole rollouts of {rollout:,} steps, this run would end at step {last:,}, and "
            f"steps are counted only up to {_LAST_STEP:,}. Lower steps, n_steps or n_envs."
        )


def check_unchanged(folder: RunFolder, settings: RunSettings) -> None:
    """Refuse `train --resume` with other settings than the run has."""
    stored = folder.read_config()
    config = settings.to_data()
    check_not_edited(folder, stored, config, ())
    own = stored["algorithm"] if isinstance(stored.get("algorithm"), dict) else {}
    # The user's own algorithm may have gained a setting since.
    gained = [f"algorithm.{key}" for key in config["algorithm"].keys() - {"name", *own}]
    found = differences(wherever_kept(stored), wherever_kept(config))
    if changes := [words for key, words in found.items() if key not in (*PLACEMENT, *gained)]:
        raise InputError(
            f"The settings have changed since the run in {folder.path} started: "
            f"{'; '.join(changes)}. Use the same settings or another folder; to train for longer, "
            f"use: surefoot resume {folder.path} --steps N"
        )


def check_not_edited(
    folder: RunFolder, stored: Mapping[str, Any], config: Mapping[str, Any], named: Collection[str]
) -> None:
    """Refuse a `config.json` in which a setting was removed, or changed as `--set` could not.

    `config` is what `stored` comes to with the defaults, and with the keys that the user `named`.
    """
    if (original := _as_written(folder)) is None:
        return
    original, present = wherever_kept(original), flatten(stored)
    # A setting that was removed is no loss if its default is the value that it had.
    effective = differences(original, wherever_kept(config))
    edits = [
        words
        for key, words in differences(original, wherever_kept(stored)).items()
        if key not in named
        and not (within(key, *CHANGEABLE) and key in present)
        and any(within(changed, key) for changed in effective)
    ]
    if edits:
        raise InputError(
            f"{folder.path / 'config.json'} has been edited: {'; '.join(edits)}. Undo that to "
            "resume the run. To train its policy with other settings, start a new run with --load."
        )


def _as_written(folder: RunFolder) -> Mapping[str, Any] | None:
    """Surefoot's own copy of a run's settings. A run of format 1 has one only in its policies."""
    if (settings := read_record(folder).settings) is not None:
        return settings
    for file in (folder.policy_file, folder.best_file):
        with suppress(UnreadableError):
            return dict(read_outline(file, "policy")["settings"])
    return None


def check_total(settings: RunSettings, earlier: Mapping[str, Any], step: int) -> None:
    """Refuse a new total that the run has already passed."""
    if settings.steps != earlier.get("steps") and settings.steps and settings.steps < step:
        raise InputError(
            f"steps is the run's new total, and {settings.steps:,} is less than the {step:,} "
            "that it has done."
        )
