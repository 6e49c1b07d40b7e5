"""From `network.rows` and an env's spaces to the tables, and to the action's place beside them."""

from collections.abc import Sequence
from itertools import zip_longest

from surefoot.core.errors import InputError
from surefoot.envs.spaces.entries import Entry
from surefoot.envs.spaces.pair import Spaces
from surefoot.envs.spaces.wording import brief
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.kit.networks.tables.spans import ActionLayout, Choices, Span
from surefoot.kit.networks.tables.table import Table, entry_name

# Few actions often match the side of a board by chance, and so few rows cost little to read flat.
_MOST_ROWS_BY_CHANCE = 5


def find_tables(spaces: Spaces, network: NetworkSettings) -> tuple[Table, ...]:
    """The tables that the networks read, in the order of their entries."""
    if network.custom:
        return ()
    if (original := spaces.original) is not spaces:
        new = dict(zip(original.observation.for_actors, spaces.observation.for_actors, strict=True))
        return tuple(table.resized(new) for table in find_tables(original, network))
    entries = spaces.observation.for_actors
    groups = _groups(entries, spaces, network)
    layout = _layout(spaces, network, {group[0].shape[0] for group in groups})
    tables = [_table(group, layout, network) for group in groups]
    for entry, following in zip_longest(entries, entries[1:]):
        if entry.is_padded and not entry.is_edges:
            edges = Table((following,), True) if following and following.is_edges else None
            tables.append(Table((entry,), has_padding=True, edges=edges))
    return tuple(sorted(tables, key=lambda table: entries.index(table.entries[0])))


def action_layout(spaces: Spaces, network: NetworkSettings) -> ActionLayout:
    """How the action follows the tables that the networks read."""
    lengths = {table.group: table.n_rows for table in find_tables(spaces, network)}
    layout = _layout(spaces.original, network, set(lengths))
    return layout.resized(lengths, spaces.action.options)


def _layout(spaces: Spaces, network: NetworkSettings, lengths: set[int]) -> ActionLayout:
    actions = spaces.action
    layout = ActionLayout.of(actions, lengths)
    if not network.simple_rows:
        return layout
    choices, (first, *others) = Choices(actions.options), layout.choices or [Choices(())]
    if first.is_pointer and not others:
        choices = first
    elif first.n_rows == len(actions.options) and len(set(actions.options)) == 1:
        choices = Choices(actions.options, first.n_rows)
    return ActionLayout((choices,), (Span(actions.n_reals),))


def _groups(entries: list[Entry], spaces: Spaces, network: NetworkSettings) -> list[list[Entry]]:
    """The entries of each table that `network.rows` asks for."""
    wanted = network.rows
    if not wanted:
        return []
    entries = [entry for entry in entries if not (entry.is_padded or entry.image)]
    boxes = [entry for entry in entries if entry.is_table]
    if wanted == "auto":  # A few stacked frames often match a few amounts or choices.
        boxes = [
            entry
            for entry in boxes
            if entry.shape[0] > _MOST_ROWS_BY_CHANCE or spaces.action.options == entry.shape[:1]
        ]
    if wanted == "auto" or (wanted is True and network.simple_rows and len(boxes) > 1):
        followed = _layout(spaces, network, {entry.shape[0] for entry in boxes}).followed
        boxes = [entry for entry in boxes if entry.shape[0] in followed]
    if wanted == "auto" or (wanted is True and network.simple_rows):
        return [[entry] for entry in boxes]
    entries = [entry for entry in entries if entry.shape and entry.shape[0] > 1]
    if wanted is not True:
        return _side_by_side(_named(entries, [wanted] if isinstance(wanted, str) else wanted))
    lengths = {entry.shape[0] for entry in boxes}
    lengths |= ActionLayout.of(spaces.action, {entry.shape[0] for entry in entries}).followed
    columns = [
        entry
        for entry in entries
        if entry.shape[0] in lengths
        and (len(entry.shape) > 1 or entry.shape[0] > _MOST_ROWS_BY_CHANCE)
    ]
    if not (columns or any(entry.is_padded for entry in spaces.observation.entries)):
        message = (
            "Reading rows needs a Box of shape (rows, columns), alone or in a Dict, and the "
            f"observations are {brief(spaces.observation.space)}."
        )
        if spaces.observation.images:
            message += " If the table is being read as an image, set env.channels to none."
        raise InputError(message)
    return _side_by_side(columns)


def _named(entries: list[Entry], names: Sequence[str]) -> list[Entry]:
    known = [entry_name(entry) for entry in entries]
    if unknown := [name for name in names if name not in known]:
        keys = ", ".join(filter(None, known))
        remedy = f"`true`, or some of: {keys}" if keys else "`true`"
        raise InputError(f"network.rows names {unknown[0]!r:.80}, which is no table. Use {remedy}.")
    return [entry for entry in entries if entry_name(entry) in names]


def _side_by_side(entries: list[Entry]) -> list[list[Entry]]:
    """Each two-dimensional Box is a table. Other entries join the first that is as long."""
    groups = [[entry] for entry in entries if entry.is_table]
    for entry in entries:
        if not entry.is_table:
            group = next((own for own in groups if own[0].shape[0] == entry.shape[0]), None)
            if group:
                group.append(entry)
            else:
                groups.append([entry])
    return groups


def _table(entries: list[Entry], layout: ActionLayout, network: NetworkSettings) -> Table:
    """The table of these entries, and whether its order may count, so that it is read flat too."""
    n_rows, is_guess = entries[0].shape[0], network.rows == "auto"
    is_flat, is_in_doubt = bool(network.flat_rows), False
    if network.flat_rows is None:
        if layout.may_name_a_row(n_rows) or (is_guess and n_rows <= _MOST_ROWS_BY_CHANCE):
            is_flat = True
        elif is_guess or not (n_rows in layout.followed and layout.is_by_row):
            is_flat = is_in_doubt = entries[0].is_table
    has_padding = not network.simple_rows and (is_in_doubt or not is_flat)
    return Table(tuple(entries), has_padding, is_guess, is_flat, is_in_doubt)
