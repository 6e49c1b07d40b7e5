"""Which columns of a table hold each part of a step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from surefoot.config.settings import suggest
from surefoot.datasets.settings import DataSettings
from surefoot.kit import Spaces
from surefoot.runs.logs.sheet import LogError
from surefoot.spaces.nesting import Path, leaves
from surefoot.spaces.observations import MASK_KEY
from surefoot.spaces.wording import brief

_MOST_COLUMNS = 16_384
_MOST_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Wanted:
    """One column, by the names that it may have."""

    role: str  # A key of the `data` settings, or `step`.
    names: tuple[str, ...]
    is_required: bool = True
    path: Path = ()  # Of its leaf within the observation or the action.


def wanted_columns(settings: DataSettings, spaces: Spaces, needs_rewards: bool) -> list[Wanted]:
    """Those of each leaf are together, in the leaf's flat order."""
    wanted = [
        *_for_space("observation", settings.observation, spaces.observation.space),
        *_for_space("action", settings.action, spaces.action.space),
        *_for_mask(settings.mask, spaces),
    ]
    usual = {"reward": (), "episode": ("episode_id",), "terminated": (), "truncated": ("done",)}
    for role, others in usual.items():
        named = getattr(settings, role)
        is_required = bool(named) or (role == "reward" and needs_rewards)
        wanted.append(Wanted(role, (named,) if named else (role, *others), is_required))
    # Only a trace's `step` is known to count the steps of an episode.
    return wanted + [Wanted("step", ("step",), False)] * (not settings.observation)


def _for_space(role: str, named: Sequence[str], space: gym.Space) -> Iterator[Wanted]:
    parts = sorted(leaves(space, role), key=lambda part: _position(space, part[0]))
    if (size := sum(math.prod(leaf.shape) for _, leaf in parts)) > _MOST_COLUMNS:
        raise LogError(
            f"the {role} has {size:,} numbers, and a table may have {_MOST_COLUMNS:,}. Use Minari."
        )
    if named and len(named) != size:
        raise LogError(
            f"data.{role} names {len(named)} columns, but the {role} space, {brief(space)}, has "
            f"{size} numbers. Name one column for each."
        )
    given = iter(named)
    for path, leaf in parts:
        for number, index in enumerate(np.ndindex(leaf.shape)):
            ends = [index, (number,), *[()] * (math.prod(leaf.shape) == 1)]
            stems = [(role, *path), *[path] * any(isinstance(key, str) for key in path)]
            usual = (".".join(map(str, (*stem, *end))) for stem in stems for end in ends)
            yield Wanted(role, (next(given),) if named else tuple(usual), path=path)


def _position(space: gym.Space, path: Path) -> list[int]:
    """A user lists columns in the space's own order."""
    position = []
    for key in path:
        position.append(
            list(space).index(str(key)) if isinstance(space, gym.spaces.Dict) else int(key)
        )
        space = space[key]  # type: ignore[index]
    return position


def _for_mask(named: Sequence[str], spaces: Spaces) -> Iterator[Wanted]:
    actions = spaces.action
    if named and len(named) != actions.mask_width:
        raise LogError(
            f"data.mask names {len(named)} columns, but {brief(actions.space)} has "
            f"{actions.mask_width} options. Name one column for each."
        )
    options = ((choice, n) for choice, size in enumerate(actions.options) for n in range(size))
    for number, (choice, option) in enumerate(options):
        ends = (number, f"{choice}.{option}")
        usual = (f"{stem}{MASK_KEY}.{end}" for stem in ("info.", "") for end in ends)
        yield Wanted("mask", (named[number],) if named else tuple(usual), bool(named))


def locate(wanted: Sequence[Wanted], header: Sequence[str]) -> list[tuple[Wanted, int]]:
    """Each wanted column that the header has, with its number."""
    numbers: dict[str, list[int]] = {}
    for number, name in enumerate(header):
        numbers.setdefault(name, []).append(number)
    has_mask = any(w.role == "mask" and not numbers.keys().isdisjoint(w.names) for w in wanted)
    found = []
    for column in wanted:
        if not (names := [name for name in column.names if name in numbers]):
            if column.is_required or (has_mask and column.role == "mask"):
                raise _missing(column, header)
            continue
        if len(numbers[name := names[0]]) > 1:
            raise LogError(f"it has two columns called {name!r:.80}. Rename or delete one.")
        found.append((column, numbers[name][0]))
    return found


def _missing(column: Wanted, header: Sequence[str]) -> LogError:
    name, shown = column.names[0], [f"{own:.40}" for own in header[:_MOST_NAMES_SHOWN] if own]
    hint = suggest(name, shown) if shown else ""
    if any("\N{REPLACEMENT CHARACTER}" in own for own in header):
        hint += " Its header is not UTF-8: save it as 'CSV UTF-8'."
    return LogError(
        f"it has no column {name!r:.80} for the {column.role}. {hint} Name your own columns with "
        f"the setting data.{column.role}."
    )
