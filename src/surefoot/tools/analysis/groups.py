"""From whatever names some runs to labelled groups of seeds."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from surefoot.core.config.merging import flatten, within
from surefoot.core.errors import InputError
from surefoot.core.naming.classes import short_name
from surefoot.core.naming.rules import unnumbered
from surefoot.core.redaction import redacted
from surefoot.runs.folder import PathLike, RunFolder, find_runs
from surefoot.runs.logs.tables import Table
from surefoot.runs.meta import Record, read_record
from surefoot.settings.trust import RULES
from surefoot.tools.analysis import code_versions

if TYPE_CHECKING:
    from surefoot.training.result import Run

Runs: TypeAlias = "Run | PathLike | Iterable[Runs] | Mapping[str, Runs]"
Item = TypeVar("Item")
# Runs that differ only in these are seeds of one experiment.
_INCIDENTAL = (
    "seed",
    "device",
    "n_devices",
    "engine",
    "ray",
    "max_seconds",
    "eval",
    "checkpoint",
    "log",
)
_MOST_SETTINGS_IN_A_LABEL = 3
_NAMING_CODE = ("env.id", "env.wrappers", "algorithm.name", "network.custom")
_FOLDER = re.compile(r'(?<=")[^"]*[/\\](?=[^"/\\]*\.py:)')


@dataclass(eq=False)
class LoggedRun:
    """A run's settings and logs, in memory or in a folder."""

    config: dict[str, Any]
    folder: RunFolder | None
    origin: str = ""  # The folder of runs that it was named by, if any.
    label: str = ""  # The caller's own name for its group, if any.
    tables: dict[str, Table] = field(default_factory=dict)
    record: Record = field(default_factory=Record)

    def table(self, name: str) -> Table:
        """`episodes`, `updates` or `evals`, read when first needed."""
        if name not in self.tables and self.folder:
            self.tables[name] = self.folder.read_table(name)
        return self.tables[name]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings, with dotted keys."""
        own = flatten(self.config)
        return own | {key: unnumbered(own[key]) for key in RULES if isinstance(own.get(key), str)}

    @property
    def env(self) -> str:
        """The env's name, without its file or module."""
        return short_name(redacted(str(self.settings.get("env.id") or "env")))

    @property
    def algorithm(self) -> str:
        """The algorithm's name, without its file or module."""
        return short_name(str(self.settings.get("algorithm.name")))

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(self.folder.path) if self.folder else f"{self.algorithm} on {self.env}"


@dataclass(frozen=True, eq=False)
class RunGroup:
    """The seeds of one method on one env. Groups on other envs may have the same label."""

    label: str
    env: str
    runs: list[LoggedRun]

    def __str__(self) -> str:
        return f"{self.label} on {self.env}"


def find_groups(runs: Runs) -> list[RunGroup]:
    """Group a run, a path, a list of these, or a mapping from labels to any of those."""
    mentions = group_by(_read(runs), lambda run: run.folder.root.resolve() if run.folder else run)
    found = [first for first, *_ in mentions.values()]
    if not found:
        raise InputError("No run was given. Give a run, its folder, or a folder of runs.")
    labels = {run: run.label for run in found}
    unlabelled = [run for run in found if not run.label]
    for same_algorithm in group_by(unlabelled, lambda run: run.algorithm).values():
        labels |= _labels(same_algorithm)
    for alike in group_by(unlabelled, lambda run: (labels[run], run.env)).values():
        versions = code_versions.versions([run.record.identity for run in alike])
        for run, version in zip(alike, versions, strict=True):
            labels[run] = _with_detail(labels[run], version)
    grouped = group_by(found, lambda run: (labels[run], run.env))
    return [RunGroup(label, env, members) for (label, env), members in grouped.items()]


def code_notes(groups: Sequence[RunGroup]) -> Iterator[str]:
    """Warnings about runs that look alike but ran other code, and about rival teams."""
    for group in groups:
        if found := [*code_versions.differences([run.record.identity for run in group.runs])]:
            yield (
                f"{group} pools runs that differ in {' and '.join(found)}. "
                "Unless that is only their seed, compare them from separate folders."
            )
        agents = group.runs[0].config.get("agents", {})
        if agents.get("competitive") and (teams := agents.get("policies")):
            yield (
                f"The teams of {group} compete, so its 'reward' is a mean over rivals. For one "
                f"team's, set the metric to {' or '.join(f'reward_of_{x}' for x in teams):.300}."
            )
        for run in group.runs:
            if steps := run.record.code_changed_at:
                yield f"{run.name} was resumed with other code, at step {steps[-1]:,}."
    for env, rivals in group_by(groups, lambda group: group.env).items():
        firsts = [group.runs[0].record.identity for group in rivals]
        if found := [*code_versions.differences(firsts, ["env"])]:
            yield f"The groups on {env} differ in {found[0]}, so they may not face the same task."


def group_by(items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    """The items of each key, in the order of first appearance."""
    parts: dict[Any, list[Item]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return parts


def count_seeds(runs: Iterable[LoggedRun]) -> int:
    """How many of the runs are independent."""
    return len({run.config.get("seed") for run in runs})


def differing_settings(runs: Sequence[LoggedRun]) -> list[str]:
    """The dotted keys whose values are not the same in all of `runs`."""
    settings = [run.settings for run in runs]
    keys = dict.fromkeys(key for own in settings for key in own)
    return [key for key in keys if any(own.get(key) != settings[0].get(key) for own in settings)]


def show_setting(key: str, value: Any) -> str:
    """A value as it would be written after `--set KEY=`, without any secret."""
    value = redacted(value, key)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _read(runs: Any, label: str = "") -> Iterator[LoggedRun]:
    if isinstance(runs, str | os.PathLike):
        given = RunFolder(runs)
        if not (folders := find_runs(runs)):
            reason = "it holds no run" if given.root.exists() else "it does not exist"
            raise InputError(f"Cannot use {runs}: {reason}. Give a run's folder, or one of runs.")
        for folder in folders:
            origin = "" if folder.root == given.root else os.path.normpath(given.root)
            yield LoggedRun(folder.read_config(), folder, origin, label, {}, read_record(folder))
    elif hasattr(runs, "stopped_by"):  # A Run, whose class cannot be imported without JAX.
        from surefoot.policy.policy import whole
        from surefoot.settings.identity import identify
        from surefoot.training.result import tables_of

        stored = runs.folder and RunFolder(runs.folder)
        if stored and stored.holds_run:
            record = read_record(stored)
        else:
            trained = whole(runs.policy)
            record = Record(identity=identify(trained.settings, trained.factory))
        yield LoggedRun(runs.config, stored, "", label, tables_of(runs), record)
    elif isinstance(runs, Mapping):
        for name, members in runs.items():
            yield from _read(members, str(name))
    elif isinstance(runs, Iterable):
        for member in runs:
            yield from _read(member, label)
    else:
        raise InputError(f"{runs!r:.80} is not a run. Give what sf.train returned, or a folder.")


def _labels(runs: list[LoggedRun]) -> dict[LoggedRun, str]:
    """Name the runs of one algorithm, with only as much detail as tells its variants apart."""
    envs_of = [
        {run.env for run in part} for part in group_by(runs, lambda run: run.origin).values()
    ]
    # Folders that cover the same envs are rivals, such as `before` and `after`.
    by_folder = len(envs_of) > 1 and all(envs == envs_of[0] for envs in envs_of)
    rivals = group_by(runs, lambda run: (run.env, run.origin if by_folder else ""))
    keys = list(dict.fromkeys(key for part in rivals.values() for key in _telling_settings(part)))
    alike = group_by(runs, lambda run: (run.env, _variant(run, keys)))
    by_folder |= any(len({run.origin for run in part}) > 1 for part in alike.values())
    folders = _short_names({run.origin for run in runs} - {""}) if by_folder else {}
    variants = list(group_by(runs, lambda run: _variant(run, keys)))
    swept = _swept(runs)
    is_too_long = len(keys) > _MOST_SETTINGS_IN_A_LABEL and not all(within(k, *swept) for k in keys)
    are_told_apart = len({_describe(run, keys) for run in runs}) == len(variants)  # Secrets aside.

    def label(run: LoggedRun) -> str:
        variant = _describe(run, keys)
        if is_too_long or not are_told_apart:
            variant = f"variant {variants.index(_variant(run, keys)) + 1}"
        return _with_detail(_with_detail(run.algorithm, folders.get(run.origin)), variant)

    return {run: label(run) for run in runs}


def _with_detail(label: str, detail: str | None) -> str:
    if not detail:
        return label
    return f"{label[:-1]}, {detail})" if label.endswith(")") else f"{label} ({detail})"


def _telling_settings(runs: list[LoggedRun]) -> list[str]:
    differing = differing_settings(runs)
    swept = [key for key in differing if within(key, *_swept(runs))]
    keys = [key for key in differing if key in swept or not within(key, *_INCIDENTAL)]
    if swept and _n_variants(runs, swept) == _n_variants(runs, keys):
        keys = swept  # The others only follow from these.
    if any(run.record.identity is None for run in runs):
        return keys
    # The contents of the user's files are known, so it does not matter where they were kept.
    return [
        key
        for key in keys
        if key not in _NAMING_CODE
        or len({_FOLDER.sub("", json.dumps(run.settings.get(key))) for run in runs}) > 1
    ]


def _swept(runs: list[LoggedRun]) -> set[str]:
    return {key for run in runs for key in run.record.grid or ()}


def _n_variants(runs: list[LoggedRun], keys: list[str]) -> int:
    return len({_variant(run, keys) for run in runs})


def _variant(run: LoggedRun, keys: list[str]) -> str:
    return json.dumps({key: run.settings[key] for key in keys if key in run.settings})


def _describe(run: LoggedRun, keys: list[str]) -> str:
    settings = run.settings
    return ", ".join(
        f"{key.removeprefix('algorithm.')}={show_setting(key, settings[key])}"
        for key in keys
        if key in settings
    )


def _short_names(paths: set[str]) -> dict[str, str]:
    """Each path's shortest ending, at a length where they all differ."""
    parts, length = {path: path.split(os.sep) for path in paths}, 1  # noqa: PTH206
    while len({tuple(own[-length:]) for own in parts.values()}) < len(paths):
        length += 1
    return {path: "/".join(own[-length:]) for path, own in parts.items()}
