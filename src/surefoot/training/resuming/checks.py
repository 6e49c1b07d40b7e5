"""Refusing to carry on a run with other settings than it has."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from surefoot.core.config.merging import flatten, within
from surefoot.core.errors import InputError
from surefoot.core.processes.shell import command_line
from surefoot.runs.folder import RunFolder
from surefoot.runs.meta import read_record
from surefoot.runs.tensor_file import UnreadableError, read_outline
from surefoot.settings.identity import PLACEMENT, RunRequest, setting_changes
from surefoot.settings.schema import RunSettings
from surefoot.training.resuming.ownership import check_links
from surefoot.training.resuming.results_guard import check_resumable

CHANGEABLE = (
    *PLACEMENT,
    *("steps", "max_episodes", "max_seconds", "max_calls", "target_reward", "target_episodes"),
    *("checkpoint", "log.interval", "log.to", "eval.every", "eval.episodes", "eval.steps"),
    *("eval.final_episodes", "eval.baseline", "env.restore", "parallel"),
)
"""The settings, and sections of them, that `resume` may give other values."""


def read_request(folder: RunFolder) -> RunRequest:
    """What the run in a folder was asked to be."""
    record = read_record(folder)
    return RunRequest(
        settings=folder.read_config(),
        chosen=record.chosen,
        used_preset=record.used_preset,
        identity=record.identity,
    )


def check_same_run(folder: RunFolder, settings: RunSettings, trust: bool) -> None:
    """Refuse `train --resume` unless the folder holds this very run, and that can go on."""
    check_links(folder, trust)
    request = read_request(folder)
    check_not_edited(folder, request.settings, settings.to_data(), ())
    if changes := request.changes(settings):
        raise InputError(
            f"The settings have changed since the run in {folder.path} started: "
            f"{'; '.join(changes)}. Use the same settings or another folder; to train for longer, "
            f"use: surefoot resume {command_line(folder.path)} --steps N"
        )
    check_resumable(folder)


def check_total(settings: RunSettings, earlier: Mapping[str, Any], step: int) -> None:
    """Refuse a new total that the run has already passed."""
    if settings.steps != earlier.get("steps") and settings.steps and settings.steps < step:
        raise InputError(
            f"steps is the run's new total, and {settings.steps:,} is less than the {step:,} "
            "that it has done."
        )


def check_not_edited(
    folder: RunFolder, stored: Mapping[str, Any], config: Mapping[str, Any], named: Collection[str]
) -> None:
    """Refuse a `config.json` in which a setting was removed, or changed as `--set` could not.

    `config` is what `stored` comes to with the defaults, and with the keys that the user `named`.
    """
    if (original := _as_written(folder)) is None:
        return
    present = flatten(stored)
    # A setting that was removed is no loss if its default is the value that it had.
    effective = setting_changes(original, config)
    edits = [
        words
        for key, words in setting_changes(original, stored).items()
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
