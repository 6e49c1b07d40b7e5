"""Which parts of an action belong to the rows of a table, as their shapes tell."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.envs.spaces.actions.masks import MOST_COMBINATIONS
from surefoot.envs.spaces.entries import Entry
from surefoot.kit.maths.arrays import split_into

# So few choices of differing sizes are likelier to be pointers and options than one for each row.
_MOST_MIXED_CHOICES = 4


@dataclass(frozen=True)
class Span:
    """Some consecutive outputs of a head: `width` from each of `n_rows` rows, or `width` in all."""

    width: int
    n_rows: int = 0
    kept: tuple[int, ...] | None = None  # The outputs in use, where rows need unequally many.
    n_partners: int = 0  # A row's first outputs score it with each row of a table this long.
    group: int = 0  # The `Table.group` of its rows.
    partner_group: int = 0

    @property
    def size(self) -> int:
        """The number of outputs."""
        return len(self.kept) if self.kept else self.width * max(self.n_rows, 1)

    def by_row(self, values: Array) -> Array:
        """`[..., size]` values as `[..., n_rows, width]`, with zeros for the unused outputs."""
        if self.kept:
            places = np.full(self.n_rows * self.width, self.size, np.int32)
            places[list(self.kept)] = np.arange(self.size)
            padded = jnp.concatenate([values, jnp.zeros_like(values[..., :1])], -1)
            values = jnp.take(padded, places, axis=-1, mode="clip")
        return values.reshape(*values.shape[:-1], self.n_rows, self.width)


@dataclass(frozen=True)
class Choices:
    """Some consecutive discrete choices that follow the tables in the same way."""

    options: tuple[int, ...]
    n_rows: int = 0  # The length of the table whose rows each make an equal share of them.
    n_targets: int = 0  # That of the table whose rows are their options. One more means "none".
    group: int = 0  # The `Table.group` of each of those two.
    target_group: int = 0

    @property
    def is_pointer(self) -> bool:
        """Whether it is a single choice of a row."""
        return bool(self.n_targets) and not self.n_rows

    def for_each_option(self, width: int = 1) -> list[Span]:
        """The spans that hold `width` outputs for each option in turn."""
        if self.is_pointer:
            n_others = self.options[0] - self.n_targets
            return [Span(width, self.n_targets, group=self.target_group), *_plain(width * n_others)]
        if not self.n_rows:
            return _plain(width * sum(self.options))
        sizes = width * np.reshape(self.options, (self.n_rows, -1))
        is_used = np.hstack([np.arange(max(column)) < column[:, None] for column in sizes.T])
        kept = None if is_used.all() else tuple(np.flatnonzero(is_used).tolist())
        n_partners = self.n_targets if width == 1 else 0
        return [
            Span(is_used.shape[1], self.n_rows, kept, n_partners, self.group, self.target_group)
        ]

    def for_each_choice(self, width: int) -> list[Span]:
        """The spans that hold `width` outputs for each choice in turn."""
        in_row = len(self.options) // max(self.n_rows, 1)
        return [Span(width * in_row, self.n_rows, group=self.group)]


@dataclass(frozen=True)
class ActionLayout:
    """An action's choices and reals, in their order, each with the table that it follows."""

    choices: tuple[Choices, ...]
    reals: tuple[Span, ...]

    @classmethod
    def of(cls, actions: ActionCodec, lengths: Collection[int]) -> "ActionLayout":
        """The layout for tables that have these numbers of rows."""
        options = actions.options
        if len(options) in lengths and len(set(options)) == 1:  # Even in entries of their own.
            choices = [_by_row(options, len(options), lengths, actions.is_ordered)]
        elif actions.is_ordered and len(options) == 1:  # A quantity, whatever its size matches.
            choices = [Choices(options)]
        else:
            choices = []
            for entry in actions.choice_entries:
                _add_choices(choices, entry, lengths, actions.is_ordered)
        reals: list[Span] = []
        for entry in actions.real_entries:
            if entry.shape and entry.shape[0] in lengths:
                reals.append(Span(entry.size // entry.shape[0], entry.shape[0]))
            elif actions.total is not None and entry.size - 1 in lengths:  # Cash, or what is left.
                reals += [Span(1, entry.size - 1), Span(1)]
            else:
                reals.append(Span(entry.size))
        return cls(tuple(choices), tuple(reals))

    def resized(self, lengths: Mapping[int, int], options: tuple[int, ...]) -> "ActionLayout":
        """This layout with its tables' groups and present `lengths`, and these options."""
        choices, lengths = [], {0: 0, **lengths}
        for part in self.choices:
            n_rows, n_targets = lengths[part.n_rows], lengths[part.n_targets]
            count = len(part.options) * n_rows // part.n_rows if n_rows else len(part.options)
            choices.append(Choices(options[:count], n_rows, n_targets, part.n_rows, part.n_targets))
            options = options[count:]
        reals = (
            replace(part, n_rows=lengths[part.n_rows], group=part.n_rows) for part in self.reals
        )
        return ActionLayout(tuple(choices), tuple(reals))

    @property
    def options(self) -> tuple[int, ...]:
        """How many options each choice has."""
        return tuple(size for part in self.choices for size in part.options)

    @property
    def followed(self) -> set[int]:
        """The lengths of the tables that it follows."""
        lengths = {n for part in self.choices for n in (part.n_rows, part.n_targets)}
        return (lengths | {span.n_rows for span in self.reals}) - {0}

    @property
    def is_by_row(self) -> bool:
        """Whether each row of some table has a choice or an amount of its own."""
        return any(part.n_rows for part in self.choices) or any(span.n_rows for span in self.reals)

    @property
    def chooses_together(self) -> bool:
        """Whether a pointer goes with other choices, and all their combinations can be scored."""
        is_several = len(self.options) > 1 and math.prod(self.options) <= MOST_COMBINATIONS
        return is_several and any(part.is_pointer for part in self.choices)

    def for_each_option(self, width: int = 1) -> list[Span]:
        """The spans that hold `width` outputs for each option of each choice in turn."""
        return [span for part in self.choices for span in part.for_each_option(width)]

    def for_each_choice(self, width: int) -> list[Span]:
        """The spans that hold `width` outputs for each choice in turn."""
        return [span for part in self.choices for span in part.for_each_choice(width)]

    def may_name_a_row(self, n_rows: int) -> bool:
        """Whether a part that no row gives has room to name one of so many, by its place."""
        sizes = [span.width for span in self.reals if not span.n_rows]
        for part in self.choices:
            if part.n_rows == n_rows and not part.n_targets:
                sizes += [size for size in part.options if size in (n_rows, n_rows + 1)]
            elif not (part.n_rows or part.n_targets):
                sizes += [len(part.options), *part.options]
        return any(size >= n_rows for size in sizes)


def split_by_spans(values: Array, spans: Sequence[Span]) -> list[tuple[Span, Array]]:
    """Each span, with its part of the last axis of `values`."""
    return list(zip(spans, split_into(values, (span.size for span in spans)), strict=True))


def in_every_row(values: Array, spans: Sequence[Span]) -> Array:
    """A vector with one row's values for each span, repeated for all of that span's rows."""
    parts = zip(split_into(values, (span.width for span in spans), 0), spans, strict=True)
    return jnp.concatenate([jnp.tile(row, max(span.n_rows, 1)) for row, span in parts])


def _plain(width: int) -> list[Span]:
    return [Span(width)] if width else []


def _pointed_at(n_options: int, lengths: Collection[int]) -> int:
    return next((n for n in (n_options, n_options - 1) if n in lengths), 0)


def _by_row(
    options: tuple[int, ...], n_rows: int, lengths: Collection[int], is_ordered: bool
) -> Choices:
    """A choice for each row, which may be of a row of another table."""
    if is_ordered or len(options) > n_rows or len(set(options)) > 1:
        return Choices(options, n_rows)
    return Choices(options, n_rows, _pointed_at(options[0], set(lengths) - {n_rows}))


def _add_choices(
    choices: list[Choices], entry: Entry, lengths: Collection[int], is_ordered: bool
) -> None:
    is_alike = len(set(entry.options)) == 1 or entry.size > _MOST_MIXED_CHOICES
    if entry.shape and entry.shape[0] in lengths and is_alike:
        choices.append(_by_row(entry.options, entry.shape[0], lengths, is_ordered))
        return
    for size in entry.options:
        if n_targets := _pointed_at(size, lengths):
            choices.append(Choices((size,), n_targets=n_targets))
        elif choices and not (choices[-1].n_rows or choices[-1].n_targets):
            choices[-1] = Choices((*choices[-1].options, size))
        else:
            choices.append(Choices((size,)))
