"""A policy's spaces with other numbers of rows: to suit an env, or only some observations."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, product
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from surefoot.core.errors import InputError
from surefoot.envs.spaces.actions.masks import JointMask, flat_flags, with_held
from surefoot.envs.spaces.actions.proposals import without_proposal
from surefoot.envs.spaces.entries import Entry
from surefoot.envs.spaces.nesting import Path, label, leaves, observed_leaves, pick, with_leaves
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.envs.spaces.padding import count_rows, table_name
from surefoot.envs.spaces.pair import SAME_SPACES, Spaces, misfit
from surefoot.envs.spaces.sizing import round_size
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.kit.networks.tables.finding import action_layout, find_tables

Lengths = dict[int, int]
"""The new number of rows of some tables, by the number that they were trained with."""

_NO_TABLE = (
    "The {} has {} rows, and the policy reads its own {} as plain numbers, so it cannot take "
    "another number. Train with network.rows=true."
)
_FLAT = (
    "The {} has {} rows, and the policy reads its own {} flat, as if their places mattered, so it "
    "cannot take another number. If they do not, train with network.rows=true and "
    "network.flat_rows=false."
)
_NO_BOUNDS = (
    "The bounds of the {} differ from row to row, so those of other rows are unknown. Call "
    "policy.make_env(...) with the new env's arguments first, and the policy takes them from it."
)


class ResizeError(InputError):
    """Why a policy cannot take another number of rows."""


class SpaceResizer:
    """Derives spaces with other numbers of rows from a policy's own."""

    def __init__(self, spaces: Spaces, network: NetworkSettings) -> None:
        self._spaces, self._layout = spaces, action_layout(spaces, network)
        tables = find_tables(spaces, network)
        self._groups = {entry.path: table.group for table in tables for entry in table.entries}
        self._flat = {table.group for table in tables if table.is_always_flat}
        self._rows = {table.group: table.n_rows for table in tables}
        self._padded = [
            (table, self._groups[next(iter(table.shapes))]) for table in spaces.observation.padded
        ]
        self._amounts = [span.group for span in self._layout.reals for _ in range(span.size)]
        # For each choice: the table whose row makes it, and that which it points at; or zeros.
        self._choices = [(x.group, x.target_group) for x in self._layout.choices for _ in x.options]
        self._followed = {group for _, group in self._padded}
        self._followed &= {*self._amounts, *chain(*self._choices)}

    def for_env(self, observation: gym.Space, action: gym.Space, whose: str) -> Spaces:
        """The spaces in which the policy acts for an env. It refuses one that it cannot serve."""
        other = self._spaces.with_spaces(observation, action)
        if not misfit(self._spaces, other):
            return self._spaces
        remedy = SAME_SPACES
        try:
            for lengths in self._candidates(other):
                if self._resized_action(lengths, action) == action:
                    found = self._resized(lengths, action, other.observation.space)
                    if not misfit(found, other):
                        return found
        except ResizeError as error:
            remedy = str(error)
        self._spaces.check_serves(other, whose, remedy)
        return self._spaces

    def padded_to(self, max_rows: Mapping[str, int]) -> Spaces:
        """The spaces with this much padding, and an action that has grown with it."""
        return self.for_lengths({group: max_rows[table_name(x.path)] for x, group in self._padded})

    def _candidates(self, other: Spaces) -> Iterator[Lengths]:
        """Lengths that may suit `other`. For a Sequence, each size of the action is tried."""
        shapes = {path: leaf.shape for path, leaf in observed_leaves(other.observation.space)}
        fixed, sizes = self._lengths(shapes), set(other.action.options)
        sizes |= {leaf.shape[0] for _, leaf in leaves(other.action.space, "action") if leaf.shape}
        sizes |= {size - 1 for size in sizes}
        groups = sorted(self._followed - fixed.keys())
        for padded in product(sorted(size for size in sizes if size > 0), repeat=len(groups)):
            yield fixed | dict(zip(groups, padded, strict=True))

    def lengths_for(self, shown: Sequence[tuple[Any, Any]], exact: Collection[int]) -> Lengths:
        """The lengths that differ from the policy's in some observations, each with its mask.

        `exact` has the padded tables whose action is always just as long as they are.
        """
        lengths: Lengths = {}
        shown = [(without_proposal(seen), mask) for seen, mask in shown]
        with suppress(ValueError, TypeError, LookupError):  # Encoding them will say what is wrong.
            (first, mask), *_ = shown
            fixed = [entry for entry in self._spaces.observation.for_actors if not entry.is_padded]
            lengths = self._lengths({x.path: np.shape(pick(first, x.path)) for x in fixed})
            counts: Lengths = {}
            for table, group in self._padded:
                count = max(count_rows(table.space, pick(seen, table.path)) for seen, _ in shown)
                counts[group] = max(count, counts.get(group, 1))
                if group in self._followed:
                    # The env's action must have room for these rows, and may have none for more.
                    lengths[group] = max(counts[group], 0 if group in exact else table.n_rows)
                elif count > table.n_rows:
                    lengths[group] = round_size(table.space, counts[group])
            if len(self._followed) == 1 and (mask := with_held(mask, first)) is not None:
                (group,) = self._followed
                if (length := self._length_by_mask(group, lengths, mask)) >= counts[group]:
                    lengths[group] = length
        return {group: n for group, n in lengths.items() if n != self._rows[group]}

    def for_lengths(self, lengths: Lengths) -> Spaces:
        """The spaces with these numbers of rows, and an action that has grown with them."""
        try:
            return self._resized(lengths, self._resized_action(lengths))
        except InputError as error:  # Such as a total that so few rows cannot reach.
            raise ResizeError(str(error)) from None

    def _lengths(self, shapes: Mapping[Path, Any]) -> Lengths:
        """The lengths of the tables of a fixed size, from the shapes of the observed entries."""
        lengths: Lengths = {}
        for entry in self._spaces.observation.for_actors:
            shape, name = shapes.get(entry.path), label("observation", entry.path)
            if not (shape and entry.shape and shape[0] and shape[1:] == entry.shape[1:]):
                continue
            if (group := self._groups.get(entry.path)) is None:
                if shape != entry.shape and self._may_have_rows(entry):
                    raise ResizeError(_NO_TABLE.format(name, shape[0], entry.shape[0]))
            elif shape != entry.shape and group in self._flat:
                raise ResizeError(_FLAT.format(name, shape[0], entry.shape[0]))
            elif lengths.setdefault(group, shape[0]) != shape[0]:
                raise ResizeError(
                    f"The policy reads the {name} beside other entries that had {group} rows in "
                    "training, so they must be equally long."
                )
        return lengths

    def _may_have_rows(self, entry: Entry) -> bool:
        action = self._spaces.action
        sizes = {action.n_reals, len(action.options), *action.options, *self._rows.values()}
        return entry.is_table or (bool(entry.path) and entry.shape[0] in sizes)

    def _length_by_mask(self, group: int, lengths: Lengths, mask: Any) -> int:
        """The length of the padded table that the action follows, by a mask's size; or else 0."""
        if self._spaces.action.masks.is_joint:
            shape = np.shape(mask.joint if isinstance(mask, JointMask) else mask)
            pairs = zip(self._choices, self._spaces.action.options, shape, strict=False)
            more = [new - old for (_, target), old, new in pairs if target == group]
            return self._rows[group] + more[0] if more and len(shape) > 1 else 0
        at_one, at_two = (self._n_options(lengths | {group: n}) for n in (1, 2))
        if at_one == at_two:
            return 0
        beyond_one, left = divmod(len(flat_flags(mask)) - at_one, at_two - at_one)
        return 0 if left else 1 + beyond_one

    def _growth(self, lengths: Lengths, group: int) -> int:
        return lengths[group] - self._rows[group] if group in lengths else 0

    def _n_options(self, lengths: Lengths) -> int:
        total = 0
        for choices in self._layout.choices:
            size = sum(choices.options) + len(choices.options) * self._growth(
                lengths, choices.target_group
            )
            total += (
                size * lengths.get(choices.group, choices.n_rows) // choices.n_rows
                if choices.n_rows
                else size
            )
        return total

    def _resized_action(self, lengths: Lengths, given: gym.Space | None = None) -> gym.Space:
        """The action space for these lengths. An env's, `given`, has bounds that vary by row."""
        action = self._spaces.action
        theirs = {} if given is None else dict(leaves(given, "action"))
        changed: dict[Path, gym.Space] = {}
        for entry in (*action.choice_entries, *action.real_entries):
            leaf, group = entry.space, 0
            if entry.options:
                (group, *_), targets = zip(*self._choices[entry.columns], strict=True)
                leaf = _with_more_options(leaf, [self._growth(lengths, x) for x in targets])
            elif entry.size:
                group = self._amounts[entry.start]
            if more := self._growth(lengths, group):
                name = label("action", entry.path)
                leaf = _with_more_rows(leaf, self._rows[group], more, name, theirs.get(entry.path))
            changed[entry.path] = leaf
        return with_leaves(action.space, changed)

    def _resized(self, lengths: Lengths, action: gym.Space, given: Any = None) -> Spaces:
        """The spaces for these lengths. An env's observation space, `given`, has any mask's."""
        codec, changed = self._spaces.observation, dict[Path, gym.Space]()
        if isinstance(given, Dict) and MASK_KEY in given.spaces:
            changed[(MASK_KEY,)] = given[MASK_KEY]
        for entry in codec.for_actors:
            group = self._groups.get(entry.path, 0)
            if (more := self._growth(lengths, group)) and not entry.is_padded:
                leaf, name = entry.space, label("observation", entry.path)
                if isinstance(leaf, Box):  # No network reads its bounds.
                    leaf = Box(leaf.low.min(), leaf.high.max(), leaf.shape, leaf.low.dtype.type)
                changed[entry.path] = _with_more_rows(leaf, entry.shape[0], more, name)
        max_rows = {
            table_name(table.path): lengths.get(group, table.n_rows)
            for table, group in self._padded
        }
        return self._spaces.with_spaces(with_leaves(codec.space, changed), action, max_rows)


def _with_more_options(leaf: Any, more: list[int]) -> gym.Space:
    if not any(more):
        return leaf
    if isinstance(leaf, Discrete):
        return Discrete(int(leaf.n) + more[0], start=int(leaf.start))
    return MultiDiscrete(leaf.nvec + np.reshape(more, leaf.shape), leaf.dtype, start=leaf.start)


def _with_more_rows(leaf: Any, n_rows: int, more: int, name: str, given: Any = None) -> gym.Space:
    """A space whose first `n_rows` rows are `more` in number, or fewer."""
    if not leaf.shape or leaf.shape[0] < n_rows:
        raise ResizeError(
            f"Each row has an entry of its own, such as the {name}, so their number is fixed. "
            "Make them one MultiDiscrete, and train again."
        )
    shape = leaf.shape[0] + more, *leaf.shape[1:]
    if isinstance(leaf, MultiBinary):
        return MultiBinary(shape if len(shape) > 1 else shape[0])
    ends = (leaf.low, leaf.high) if isinstance(leaf, Box) else (leaf.nvec, leaf.start)
    if any((end[:n_rows] != end[0]).any() for end in ends):
        if given is None:
            raise ResizeError(_NO_BOUNDS.format(name))
        return given if type(given) is type(leaf) and given.shape == shape else leaf
    first, second = (np.concatenate([x[:1].repeat(n_rows + more, 0), x[n_rows:]]) for x in ends)
    if isinstance(leaf, Box):
        return Box(first, second, dtype=first.dtype.type)
    return MultiDiscrete(first, leaf.dtype, start=second)
