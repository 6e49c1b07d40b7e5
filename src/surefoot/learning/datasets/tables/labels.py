"""Which words stand for which numbers in each column, as `data.labels` says."""

from collections.abc import Mapping

from surefoot.envs.spaces.pair import Spaces
from surefoot.learning.datasets.tables.columns import Columns, Header, flat
from surefoot.learning.datasets.tables.table import Sheet, plain
from surefoot.runs.logs.sheet import LogError
from surefoot.settings.data import DataSettings, Words, is_by_word


def labels_by_column(
    settings: DataSettings, table: Sheet, columns: Columns, spaces: Spaces
) -> dict[int, dict[str, float]]:
    """A list counts from the first value of the column's space."""
    if not settings.labels:
        return {}
    values: dict[int, range] = {}
    for parts, own in (
        (spaces.observation.symbol_entries, columns.observation),
        (spaces.action.choice_entries, columns.action),
    ):
        for part in parts:
            for column, start, count in zip(own[part.path], part.starts, part.options, strict=True):
                values[column] = range(start, start + count)
    labels = {}
    for column, words in _words_by_column(settings.labels, table, columns).items():
        if isinstance(words, list):
            own_values = values.get(column, range(len(words)))
            if len(words) > len(own_values):
                raise LogError(
                    f"data.labels has {len(words)} words for {table.names[column]!r:.80}, which "
                    f"takes {len(own_values)} values. Give each column its own words, or each "
                    "word its number."
                )
            words = {word: float(value) for word, value in zip(words, own_values, strict=False)}
        labels[column] = words
    twins = zip(flat(columns.observation), flat(columns.next_observation), strict=False)
    return {twin: labels[column] for column, twin in twins if column in labels} | labels


def _words_by_column(
    given: Words | dict[str, Words], table: Sheet, columns: Columns
) -> dict[int, Words]:
    roles = {"observation": flat(columns.observation), "action": flat(columns.action)}
    if isinstance(given, list) or is_by_word(given):
        used = [*columns.of_numbers, *columns.time]
        return {column: given for column in used if _has_any(table, column, given)}  # type: ignore[misc]
    header, found = Header(table.names), dict[int, Words]()
    for name, words in given.items():
        assert not isinstance(words, float)
        if name in roles and header.find(name) is None:
            found = {n: words for n in roles[name] if _has_any(table, n, words)} | found
        else:
            found |= dict.fromkeys(header.named([name], "labels"), words)
    return found


def _has_any(table: Sheet, column: int, words: list[str] | Mapping[str, object]) -> bool:
    cells = table.cells[column]
    is_text = cells.dtype.kind == "O"
    return is_text and not {*map(plain, words)}.isdisjoint(plain(str(c)) for c in cells.unique())
