"""Reopening a stored run: what it goes on with, and what has changed since."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from surefoot.core.config.merging import differences, flatten
from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError, TrainingError
from surefoot.core.processes.signals import Signals
from surefoot.envs.source import EnvSource
from surefoot.envs.spaces.pair import SAME_SPACES
from surefoot.kit import Schedule, Spaces
from surefoot.rollout.progress import Progress
from surefoot.runs.atomic import write_json
from surefoot.runs.folder import RunFolder
from surefoot.runs.meta import describe_platform, platform_changes, read_record, update_record
from surefoot.runs.tensor_file import read_tree
from surefoot.settings.calls import is_length_capped, planned_steps
from surefoot.settings.identity import identify, identity_changes
from surefoot.settings.schema import RunSettings
from surefoot.settings.stored import is_same_code, revise_stored, stored_env
from surefoot.settings.trust import SERVICES, check_trust
from surefoot.training.build import RunParts
from surefoot.training.data.beginning import begin
from surefoot.training.launch import Launch
from surefoot.training.lone_env import why_not_replay
from surefoot.training.result import Run
from surefoot.training.resuming.checks import CHANGEABLE, check_not_edited, check_total
from surefoot.training.resuming.ownership import check_links, is_own, owners_mark
from surefoot.training.resuming.results_guard import check_resumable, keep_later_results
from surefoot.training.session.opening_words import introduce
from surefoot.training.session.session import Session

logger = logging.getLogger("surefoot")


def reopen(
    folder: RunFolder, sources: Sequence[Source], launch: Launch
) -> tuple[RunSettings, EnvSource]:
    """The settings that a stored run goes on with, and the source of its envs."""
    stored, env, trust = folder.read_config(), launch.env, launch.trust
    settings, named = revise_stored(stored, sources, CHANGEABLE, "when a run resumes", trust=trust)
    has_new_cap = settings.max_calls != stored.get("max_calls") and is_length_capped(settings)
    if has_new_cap and "steps" not in named:
        settings = settings.changed(steps=planned_steps(settings))
    config = settings.to_data()
    check_trust(config, SERVICES, named, trust or is_own(folder, stored, read_record(folder).owner))
    rules = ["improve", "eval.baseline", "agents.others"]
    if not folder.checkpoints.files():  # A checkpoint holds all that came of the data.
        rules.append("data.source")
    check_trust(config, rules, named, trust)
    if _is_plain_id(settings.env.id) and _is_plain_id(env) and env != settings.env.id:
        raise InputError(
            f"The run is on {settings.env.id}, not {env}. To train its policy on "
            "another env, start a new run with --load."
        )
    source = stored_env(settings.env, env, trust=trust, wrappers_named="env.wrappers" in named)
    check_links(folder, trust)
    check_not_edited(folder, stored, config, named)
    check_resumable(folder)
    if isinstance(env, str) and is_same_code(env, settings.env.id):  # Its file may have moved.
        settings = settings.changed(env={"id": source.settings.id})
    return settings, source


def carry_on(folder: RunFolder, parts: RunParts, launch: Launch) -> Run:
    """Train on from the newest checkpoint of a folder that is locked."""
    settings, progress = parts.settings, Progress(launch.progress)
    earlier, checkpoint = folder.read_config(), folder.checkpoints.load_newest()
    was_loaded = folder.start_file.exists()
    session = Session(parts, folder, progress, was_loaded)
    data_lines = None
    if checkpoint is None:  # It was only planned, perhaps on another machine.
        data_lines = begin(parts, read_tree(folder.start_file, "weights") if was_loaded else None)
        platform = describe_platform(parts.device)
        update_record(folder, data_scores=parts.history.data_scores, **platform)
    else:
        _check_fits(checkpoint, parts, earlier)
    if settings.env.n_envs != (n_envs := flatten(earlier).get("env.n_envs", 1)):
        raise InputError(
            f"The run has {n_envs} envs, and this env makes {settings.env.n_envs}. "
            "Give the same kind of env or factory that it started with."
        )
    with Signals() as signals:
        record = read_record(folder)
        parts.loop.replay_obstacle = why_not_replay(parts, record.chosen or ())
        session.restore(checkpoint)
        del checkpoint
        first_step = parts.history.step
        identity = identify(settings, launch.env)
        _warn_of_changes(folder, parts, edits := identity_changes(record.identity, identity))
        keep_later_results(folder, first_step)
        store_changes(folder, settings)
        introduce(progress, parts, folder, f"from step {first_step:,}")
        if data_lines:
            Progress(launch.progress or launch.describes_data).say(data_lines)
        try:
            return session.run(launch.callbacks, signals)
        finally:
            if edits and parts.history.step > first_step:
                changed_at = list(record.code_changed_at or ())
                if first_step > 0:
                    changed_at.append(first_step)
                with suppress(TrainingError):
                    update_record(folder, identity=identity, code_changed_at=changed_at)


def store_changes(folder: RunFolder, settings: RunSettings) -> None:
    """Make `settings`, which have passed every check, the run's own."""
    earlier, config, record = folder.read_config(), settings.to_data(), read_record(folder)
    mark = None if folder.is_copy else owners_mark(str(folder.read_meta().get("id")), config)
    if mark and mark != record.owner:
        update_record(folder, owner=mark)
    if not differences(earlier, config):
        return
    folder.upgrade()
    write_json(folder.config_file, config)
    update_record(folder, settings=config)
    if any(config[total] != earlier.get(total) for total in ("steps", "max_episodes")):
        rates = settings.algorithm.rates().items()
        if names := [name for name, rate in rates if isinstance(rate, Schedule) and rate.spans_run]:
            logger.warning(
                "The schedule of %s now stretches to the new total.", " and ".join(names)
            )


def _check_fits(checkpoint: Mapping[str, Any], parts: RunParts, earlier: Mapping[str, Any]) -> None:
    if (teams := checkpoint.get("teams", {"": checkpoint})).keys() != parts.bounds.keys():
        raise InputError(f"The env's agents no longer have the spaces that they had. {SAME_SPACES}")
    for team, bound in parts.bounds.items():
        Spaces.from_data(teams[team]["spaces"]).check_serves(bound.spaces, "the env")
    kinds, workers = {checkpoint["kind"], parts.loop.stored_kind}, earlier.get("workers") or 0
    if (parts.settings.workers or 0) != workers and (
        kinds != {"host"} or parts.settings.env.n_envs != flatten(earlier).get("env.n_envs", 1)
    ):
        raise InputError(
            f"This run must go on with workers={workers}. The number can change only where it has "
            "no part in the result, as for ppo on single Python envs, and up to n_envs."
        )
    if len(kinds) > 1:
        raise InputError(
            "The run was trained in another loop than this env gets. Resume it on the env, id or "
            "factory that it started with. If it was compiled, it cannot take max_calls."
        )
    check_total(parts.settings, earlier, checkpoint["history"]["step"])


def _warn_of_changes(folder: RunFolder, parts: RunParts, edits: list[str]) -> None:
    if changes := platform_changes(folder.read_meta(), parts.device):
        logger.warning(
            "The platform has changed (%s), so results may not match an unbroken run's to the bit.",
            "; ".join(changes),
        )
    if edits:
        logger.warning(
            "Your code has changed since this run last trained: %s. It goes on with the new code.",
            " and ".join(edits),
        )


def _is_plain_id(env: object) -> bool:
    return isinstance(env, str) and ":" not in env
