"""The names of a table's columns, in any letter case and with any spacing."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from surefoot.core.errors import TableError

MOST_COLUMNS = 16_384
MOST_ROWS_ABOVE_THE_HEADER = 50


class Header:
    """A table's first row, which finds a column's number by its name."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self._by_name = names, dict[str, list[int]]()
        for number, name in enumerate(names):
            self._by_name.setdefault(bare(name), []).append(number)

    def find(self, name: str) -> int | None:
        """The number of the column of that name, if there is one."""
        found = self._by_name.get(bare(name), [])
        found = [number for number in found if self.names[number] == name] or found
        if len(found) > 1:
            raise TableError(f"it has two columns called {name!r:.80}. Rename or delete one.")
        return found[0] if found else None

    def first_of(self, names: Sequence[str], taken: Collection[int] = ()) -> int | None:
        """The column of the first of these names that has one which is not `taken`."""
        found = (number for number in map(self.find, names) if number is not None)
        return next((number for number in found if number not in taken), None)

    def numbered(self, name: str) -> list[int]:
        """The columns `name.0`, `name.1` and so on."""
        found = list[int]()
        while (number := self.find(f"{name}.{len(found)}")) is not None:
            found.append(number)
        return found


def plain(text: str) -> str:
    """Text as a reader takes it: whatever its letter case, its spacing and its form in Unicode."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def bare(name: str) -> str:
    """What `On hand`, `on_hand` and `OnHand` share, as do `obs.0`, `obs_0` and `obs[0]`.

    A short unit or a mark at the end does not count, as in `Time (s)`, `Step #` or `Done?`.
    """
    name = plain(name).lstrip("#'")  # NumPy's header is a comment, and ' marks a cell as text.
    name = re.sub(r"(?<=.)(\(\D{1,3}\)|[#?:])$", "", name)
    return re.sub(r"[\s_.\[\]-]+", "", re.sub(r"(?<=\d)[\s_.\[\]-]+(?=\d)", ",", name))


def stem(name: str) -> str:
    """A bare name without the numbers at its end."""
    return bare(name).rstrip("0123456789,")


def count_known(row: Iterable[object], known: Collection[str]) -> int:
    """How many of a row's cells are `known` stems. The header is the row with the most."""
    names = {cell for cell in row if isinstance(cell, str)}
    return sum((stem(name) or bare(name)) in known for name in names)
