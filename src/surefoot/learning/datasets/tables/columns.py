"""Which columns of a table hold each part of a step."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import gymnasium as gym

from surefoot.core.config.mistakes import suggest
from surefoot.core.errors import InputError, TableError
from surefoot.core.tables.header import MOST_COLUMNS, Header, bare, plain, stem
from surefoot.envs.names import Names
from surefoot.envs.spaces.actions.masks import NOT_JOINT
from surefoot.envs.spaces.nesting import Path, leaves
from surefoot.envs.spaces.pair import Spaces
from surefoot.envs.spaces.wording import brief
from surefoot.learning.datasets.tables.usual_names import (
    ACTIONS,
    BY_ROLE,
    JOINT_MASKS,
    MASKS,
    OBSERVATIONS,
    duration_names,
    env_spellings,
    leaf_stems,
    next_names,
    spellings_of,
)
from surefoot.settings.data import DataSettings, as_names

_MOST_NAMES_SHOWN = 20

Leaves = dict[Path, list[int]]  # The columns of each leaf of a space, in the leaf's flat order.


@dataclass
class Columns:
    """The numbers of the columns that have a role."""

    observation: Leaves
    action: Leaves
    mask: list[int]
    joint_mask: list[int]
    next_observation: Leaves = field(default_factory=dict)
    episode: list[int] = field(default_factory=list)
    time: list[int] = field(default_factory=list)  # Only if the user has named it.
    duration: list[int] = field(default_factory=list)  # One, with `env.step_time`.
    reward: list[int] = field(default_factory=list)  # One, if rewards are learned from.
    spare_reward: list[int] = field(default_factory=list)  # Or one that only scores the log.
    flags: dict[str, int] = field(default_factory=dict)  # Of ends and starts, by their role.

    @property
    def of_a_step(self) -> list[int]:
        """The columns that a row must fill to be a step."""
        spaces = flat(self.observation) + flat(self.action)
        return spaces + self.mask + self.joint_mask + self.reward

    @property
    def of_numbers(self) -> list[int]:
        """The columns that hold numbers, flags or labels."""
        return [*self.of_a_step, *flat(self.next_observation), *self.flags.values(), *self.duration]

    def of_reals(self, spaces: Spaces) -> list[int]:
        """The columns of Boxes, which a learner holds as float32."""
        found = []
        for entry in spaces.observation.real_entries:
            found += self.observation.get(entry.path, [])
            found += self.next_observation.get(entry.path, [])
        for entry in spaces.action.real_entries:
            found += self.action.get(entry.path, [])
        return found


def flat(columns: Leaves) -> list[int]:
    """The columns of all the leaves."""
    return [column for leaf in columns.values() for column in leaf]


def named_columns(header: Header, names: Sequence[str], role: str) -> list[int]:
    """The columns that a setting names. An array's name stands for all of its columns."""
    found = []
    for name in names:
        number = header.find(name)
        if not (numbers := header.numbered(name) if number is None else [number]):
            raise _missing(header, name, role)
        found += numbers
    return found


def _missing(header: Header, name: str, role: str) -> TableError:
    return TableError(
        f"it has no column {name!r:.80} for the {role}.{_hint(header, name)} Name your own "
        f"columns with the setting data.{role}."
    )


def _hint(header: Header, name: str) -> str:
    shown = [f"{known:.40}" for known in header.names[:_MOST_NAMES_SHOWN] if known]
    return f" {suggest(name, shown)}" if shown else ""


def _of_duration(header: Header, step_time: str) -> int:
    if (number := header.first_of(duration_names(step_time))) is None:
        raise TableError(
            f"it has no column {step_time!r:.80}, which env.step_time names, for how long each "
            f"step lasted.{_hint(header, step_time)}"
        )
    return number


def find_columns(
    header: Header,
    settings: DataSettings,
    spaces: Spaces,
    needs_rewards: bool,
    step_time: str | None,
    env_names: Names,
) -> Columns:
    """The columns that the settings name, and the others by their usual names."""

    def named(role: str) -> list[int]:
        return named_columns(header, as_names(getattr(settings, role, None)), role)

    seen = spaces.observation.space
    observation = _of_space(header, "observation", settings.observation, seen, env_names)
    action = _of_space(header, "action", settings.action, spaces.action.space, {})
    columns = Columns(observation, action, *_of_masks(header, settings.mask, spaces))
    columns.time = named("time")
    columns.duration = [_of_duration(header, step_time)] if step_time else []

    found = {role: named(role) for role in BY_ROLE}
    taken = {*columns.of_numbers, *columns.time, *itertools.chain(*found.values())}
    for role, names in BY_ROLE.items():
        if not found[role] and (number := header.first_of(names, taken)) is not None:
            found[role] = [number]
    columns.episode, reward = found.pop("episode"), found.pop("reward")[:1]
    if columns.episode:
        del found["start"]
    columns.flags = {role: numbers[0] for role, numbers in found.items() if numbers}
    if not needs_rewards:
        columns.spare_reward = reward
    elif reward:
        columns.reward = reward
    else:
        raise _missing(header, "reward", "reward")
    columns.next_observation = _of_next(header, observation, taken)
    return columns


def _of_space(
    header: Header, role: str, named: Sequence[str], space: gym.Space, env_names: Names
) -> Leaves:
    """The columns of an observation or an action: those `named`, or else by the usual names."""
    ordered = sorted(leaves(space, role), key=lambda leaf: _position(space, leaf[0]))
    shapes = {path: leaf.shape for path, leaf in ordered if math.prod(leaf.shape)}
    if (size := sum(map(math.prod, shapes.values()))) > MOST_COLUMNS:
        raise TableError(
            f"the {role} has {size:,} numbers, and a table may have {MOST_COLUMNS:,}. Use Minari."
        )
    prefixes = OBSERVATIONS if role == "observation" else ACTIONS
    if named:
        found = named_columns(header, named, role)
    else:
        usual = {
            path: _of_leaf(header, role, prefixes, path, shape, env_names.get(path))
            for path, shape in shapes.items()
        }
        found = flat(usual)
        # The log of another env may have all these columns, and more.
        stems = {stem(header.names[number]) for number in found} & {*prefixes}
        found += [n for prefix in stems for n in header.numbered(prefix) if n not in found]
    if len(found) != size:
        whose = f"data.{role} names" if named else "it has"
        raise TableError(
            f"{whose} {len(found)} columns, but the {role} space, {brief(space)}, has "
            f"{size} numbers. Name one column for each, with data.{role}."
        )
    return _match_by_key(header, found, prefixes, shapes) if named else usual


def _of_leaf(
    header: Header,
    role: str,
    prefixes: Sequence[str],
    path: Path,
    shape: tuple[int, ...],
    given: Sequence[str] | None,
) -> list[int]:
    """One leaf's columns, by the names `given` in `env.names` or by the usual ones."""
    spellings = spellings_of(leaf_stems(prefixes, path), shape)
    names = next((spelling for spelling in spellings if header.find(spelling[0]) is not None), None)
    if given:
        traced, alone = env_spellings(given, math.prod(shape))
        whole = [spelling for spelling in (traced, alone) if None not in map(header.find, spelling)]
        names = whole[0] if whole else names or alone
    names = names or spellings[0]
    if missing := [name for name in names if header.find(name) is None]:
        raise _missing(header, missing[0], role)
    if len(set(found := named_columns(header, names, role))) < len(found):
        raise TableError("two of env.names match the same column. Give each a column of its own.")
    return found


def _match_by_key(
    header: Header, columns: list[int], prefixes: Sequence[str], shapes: dict[Path, tuple[int, ...]]
) -> Leaves:
    """A Dict's entries take the columns that bear their keys. The rest go in the space's order."""
    found, left = Leaves(), list(columns)
    keyed = [path for path in shapes if any(isinstance(key, str) for key in path)]
    for path in keyed:
        stems = [*leaf_stems(prefixes, path), str(path[-1])]
        for names in spellings_of(stems, shapes[path]):
            by_name = {bare(header.names[number]): number for number in left}
            if all(bare(name) in by_name for name in names):
                found[path] = [by_name[bare(name)] for name in names]
                left = [number for number in left if number not in found[path]]
                break
    for path in sorted(keyed, key=lambda path: -len(str(path[-1]))):
        key = _words([key for key in path if isinstance(key, str)][-1])
        bearing = [number for number in left if key <= _words(header.names[number])]
        if path not in found and len(bearing) == math.prod(shapes[path]):
            found[path], left = bearing, [number for number in left if number not in bearing]
    for path, shape in shapes.items():
        if path not in found:
            found[path], left = left[: math.prod(shape)], left[math.prod(shape) :]
    return {path: found[path] for path in shapes}


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|\d+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def _position(space: gym.Space, path: Path) -> list[int]:
    """A leaf's place in its space's own order, as a key to sort by."""
    position = []
    for key in path:
        position.append(
            list(space).index(str(key)) if isinstance(space, gym.spaces.Dict) else int(key)
        )
        space = space[key]  # type: ignore[index]
    return position


def _of_next(header: Header, observation: Leaves, taken: set[int]) -> Leaves:
    """The next observation's columns, if each of the observation's has one, as `next_stock`."""
    twins = {}
    for number in flat(observation):
        if (twin := header.first_of(next_names(header.names[number]), taken)) is None:
            return {}
        twins[number] = twin
    return {path: [twins[number] for number in leaf] for path, leaf in observation.items()}


def _of_masks(header: Header, named: Sequence[str], spaces: Spaces) -> tuple[list[int], list[int]]:
    """The columns of the flat mask, and those of the joint mask."""
    actions = spaces.action
    found = named_columns(header, named, "mask")
    if actions.has_joint_mask and len(found) == actions.mask_width:
        return [], found
    for name in () if named or not actions.options else MASKS:
        by_choice = [header.numbered(f"{name}.{n}") for n in range(len(actions.options))]
        found = found or header.numbered(name) or [n for choice in by_choice for n in choice]
    if found and len(found) != sum(actions.options):
        raise TableError(
            f"its mask has {len(found)} columns, but {brief(actions.space)} has "
            f"{sum(actions.options)} options. Name one column for each, with data.mask."
        )
    return found, _of_joint_mask(header, spaces)


def _of_joint_mask(header: Header, spaces: Spaces) -> list[int]:
    """Columns such as `joint_mask.0.2`, with a number for each choice."""
    actions = spaces.action
    first = ".0" * len(actions.options)
    name = next((name for name in JOINT_MASKS if header.find(name + first) is not None), None)
    if name is None or not actions.options:
        return []
    if len(actions.options) > 1 and not actions.has_joint_mask:
        raise InputError(NOT_JOINT)
    found = []
    for choices in itertools.product(*map(range, actions.options)):
        if (number := header.find(wanted := ".".join(map(str, (name, *choices))))) is None:
            raise TableError(f"its joint mask has no column {wanted}.")
        found.append(number)
    return found
