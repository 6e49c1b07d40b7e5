"""Deciding whether trials run on Ray, and what their nodes must be sent."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from surefoot.core.config.merging import without
from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError
from surefoot.core.naming.paths import full_path
from surefoot.core.naming.rules import find_rule
from surefoot.policy.files import policy_file, teacher_file
from surefoot.policy.policy import Policy
from surefoot.rollout.trials.ray.cluster import Cluster
from surefoot.runs.folder import PathLike
from surefoot.settings.calls import check_calls
from surefoot.settings.data import kind_of
from surefoot.settings.resolving import spelled_out
from surefoot.settings.schema import RunSettings
from surefoot.settings.trust import RULES, risky_names


def cluster_for(
    experiments: Sequence[RunSettings], load: Policy | PathLike | None = None
) -> Cluster | None:
    """The cluster on which each trial runs whole. With `workers`, `ray` is for those instead."""
    if not all(settings.ray and not settings.workers for settings in experiments):
        return None
    files = {} if load is None or isinstance(load, Policy) else {full_path(load): policy_file(load)}
    for settings in experiments:
        check_calls(settings)
        if settings.device not in ("auto", "cpu") or settings.n_devices > 1:
            raise cannot_leave("trials use only the nodes' CPUs. Leave device and n_devices unset")
        config = settings.to_data()
        for rule in (name for key in RULES for name in risky_names(config, key)):
            find_rule(rule)  # Code that has been imported is sent.
        # A value that names no file, such as `random` or a log in memory, needs none sent.
        if (data := settings.data.source) and Path(data).is_absolute():
            files[Path(data)] = teacher_file(data) if kind_of(data) == "policy" else Path(data)
        if (others := settings.agents.others) and Path(others).is_absolute():
            files[Path(others)] = policy_file(others)
    return Cluster(experiments[0], files)


def without_ray(sources: Sequence[Source]) -> list[dict[str, Any]]:
    """The sources of a trial on a cluster, which is an ordinary run. Any files have been read."""
    return [without(spelled_out(source), ["ray"]) for source in sources]


def cannot_leave(reason: str) -> InputError:
    """The error for trials that must stay on this machine."""
    return InputError(
        f"These runs cannot be trials on Ray: {reason}. Or leave out --ray; or add --workers N, "
        "to train them here one at a time, with their envs on the cluster."
    )
